package web

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/store"
)

// A task works out something that a page shows.
type task[T any] func(context.Context, store.Progress) (*T, error)

// A taskRunner runs the tasks of one kind, one at a time, and keeps the latest
// results. A page waits for its task only briefly, and is then sent with what
// there is. A task that nobody asks after any more is stopped.
type taskRunner[T any] struct {
	ctx       context.Context
	name      string // in the address of its progress
	label     string // for people
	idleLimit time.Duration
	running   chan struct{} // holds a token while a task runs

	mu      sync.Mutex
	jobs    map[string]*job[T] // at work, or failed and not yet reported
	results *cache[string, *T]
}

type job[T any] struct {
	done, total atomic.Int64
	idle        *time.Timer
	ended       chan struct{}
	result      *T
	err         error
}

// pending is what a page says about a task that is still at work.
type pending struct {
	Label    string `json:"-"`
	Poll     string `json:"-"` // where to ask again
	NoReload bool   `json:"-"` // the page is of use as it is, and must not reload by itself
	Hidden   bool   `json:"-"` // it is unlikely to change the page, and is not shown
	Done     int64  `json:"done"`
	Total    int64  `json:"total"`
}

func newTaskRunner[T any](ctx context.Context, name, label string, sizeOf func(*T) int) *taskRunner[T] {
	results := newCache[string](sizeOf)
	return &taskRunner[T]{ctx: ctx, name: name, label: label, idleLimit: 10 * time.Second, running: make(chan struct{}, 1), jobs: map[string]*job[T]{}, results: results}
}

// cached returns the result for key if there is one, and starts nothing.
func (r *taskRunner[T]) cached(key string) *T {
	r.mu.Lock()
	defer r.mu.Unlock()
	result, _ := r.results.get(key)
	return result
}

// get returns the result for key, or says that it is pending. It starts do if need be.
func (r *taskRunner[T]) get(ctx context.Context, key string, taskWait time.Duration, do task[T]) (*T, *pending, error) {
	r.mu.Lock()
	result, known := r.results.get(key)
	j := r.jobs[key]
	if !known && j == nil && len(r.jobs) < maxJobs {
		j = r.start(key, do)
	}
	r.mu.Unlock()
	if known {
		return result, nil, nil
	}
	if j == nil {
		return nil, nil, budget.ErrBusy
	}
	if p := r.wait(ctx, key, j, taskWait); p != nil {
		return nil, p, nil
	}
	r.forget(key, j) // a failure is reported once, and the next visit tries again
	return j.result, nil, j.err
}

// poll waits a little for the task of key, and returns nil unless it is still at work.
func (r *taskRunner[T]) poll(ctx context.Context, key string, taskWait time.Duration) *pending {
	r.mu.Lock()
	j := r.jobs[key]
	r.mu.Unlock()
	if j == nil {
		return nil
	}
	return r.wait(ctx, key, j, taskWait)
}

func (r *taskRunner[T]) wait(ctx context.Context, key string, j *job[T], taskWait time.Duration) *pending {
	j.idle.Reset(r.idleLimit)
	select {
	case <-j.ended:
		return nil
	case <-ctx.Done():
	case <-time.After(taskWait):
	}
	return &pending{Label: r.label, Poll: link("progress", "of", r.name, "key", key), Done: j.done.Load(), Total: j.total.Load()}
}

// start must be called with mu held.
func (r *taskRunner[T]) start(key string, do task[T]) *job[T] {
	ctx, cancel := context.WithCancel(r.ctx)
	j := &job[T]{ended: make(chan struct{})}
	j.idle = time.AfterFunc(r.idleLimit, func() {
		r.forget(key, j)
		cancel()
	})
	r.jobs[key] = j
	go func() {
		defer close(j.ended)
		defer cancel()
		j.err = work.Send(ctx, r.running, struct{}{})
		if j.err != nil {
			return
		}
		defer func() { <-r.running }()
		j.result, j.err = do(ctx, func(_ string, done, total int64) {
			j.total.Store(total)
			j.done.Store(done)
		})
		if j.err == nil {
			r.mu.Lock()
			r.results.add(key, j.result)
			r.mu.Unlock()
			r.forget(key, j)
			j.idle.Stop()
		}
	}()
	return j
}

func (r *taskRunner[T]) forget(key string, j *job[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.jobs[key] == j {
		delete(r.jobs, key)
	}
}
