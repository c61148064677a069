// Package work spreads chunk-sized jobs over the processor's cores, within a
// fixed budget of memory, and counts their progress.
package work

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A worker's buffers take up to workerMemory. So maxWorkers stay under 400 MiB,
// and that many already outrun any disk or network.
const (
	workerMemory = 24 << 20
	maxWorkers   = 16
)

// Workers returns how many goroutines should code chunks at once. They leave half of any memory limit free.
func Workers() int {
	return int(min(int64(runtime.GOMAXPROCS(0)), maxWorkers, max(1, debug.SetMemoryLimit(-1)/2/workerMemory)))
}

// Each calls do(state, i) for every i below n, in roughly rising order, from
// Workers goroutines that each own one zero State. It stops at the first error.
func Each[State any](ctx context.Context, n int, do func(state *State, i int) error) error {
	return EachOn(ctx, Workers(), n, do)
}

// EachOn is [Each] on a given number of goroutines, for jobs that mostly wait.
func EachOn[State any](ctx context.Context, workers, n int, do func(state *State, i int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(workers, n) {
		g.Go(func() error {
			var state State
			for ctx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= n {
					return nil
				}
				if err := do(&state, i); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return g.Wait()
}

// Requests is [Each] for small requests to a backend, enough at once to hide its latency.
func Requests(ctx context.Context, n int, do func(i int) error) error {
	const atOnce = 16
	return EachOn(ctx, atOnce, n, func(_ *struct{}, i int) error { return do(i) })
}

// Sized returns buf with length n, or a new slice if it does not fit.
func Sized(buf []byte, n int) []byte {
	if cap(buf) < n {
		return make([]byte, n, n+n/8)
	}
	return buf[:n]
}

// Progress receives the bytes done so far in one phase of an operation. Calls
// never overlap. A nil Progress is ignored.
type Progress func(phase string, done, total int64)

// A Meter counts one phase. It is safe for concurrent use.
type Meter struct {
	mu          sync.Mutex
	report      Progress
	phase       string
	done, total int64
}

// Start begins a phase of total bytes.
func (p Progress) Start(phase string, total int64) *Meter {
	m := &Meter{report: p, phase: phase, total: total}
	m.Add(0)
	return m
}

// Add counts n more bytes as done.
func (m *Meter) Add(n int64) {
	if m.report != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.done += n
		m.report(m.phase, min(m.done, m.total), m.total)
	}
}
