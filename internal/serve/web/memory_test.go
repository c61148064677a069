package web

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"mstore/internal/lib/budget"
	"mstore/store"
)

func TestCacheIsBoundedInBytes(t *testing.T) {
	c := newCache[int](func(size int) int { return size })
	for i := range 100 {
		c.add(i%50, 1<<20)
	}
	if _, ok := c.get(49); !ok || c.bytes > cacheBytes || c.values.Len() != 15 {
		t.Errorf("it keeps %d values in %d bytes", c.values.Len(), c.bytes)
	}
	c.add(0, 2*cacheBytes)
	if _, ok := c.get(0); !ok || c.values.Len() != 1 {
		t.Errorf("beside one that is too large, it keeps %d values", c.values.Len()-1)
	}
}

func TestBoardRefusesALongLine(t *testing.T) {
	b := newTaskRunner(t.Context(), "n", "", func(*int) int { return 8 })
	for i := range maxJobs + 1 {
		_, _, err := b.get(t.Context(), strconv.Itoa(i), 0, func(ctx context.Context, _ store.Progress) (*int, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		if errors.Is(err, budget.ErrBusy) != (i == maxJobs) {
			t.Errorf("task %d gives %v", i, err)
		}
	}
}
