package work

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// A Feed is the producing end of a [Pipeline]. It is safe for concurrent use.
type Feed[Job any] struct {
	ctx         context.Context
	free, ready chan *Job
}

// Next waits for a job that no worker uses, lets fill prepare it, and queues
// it. Jobs are reused, so fill finds the buffers of an earlier one.
func (f Feed[Job]) Next(fill func(*Job) error) error {
	job, err := Receive(f.ctx, f.free)
	if err != nil {
		return err
	}
	if err := fill(job); err != nil {
		f.free <- job
		return err
	}
	f.ready <- job
	return nil
}

// Pipeline runs produce, and has Workers goroutines consume the jobs that it
// feeds. Each goroutine owns one zero State. Both sides stop at the first error.
func Pipeline[Job, State any](ctx context.Context, produce func(context.Context, Feed[Job]) error, consume func(*State, *Job) error) error {
	g, ctx := errgroup.WithContext(ctx)
	jobs := make([]Job, Workers()+Workers()/2+2)
	feed := Feed[Job]{ctx, make(chan *Job, len(jobs)), make(chan *Job, len(jobs))}
	for i := range jobs {
		feed.free <- &jobs[i]
	}
	g.Go(func() error {
		defer close(feed.ready)
		return produce(ctx, feed)
	})
	for range Workers() {
		g.Go(func() error {
			var state State
			for job := range feed.ready {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err := consume(&state, job); err != nil {
					return err
				}
				feed.free <- job
			}
			return nil
		})
	}
	return g.Wait()
}
