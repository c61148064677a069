// Package poll lets any number of goroutines wait for a change that only polling can find, at the cost of one.
package poll

import (
	"context"
	"sync"
	"time"
)

// With more keys than manyKeys, each is read less often, so that the cost stays the same. It grows again at maxInterval.
const (
	manyKeys    = 16
	maxInterval = 2 * time.Second
)

// A Poller reads the value under a key again and again, for as long as somebody waits for it.
// It is safe for concurrent use.
type Poller[K, V comparable] struct {
	interval time.Duration
	read     func(ctx context.Context, key K, last V) V

	mu      sync.Mutex
	watches map[K]*watch[V]
}

// A watch is those who wait for one key.
type watch[V any] struct {
	waiters map[*waiter[V]]bool // true for those that have seen a value, and want another
	fresh   []*waiter[V]        // those that have seen no value yet
	hurry   chan struct{}
	stop    func()
}

type waiter[V any] struct {
	accept func(V) bool
	result chan V
}

// New returns a Poller that calls read at an interval. read gets the value that it
// last returned, which at first is zero. Its context ends when nobody waits any more.
func New[K, V comparable](interval time.Duration, read func(ctx context.Context, key K, last V) V) *Poller[K, V] {
	return &Poller[K, V]{interval: interval, read: read, watches: map[K]*watch[V]{}}
}

// Until returns the first value under key that accept is content with. accept sees only values whose
// reading began after the call, and then only changes. It runs on another goroutine, and must be quick.
func (p *Poller[K, V]) Until(ctx context.Context, key K, accept func(V) bool) (value V, err error) {
	me := &waiter[V]{accept, make(chan V, 1)}
	p.mu.Lock()
	w := p.watches[key]
	if w == nil {
		polling, stop := context.WithCancel(context.Background())
		w = &watch[V]{waiters: map[*waiter[V]]bool{}, hurry: make(chan struct{}, 1), stop: stop}
		p.watches[key] = w
		go p.poll(polling, key, w)
	}
	w.waiters[me], w.fresh = false, append(w.fresh, me)
	p.mu.Unlock()

	select {
	case value = <-me.result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(w.waiters, me)
	if len(w.waiters) == 0 {
		w.stop()
		delete(p.watches, key)
	}
	return value, err
}

// Hurry has key read at once, if somebody waits for it.
func (p *Poller[K, V]) Hurry(key K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w := p.watches[key]; w != nil {
		select {
		case w.hurry <- struct{}{}:
		default:
		}
	}
}

func (p *Poller[K, V]) poll(ctx context.Context, key K, w *watch[V]) {
	var last V
	for {
		p.mu.Lock()
		fresh := w.fresh
		w.fresh = nil
		p.mu.Unlock()
		value := p.read(ctx, key, last)

		p.mu.Lock()
		if value != last {
			for each, wantsAnother := range w.waiters {
				if wantsAnother {
					w.offer(each, value)
				}
			}
		}
		for _, each := range fresh {
			if _, waits := w.waiters[each]; waits {
				w.offer(each, value)
			}
		}
		last = value
		pause := max(p.interval, min(p.interval*time.Duration(len(p.watches))/manyKeys, maxInterval))
		p.mu.Unlock()
		select {
		case <-time.After(pause):
		case <-w.hurry:
		case <-ctx.Done():
			return
		}
	}
}

// offer shows a waiter a value, and notes whether it is to see the next.
func (w *watch[V]) offer(to *waiter[V], value V) {
	accepted := to.accept(value)
	w.waiters[to] = !accepted
	if accepted {
		to.result <- value
	}
}
