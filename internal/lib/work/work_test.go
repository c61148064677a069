package work

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
)

var errPlanted = errors.New("planted")

func TestOrderedKeepsOrderAndHoldsProducersBack(t *testing.T) {
	var made atomic.Int64
	next := 0
	err := Ordered(t.Context(), 500, func(_ *struct{}, i int, buf []byte) ([]byte, error) {
		made.Add(1)
		return fmt.Append(buf[:0], i), nil
	}, func(i int, block []byte) error {
		runtime.Gosched()
		if ahead := int(made.Load()) - i; i != next || string(block) != fmt.Sprint(i) || ahead > Workers()+2 {
			t.Errorf("block %d is %q, comes as number %d, and %d are made ahead", i, block, next, ahead)
		}
		next++
		return nil
	})
	if err != nil || next != 500 {
		t.Fatal(next, err)
	}
}

// Each of them returns the first error, from either end, instead of hanging.
func TestFailureStopsEverything(t *testing.T) {
	const endless = 1 << 30
	failAt := func(i int) error {
		if i == 20 {
			return errPlanted
		}
		return nil
	}
	pass := func(int) error { return nil }
	for _, ends := range [][2]func(int) error{{failAt, pass}, {pass, failAt}} {
		first, second := ends[0], ends[1]
		for name, err := range map[string]error{
			"Each": Each(t.Context(), endless, func(_ *struct{}, i int) error { return errors.Join(first(i), second(i)) }),
			"Ordered": Ordered(t.Context(), endless, func(_ *struct{}, i int, buf []byte) ([]byte, error) { return buf, first(i) },
				func(i int, _ []byte) error { return second(i) }),
			"Pipeline": Pipeline(t.Context(), func(_ context.Context, feed Feed[int]) (err error) {
				for i := 0; err == nil; i++ {
					err = feed.Next(func(job *int) error {
						*job = i
						return first(i)
					})
				}
				return err
			}, func(_ *struct{}, job *int) error { return second(*job) }),
		} {
			if !errors.Is(err, errPlanted) {
				t.Errorf("%s ends with %v", name, err)
			}
		}
	}
}

func TestWorkersRespectAMemoryLimit(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(128))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for limit, want := range map[int64]int{32 << 20: 1, 256 << 20: 5, 1 << 40: maxWorkers} {
		debug.SetMemoryLimit(limit)
		if Workers() != want {
			t.Errorf("within %d bytes there are %d workers", limit, Workers())
		}
	}
}
