package budget

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const resultSize = 64 << 10

// goThrough shares n results of a series as one request, and returns how many it had to make.
func goThrough(t *testing.T, b *Budget, series string, n int) (made int) {
	_, l := b.Open(t.Context())
	for i := range n {
		data, err := l.Share(series+strconv.Itoa(i), func() ([]byte, error) {
			made++
			time.Sleep(time.Millisecond)
			return append(make([]byte, resultSize-1), byte(i)), nil
		})
		if err != nil || data[resultSize-1] != byte(i) {
			t.Errorf("result %d is wrong (%v)", i, err)
		}
		if held := b.Load().ResultBytes; held > b.limits.Large {
			t.Errorf("the results take %d bytes", held)
		}
	}
	return made
}

func TestSeriesLargerThanTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Limits{Large: 100 * resultSize})
		var all sync.WaitGroup
		for range 64 {
			all.Go(func() { goThrough(t, b, "a", 300) })
		}
		all.Wait()
		if made := b.Load().Made; made != 300 {
			t.Errorf("requests that come together make %d results", made)
		}
		for range 2 {
			if made := goThrough(t, b, "a", 300); made > 300-85 {
				t.Errorf("a request that comes later makes %d results", made)
			}
		}
		if first, second := goThrough(t, b, "b", 80), goThrough(t, b, "b", 80); first != 80 || second != 0 {
			t.Errorf("of a new series that fits, %d are made and then %d", first, second)
		}
	})
}

func TestResultsGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Limits{Large: 100 * resultSize})
		goThrough(t, b, "a", 80)
		_, l := b.Open(t.Context())
		parked := l.Park(make([]byte, resultSize))
		if err := l.Grow(Large, 70*resultSize); err != nil || b.Load().ResultBytes > 30*resultSize || parked.Bytes() == nil {
			t.Errorf("beside a large request: %+v, %v", b.Load(), err)
		}
		l.Close()
		time.Sleep(2*sweepInterval + time.Second)
		if b.Load().ResultBytes > 0 || parked.Bytes() != nil {
			t.Errorf("when idle: %+v", b.Load())
		}
	})
}

func TestAnotherTakesOverFromARequestThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Limits{Large: 100 * resultSize})
		ctx, hangUp := context.WithCancel(t.Context())
		var all sync.WaitGroup
		for range 2 { // one makes it, and one waits
			all.Go(func() {
				_, l := b.Open(ctx)
				if _, err := l.Share("a0", func() ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() }); !errors.Is(err, context.Canceled) {
					t.Errorf("a request that has ended gets %v", err)
				}
			})
		}
		synctest.Wait()
		for range 8 {
			all.Go(func() { goThrough(t, b, "a", 1) })
		}
		synctest.Wait()
		hangUp()
		all.Wait()
		if load := b.Load(); load.Made != 1 || load.Shared != 7 {
			t.Errorf("got %+v", load)
		}
	})
}

func TestSpareMemoryLeavesRoomForTheLargestStream(t *testing.T) {
	const pool = 16 << 20
	b := New(Limits{Stream: pool})
	_, l := b.Open(t.Context())
	var lent []Spare
	for _, borrow := range []func(int64) (Spare, bool){l.BorrowAhead, l.Borrow} {
		before := len(lent)
		for s, ok := borrow(1 << 20); ok; s, ok = borrow(1 << 20) {
			lent = append(lent, s)
		}
		if len(lent)-before != 4 {
			t.Errorf("%d MiB are lent", len(lent)-before)
		}
	}
	if err := l.Grow(Stream, pool/2); err != nil {
		t.Error(err)
	}
	l.Close()
	for _, s := range lent {
		s.Return()
	}
	if now, _ := b.Used(); now != 0 {
		t.Errorf("%d bytes are still taken", now)
	}
}
