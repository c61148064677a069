package view

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/cache"
	"mstore/merkle"
)

const (
	cacheBytes = 32 << 20

	// A search may read so many bytes of the source whatever its job's Effort, and
	// earns so many more for each byte that it explains.
	leastAllowance = 12 << 20
	earnedPerByte  = 4
)

// A Matcher finds views of one job's source. It is safe for concurrent use.
type Matcher struct {
	job       *predict.Job
	chunks    *cache.Cache[merkle.ID, []byte]
	tensors   func() *tensorList
	allowance atomic.Int64 // bytes that searches may still read, or as much other work
}

// NewMatcher returns a Matcher for the targets that still want a plan. It reads nothing before its first Match.
func NewMatcher(job *predict.Job) *Matcher {
	m := &Matcher{job: job, chunks: cache.New[merkle.ID, []byte](cacheBytes)}
	m.tensors = sync.OnceValue(func() *tensorList { return listTensors(job.Source) })
	var wanted int64
	for _, t := range job.Targets {
		if t.Wanted && t.Plan == nil {
			wanted += t.Size
		}
	}
	m.allowance.Store(leastAllowance + int64(job.Effort*float64(wanted)))
	return m
}

// spend reports whether the allowance covers some work, and takes it off if so.
func (m *Matcher) spend(bytes int64) bool {
	if m.allowance.Add(-bytes) >= 0 {
		return true
	}
	m.allowance.Add(bytes)
	return false
}

func (m *Matcher) read(c merkle.Chunk) ([]byte, error) {
	data, ok := m.chunks.Get(c.ID)
	if ok {
		return data, nil
	}
	data, err := m.job.Read(c.ID, nil)
	if err != nil {
		return nil, err
	}
	if len(data) != c.Size {
		return nil, fmt.Errorf("chunk %s has %d bytes instead of %d", c.ID.Short(), len(data), c.Size)
	}
	m.chunks.Add(c.ID, data, len(data))
	return data, nil
}

// Match returns a view of the source's float tensors that has most of the sample's values, or nil.
func (m *Matcher) Match(ctx context.Context, s Sample) (*Match, error) {
	count := int64(1)
	for _, dim := range s.Shape {
		count *= int64(dim)
	}
	return m.match(ctx, s, codec.F32, count)
}

// match is Match for a sample of count elements of any type.
func (m *Matcher) match(ctx context.Context, s Sample, typ codec.Type, count int64) (*Match, error) {
	if count < minRun || count > maxLen {
		return nil, nil
	}
	t := tracer{search: newSearch(ctx, m, s, typ, count)}
	t.trace()
	if t.err != nil || t.explained < count/2 {
		return nil, t.err
	}
	return &Match{View: newView(t.sources, t.bands), tensors: t.tensors, read: m.read}, nil
}
