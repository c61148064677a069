package budget

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"mstore/internal/lib/fault"
)

const mib = 1 << 20

func newBudget(waiting int) *Budget {
	return New(Limits{Small: 8 * mib, Stream: 16 * mib, Large: 32 * mib, Waiting: waiting})
}

func holding(t *testing.T, b *Budget, class Class, n int64) *Lease {
	t.Helper()
	_, l := b.Open(t.Context())
	if err := l.Grow(class, n); err != nil {
		t.Fatal(err)
	}
	return l
}

// synctest fails a test whose goroutines all block, which is what a deadlock would do.
func TestAnyMixOfRequestsEndsWithinTheBudget(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			b, turns := newBudget(40), NewTurns(1)
			var all sync.WaitGroup
			for client := range uint64(60) {
				random := rand.New(rand.NewPCG(seed, client))
				request := func() error {
					_, l := b.Open(t.Context())
					defer l.Close()
					for range 4 {
						if err := l.Grow(Class(random.IntN(8)/3), random.Int64N(8*mib>>random.IntN(8))); err != nil {
							return err
						}
						time.Sleep(time.Duration(random.IntN(100)))
					}
					return l.InTurn(turns, func() error { time.Sleep(10 * time.Nanosecond); return nil })
				}
				all.Go(func() {
					for errors.Is(request(), ErrBusy) {
						time.Sleep(100 * time.Nanosecond)
					}
				})
			}
			all.Wait()
			if now, peak := b.Used(); now != 0 || peak > 56*mib || peak < 16*mib {
				t.Errorf("with seed %d, %d bytes remain taken, and the peak was %d", seed, now, peak)
			}
		})
	}
}

func TestSmallRequestsPassThoseThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(100)
		holding(t, b, Large, 32*mib)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for range 50 {
			_, l := b.Open(ctx)
			if err := l.Grow(Small, mib); err != nil {
				t.Fatal(err)
			}
			go func() {
				defer l.Close()
				_ = l.Grow(Large, mib)
			}()
			synctest.Wait()
		}
		holding(t, b, Small, mib)
	})
}

func TestRefusals(t *testing.T) {
	b := newBudget(0)
	holding(t, b, Large, 32*mib)
	_, l := b.Open(t.Context())
	if err := l.Grow(Large, mib); !errors.Is(err, ErrBusy) {
		t.Errorf("with no room to wait: %v", err)
	}
	if err := l.Grow(Small, 33*mib); errors.Is(err, ErrBusy) || fault.Hint(err) == "" {
		t.Errorf("what can never fit gives %v", err)
	}
	if err := l.Grow(Large, Allowance); err != nil {
		t.Errorf("within the allowance: %v", err)
	}
}
