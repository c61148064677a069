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

// A board runs the tasks of one kind, one at a time, and keeps the latest
// results. A page waits for its task only briefly, and is then sent with what
// there is. A task that nobody asks after any more is stopped.
type board[T any] struct {
	ctx     context.Context
	name    string // in the address of its progress
	doing   string // for people
	abandon time.Duration
	turn    chan struct{}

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
	Doing  string `json:"-"`
	Poll   string `json:"-"` // where to ask again
	Calm   bool   `json:"-"` // the page is of use as it is, and must not reload by itself
	Silent bool   `json:"-"` // it is unlikely to change the page, and is not shown
	Done   int64  `json:"done"`
	Total  int64  `json:"total"`
}

func newBoard[T any](ctx context.Context, name, doing string, sizeOf func(*T) int) *board[T] {
	results := newCache[string](sizeOf)
	return &board[T]{ctx: ctx, name: name, doing: doing, abandon: 10 * time.Second, turn: make(chan struct{}, 1), jobs: map[string]*job[T]{}, results: results}
}

// peek returns the result for key if there is one, and starts nothing.
func (b *board[T]) peek(key string) *T {
	b.mu.Lock()
	defer b.mu.Unlock()
	result, _ := b.results.get(key)
	return result
}

// get returns the result for key, or says that it is pending. It starts do if need be.
func (b *board[T]) get(ctx context.Context, key string, patience time.Duration, do task[T]) (*T, *pending, error) {
	b.mu.Lock()
	result, known := b.results.get(key)
	j := b.jobs[key]
	if !known && j == nil && len(b.jobs) < maxJobs {
		j = b.start(key, do)
	}
	b.mu.Unlock()
	if known {
		return result, nil, nil
	}
	if j == nil {
		return nil, nil, budget.ErrBusy
	}
	if p := b.wait(ctx, key, j, patience); p != nil {
		return nil, p, nil
	}
	b.forget(key, j) // a failure is reported once, and the next visit tries again
	return j.result, nil, j.err
}

// poll waits a little for the task of key, and returns nil unless it is still at work.
func (b *board[T]) poll(ctx context.Context, key string, patience time.Duration) *pending {
	b.mu.Lock()
	j := b.jobs[key]
	b.mu.Unlock()
	if j == nil {
		return nil
	}
	return b.wait(ctx, key, j, patience)
}

func (b *board[T]) wait(ctx context.Context, key string, j *job[T], patience time.Duration) *pending {
	j.idle.Reset(b.abandon)
	select {
	case <-j.ended:
		return nil
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return &pending{Doing: b.doing, Poll: link("progress", "of", b.name, "key", key), Done: j.done.Load(), Total: j.total.Load()}
}

// start must be called with mu held.
func (b *board[T]) start(key string, do task[T]) *job[T] {
	ctx, cancel := context.WithCancel(b.ctx)
	j := &job[T]{ended: make(chan struct{})}
	j.idle = time.AfterFunc(b.abandon, func() {
		b.forget(key, j)
		cancel()
	})
	b.jobs[key] = j
	go func() {
		defer close(j.ended)
		defer cancel()
		j.err = work.Send(ctx, b.turn, struct{}{})
		if j.err != nil {
			return
		}
		defer func() { <-b.turn }()
		j.result, j.err = do(ctx, func(_ string, done, total int64) {
			j.total.Store(total)
			j.done.Store(done)
		})
		if j.err == nil {
			b.mu.Lock()
			b.results.add(key, j.result)
			b.mu.Unlock()
			b.forget(key, j)
			j.idle.Stop()
		}
	}()
	return j
}

func (b *board[T]) forget(key string, j *job[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.jobs[key] == j {
		delete(b.jobs, key)
	}
}
