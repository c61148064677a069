package view

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/cache"
	"mstore/merkle"
)

// A Matcher finds views of one job's source. It is safe for concurrent use.
type Matcher struct {
	job    *predict.Job
	chunks *cache.Cache[merkle.ID, []byte]
}

// NewMatcher returns a Matcher, which does no work before its first Match.
func NewMatcher(job *predict.Job) *Matcher {
	return &Matcher{job: job, chunks: cache.New[merkle.ID, []byte](48 << 20)}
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

// Match returns a view of the source's float tensors that has the sample's values, or nil.
func (m *Matcher) Match(ctx context.Context, s Sample) (*Match, error) {
	n := int64(1)
	for _, dim := range s.Shape {
		n *= int64(dim)
	}
	var candidates []merkle.Named
	for _, set := range m.job.Source.Sets {
		for _, t := range set.Tensors {
			typ := codec.TypeOf(t.DType)
			if n > 0 && typ.IsFloat() && t.Size == n*int64(typ.Width()) {
				candidates = append(candidates, t)
			}
		}
	}
	digits := func(name string) string {
		return strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r < '0' || r > '9' }), ".")
	}
	rank := func(name string) int {
		switch {
		case name == s.Name:
			return 0
		case digits(name) == digits(s.Name):
			return 1
		}
		return 2
	}
	slices.SortStableFunc(candidates, func(a, b merkle.Named) int { return rank(a.Name) - rank(b.Name) })
	want, got := make([]float32, min(n, 1024)), make([]float32, min(n, 1024))
	if err := s.Read(want, 0); err != nil {
		return nil, err
	}
	for _, t := range candidates[:min(len(candidates), 12)] {
		typ := codec.TypeOf(t.DType)
		whole := band{rows: 1, pieces: []piece{{width: n, axes: []axis{{n, 1}}}}}
		v := newView([]source{{typ, n, int64(t.Chunks[0].Size / typ.Width())}}, []band{whole})
		match := &Match{View: v, tensors: []*merkle.Tensor{t.Tensor}, read: m.read}
		if err := match.Floats(got, 0); err != nil {
			return nil, err
		}
		if likeness(want, got, max(s.Group, 32)) > 0.7 {
			return match, nil
		}
	}
	return nil, ctx.Err()
}

// likeness returns the mean absolute correlation of runs of a and b.
func likeness(a, b []float32, run int) float64 {
	var sum, runs float64
	for at := 0; at < len(a); at += run {
		var n, x, y, xx, yy, xy float64
		for i := at; i < min(at+run, len(a)); i++ {
			p, q := float64(a[i]), float64(b[i])
			n, x, y, xx, yy, xy = n+1, x+p, y+q, xx+p*p, yy+q*q, xy+p*q
		}
		if spread := (n*xx - x*x) * (n*yy - y*y); spread > 0 {
			sum, runs = sum+math.Abs(n*xy-x*y)/math.Sqrt(spread), runs+1
		}
	}
	return sum / max(runs, 1)
}
