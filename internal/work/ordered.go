package work

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Ordered makes n blocks of bytes in parallel and hands them to emit in order.
// produce appends block i to buf. A slow emit holds the producers back, so that
// only a few blocks exist at any time. emit must not keep its argument.
func Ordered[State any](ctx context.Context, n int, produce func(state *State, i int, buf []byte) ([]byte, error), emit func(i int, block []byte) error) error {
	// Block i passes through slot i mod len(slots), which a turn grants to one block at a time.
	type slot struct{ turn, full chan []byte }
	slots := make([]slot, Workers()+2)
	for i := range slots {
		slots[i] = slot{make(chan []byte, 1), make(chan []byte, 1)}
		slots[i].turn <- nil
	}
	type job struct {
		i   int
		buf []byte
	}
	jobs := make(chan job)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		defer close(jobs)
		for i := range n {
			buf, err := Receive(ctx, slots[i%len(slots)].turn)
			if err == nil {
				err = Send(ctx, jobs, job{i, buf})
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
				block, err := produce(&state, j.i, j.buf[:0])
				if err != nil {
					return err
				}
				slots[j.i%len(slots)].full <- block
			}
			return nil
		})
	}
	g.Go(func() error {
		for i := range n {
			block, err := Receive(ctx, slots[i%len(slots)].full)
			if err == nil {
				err = emit(i, block)
			}
			if err != nil {
				return err
			}
			slots[i%len(slots)].turn <- block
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
