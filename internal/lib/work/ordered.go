package work

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Ordered makes n results in parallel and hands them to emit in order. A slow emit
// holds the producers back, so that only a few exist at any time. emit must not keep
// its argument: produce gets it next as spent, to reuse its memory. At first spent is zero.
func Ordered[State, Result any](ctx context.Context, n int, produce func(state *State, i int, spent Result) (Result, error), emit func(i int, result Result) error) error {
	// Result i passes through slot i mod len(slots), which a turn grants to one result at a time.
	type slot struct{ turn, full chan Result }
	slots := make([]slot, Workers()+2)
	for i := range slots {
		var zero Result
		slots[i] = slot{make(chan Result, 1), make(chan Result, 1)}
		slots[i].turn <- zero
	}
	type job struct {
		i     int
		spent Result
	}
	jobs := make(chan job)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		defer close(jobs)
		for i := range n {
			spent, err := Receive(ctx, slots[i%len(slots)].turn)
			if err == nil {
				err = Send(ctx, jobs, job{i, spent})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	for range Workers() {
		g.Go(func() error {
			var state State
			for j := range jobs {
				result, err := produce(&state, j.i, j.spent)
				if err != nil {
					return err
				}
				slots[j.i%len(slots)].full <- result
			}
			return nil
		})
	}
	g.Go(func() error {
		for i := range n {
			result, err := Receive(ctx, slots[i%len(slots)].full)
			if err == nil {
				err = emit(i, result)
			}
			if err != nil {
				return err
			}
			slots[i%len(slots)].turn <- result
		}
		return nil
	})
	return g.Wait()
}

// Send puts v on c, unless ctx ends first.
func Send[T any](ctx context.Context, c chan<- T, v T) error {
	select {
	case c <- v:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Receive takes a value from c, unless ctx ends first.
func Receive[T any](ctx context.Context, c <-chan T) (v T, err error) {
	select {
	case v = <-c:
		return v, nil
	case <-ctx.Done():
		return v, context.Cause(ctx)
	}
}
