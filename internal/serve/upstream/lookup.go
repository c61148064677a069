package upstream

import (
	"context"
	"sync"
	"time"

	"mstore/internal/lib/cache"
)

const (
	lookupsAtOnce = 8
	maxLookups    = 1024 // that run or wait
	lookupTimeout = 2 * time.Minute
	// A refusal or a failure is remembered for no longer than this.
	retryAfter = 5 * time.Second
	// A request that could be answered from the store waits so long for the upstream. Hugging Face's clients give up after ten seconds.
	patience, patienceWhenDown = 3 * time.Second, 250 * time.Millisecond
)

// lookups asks the upstream one kind of question. Requests share a look-up that is running, and its answer while that holds.
type lookups[V any] struct {
	cache *Cache
	size  func(V) int
	mu    sync.Mutex
	byKey *cache.Cache[string, *lookup[V]]
}

type lookup[V any] struct {
	started time.Time
	done    chan struct{}
	value   V
	err     error
	expires time.Time
}

func newLookups[V any](c *Cache, memory int, size func(V) int) *lookups[V] {
	return &lookups[V]{cache: c, size: size, byKey: cache.New[string, *lookup[V]](memory)}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// get returns the answer, and a time at which it was true. A caller that can do without one
// gets a failure if the upstream is slow, and the look-up goes on for those who come later.
func (ls *lookups[V]) get(ctx context.Context, key string, canDoWithout bool, ask func(context.Context) (V, error)) (value V, asOf time.Time, err error) {
	l := ls.join(key, ask)
	if l == nil {
		return value, asOf, failure(errBusy)
	}
	var givenUp <-chan time.Time
	if canDoWithout && !isClosed(l.done) {
		wait := patience
		if ls.cache.down.Load() {
			wait = patienceWhenDown
		}
		givenUp = time.After(time.Until(l.started.Add(wait)))
	}
	select {
	case <-l.done:
		return l.value, l.started, l.err
	case <-givenUp:
		ls.cache.down.Store(true)
		return value, asOf, failure(errSlow)
	case <-ctx.Done():
		return value, asOf, context.Cause(ctx)
	}
}

// join returns the current look-up for a key, or nil if there is no room for a new one.
func (ls *lookups[V]) join(key string, ask func(context.Context) (V, error)) *lookup[V] {
	const overhead = 512
	c := ls.cache
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l, ok := ls.byKey.Get(key); ok && (!isClosed(l.done) || time.Now().Before(l.expires)) {
		return l
	} else if c.asked.Load() >= maxLookups {
		return nil
	}
	l := &lookup[V]{started: time.Now(), done: make(chan struct{})}
	ls.byKey.Add(key, l, overhead+len(key))
	c.asked.Add(1)
	c.workers.Go(func() {
		defer c.asked.Add(-1)
		defer close(l.done)
		l.value, l.err = askInTurn(c, ask)
		c.down.Store(isFailure(l.err))
		if l.err != nil {
			l.expires = time.Now().Add(min(c.opts.Refresh, retryAfter))
			return
		}
		l.expires = time.Now().Add(c.opts.Refresh)
		ls.byKey.Add(key, l, overhead+len(key)+ls.size(l.value))
	})
	return l
}

func askInTurn[V any](c *Cache, ask func(context.Context) (V, error)) (value V, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, lookupTimeout)
	defer cancel()
	if c.asking.Acquire(ctx, 1) != nil {
		return value, failure(errBusy)
	}
	defer c.asking.Release(1)
	value, err = ask(ctx)
	if isFailure(err) {
		c.report(err, "")
	}
	return value, err
}
