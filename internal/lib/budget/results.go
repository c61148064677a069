package budget

import (
	"bytes"
	"context"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// results are bytes that took work to make, and can be made again. They live in
// what is free of the Large pool, and go as soon as a request takes that.
//
// Requests go through long series of results in the same order. If the least recently used
// always went first, a series that does not fit would lose each result just before the next request
// came to it. So a request never pushes out of kept what has been used since it began. The start of
// the series stays there, for those who come later. Its rest goes through passing, for those who are close behind.
type results struct {
	mu            sync.Mutex
	limit         int64
	kept, passing shelf
	making        map[string]*making
	clock         uint64 // it counts uses
	sweeping      bool   // a sweep is due
	made, shared  int64
}

// A result is dropped once it has not been used from one sweep to the next.
const sweepInterval = 5 * time.Minute

type result struct {
	data []byte // never changes
	size int64
	used uint64 // the clock at its last use
}

// A shelf has results in the order of their last use.
type shelf struct {
	*simplelru.LRU[string, *result]
	bytes int64
}

// A making is a result that some request is at work on.
type making struct {
	done chan struct{}
	data []byte // once done; nil if that request failed
}

func newResults(limit int64) *results {
	r := &results{limit: limit, making: map[string]*making{}}
	for _, s := range []*shelf{&r.kept, &r.passing} {
		// It fails only for a count below 1.
		s.LRU, _ = simplelru.NewLRU(math.MaxInt, func(_ string, old *result) { s.bytes -= old.size })
	}
	return r
}

// dropOldest drops results that were last used before a time, until at most size bytes are left.
func (s *shelf) dropOldest(size int64, before uint64) {
	for s.bytes > size {
		if _, oldest, ok := s.GetOldest(); !ok || oldest.used >= before {
			return
		}
		s.RemoveOldest()
	}
}

func (r *results) now() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clock++
	return r.clock
}

func (r *results) setLimit(limit int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limit = limit
	r.kept.dropOldest(r.keptLimit(), math.MaxUint64)
	r.passing.dropOldest(r.limit-r.kept.bytes, math.MaxUint64)
}

func (r *results) keptLimit() int64 { return r.limit - r.limit/8 }

// get returns nil for a result that is not there. The lock is held.
func (r *results) get(key string) []byte {
	found, ok := r.kept.Get(key)
	if !ok {
		if found, ok = r.passing.Get(key); !ok {
			return nil
		}
	}
	r.clock++
	found.used = r.clock
	return found.data
}

// add takes data over, for a request that began at a time. The lock is held.
func (r *results) add(key string, data []byte, began uint64) {
	const overhead = 192
	r.clock++
	added := &result{data, int64(cap(data) + len(key) + overhead), r.clock}
	to := &r.kept
	r.kept.dropOldest(r.keptLimit()-added.size, began)
	if r.kept.bytes+added.size > r.keptLimit() {
		to = &r.passing
	}
	to.Add(key, added)
	to.bytes += added.size
	r.passing.dropOldest(r.limit-r.kept.bytes, math.MaxUint64)
	if !r.sweeping {
		r.sweepLater()
	}
}

// sweepLater gives the memory of an idle server back. The lock is held.
func (r *results) sweepLater() {
	r.sweeping = r.kept.Len()+r.passing.Len() > 0
	if !r.sweeping {
		return
	}
	before := r.clock + 1
	time.AfterFunc(sweepInterval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.kept.dropOldest(0, before)
		r.passing.dropOldest(0, before)
		r.sweepLater()
	})
}

// Share returns the result that key names, which the caller must not change. Unless that is at hand, or
// another request is making it, it calls produce, and keeps a copy of what that returns, which is not empty.
// A failure is not shared: it may be the request's own, such as its end. Share is safe for concurrent use.
func (l *Lease) Share(key string, produce func() ([]byte, error)) ([]byte, error) {
	r := l.budget.results
	for {
		r.mu.Lock()
		data, other := r.get(key), r.making[key]
		if data == nil && other == nil {
			own := &making{done: make(chan struct{})}
			r.making[key] = own
			r.mu.Unlock()
			return l.produce(key, own, produce)
		}
		r.mu.Unlock()
		if data == nil {
			select {
			case <-other.done:
				data = other.data
			case <-l.ctx.Done():
				return nil, context.Cause(l.ctx)
			}
		}
		if data != nil {
			r.mu.Lock()
			r.shared++
			r.mu.Unlock()
			return data, nil
		}
	}
}

func (l *Lease) produce(key string, own *making, produce func() ([]byte, error)) ([]byte, error) {
	r := l.budget.results
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if own.data != nil {
			r.add(key, own.data, l.began)
			r.made++
		}
		delete(r.making, key)
		close(own.done)
	}()
	data, err := produce()
	if err != nil {
		return nil, err
	}
	own.data = bytes.Clone(data)
	return own.data, nil
}

// Parked is bytes that one request has left among the results, where they may be dropped at any time.
type Parked struct {
	results *results
	key     string
}

// Park takes data over. It is safe for concurrent use.
func (l *Lease) Park(data []byte) Parked {
	r := l.budget.results
	r.mu.Lock()
	defer r.mu.Unlock()
	p := Parked{r, "parked " + strconv.FormatUint(r.clock, 10)}
	r.add(p.key, data, math.MaxUint64)
	return p
}

// Bytes returns nil if they have been dropped.
func (p Parked) Bytes() []byte {
	p.results.mu.Lock()
	defer p.results.mu.Unlock()
	return p.results.get(p.key)
}

// Drop frees the bytes, if they are still there.
func (p Parked) Drop() {
	p.results.mu.Lock()
	defer p.results.mu.Unlock()
	p.results.kept.Remove(p.key)
	p.results.passing.Remove(p.key)
}
