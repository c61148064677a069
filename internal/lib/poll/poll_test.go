package poll

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const interval = 50 * time.Millisecond

// A counted is a Poller whose keys all have one value.
type counted struct {
	*Poller[int, int64]
	value, reads atomic.Int64
}

func newCounted() *counted {
	c := new(counted)
	c.Poller = New(interval, func(context.Context, int, int64) int64 {
		c.reads.Add(1)
		return c.value.Load()
	})
	return c
}

func (c *counted) readsInASecond() int64 {
	synctest.Wait()
	before := c.reads.Load()
	time.Sleep(time.Second)
	synctest.Wait()
	return c.reads.Load() - before
}

func TestWaitersShareThePolls(t *testing.T) {
	for keys, most := range map[int]int64{1: 20, 100: 20 * manyKeys * 5 / 4} {
		synctest.Test(t, func(t *testing.T) {
			c := newCounted()
			var all sync.WaitGroup
			for i := range 1000 {
				all.Go(func() {
					if v, err := c.Until(t.Context(), i%keys, func(v int64) bool { return v > 0 }); v != 7 || err != nil {
						t.Errorf("got %d, %v", v, err)
					}
				})
			}
			time.Sleep(time.Second)
			if n := c.readsInASecond(); n < 20 || n > most {
				t.Errorf("%d keys are read %d times a second", keys, n)
			}
			c.value.Store(7)
			all.Wait()
			if n := c.readsInASecond(); n > 0 {
				t.Errorf("%d reads with nobody waiting", n)
			}
		})
	}
}

// A follower that knows of a newer version must not be told of the one before as if that were news.
func TestNobodyIsGivenAValueFromBeforeItCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCounted()
		ctx, cancel := context.WithCancel(t.Context())
		var all sync.WaitGroup
		all.Go(func() {
			if _, err := c.Until(ctx, 0, func(int64) bool { return false }); !errors.Is(err, context.Canceled) {
				t.Errorf("the first waiter gets %v", err)
			}
		})
		synctest.Wait()
		c.value.Store(1)
		all.Go(func() {
			if v, _ := c.Until(t.Context(), 0, func(v int64) bool { return v != 1 }); v != 2 {
				t.Errorf("got %d", v)
			}
		})
		time.Sleep(3 * interval / 2)
		cancel() // the polling outlasts the one who started it
		c.value.Store(2)
		c.Hurry(0)
		began := time.Now()
		all.Wait()
		if time.Since(began) > 0 {
			t.Error("Hurry has waited for the interval")
		}
	})
}
