package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// After patience tensors of one kind in a row that follow from nothing, such as an
// optimizer's state, only one in retryEvery is tried.
const (
	patience   = 4
	retryEvery = 16
)

// A planner finds the views of one job.
type planner struct {
	matcher *Matcher

	mu       sync.Mutex
	failures map[tensorKind]int // in a row
}

// A tensorKind is what the same tensor of every layer shares.
type tensorKind struct{ set, words, dtype string }

func derive(ctx context.Context, job *predict.Job) error {
	targets := slices.DeleteFunc(slices.Clone(job.Targets), func(t *predict.Target) bool { return !t.Wanted || t.Plan != nil })
	if len(targets) == 0 {
		return nil
	}
	// The large ones get the allowance for searching first. Shards of one tensor stay together, and so share what they read.
	slices.SortStableFunc(targets, func(a, b *predict.Target) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Name, b.Name))
	})
	p := &planner{matcher: NewMatcher(job), failures: map[tensorKind]int{}}
	return work.Each(ctx, len(targets), func(buf *[]byte, i int) error {
		return p.plan(ctx, targets[i], buf)
	})
}

// plan gives t a Plan if the source has its values. It keeps its scratch memory in buf.
func (p *planner) plan(ctx context.Context, t *predict.Target, buf *[]byte) error {
	typ := codec.TypeOf(t.DType)
	width := int64(typ.Width())
	kind := tensorKind{t.Set, splitName(t.Name).words, t.DType}
	if t.Size%width != 0 || !p.worthTrying(kind) {
		return nil
	}
	read := func(dst []float32, start int64) error {
		*buf = work.Sized(*buf, len(dst)*int(width))
		if n, err := t.Data.ReadAt(*buf, start*width); n < len(*buf) {
			return fmt.Errorf("read tensor %q: %w", t.Name, err)
		}
		toNumbers(dst, *buf, typ)
		return nil
	}
	total := t.Size / width
	match, err := p.matcher.match(ctx, Sample{Name: t.Name, Shape: t.Shape, Read: read}, typ, total)
	p.record(kind, match != nil)
	if match == nil {
		return err
	}
	chunkLen := int64(merkle.ChunkSize(t.Shape, t.Size)) / width
	t.Plan = &predict.Plan{Method: Method, Recipe: recipeOf(typ, match.View), Bases: func(i int) []merkle.ID {
		start := int64(i) * chunkLen
		return match.Bases(start, min(start+chunkLen, total))
	}}
	return nil
}

// worthTrying counts a tensor that is skipped as a failure.
func (p *planner) worthTrying(kind tensorKind) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n := p.failures[kind]; n < patience || n%retryEvery == 0 {
		return true
	}
	p.failures[kind]++
	return false
}

func (p *planner) record(kind tensorKind, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures[kind]++
	if found {
		p.failures[kind] = 0
	}
}
