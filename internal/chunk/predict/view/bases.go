package view

import (
	"cmp"
	"slices"

	"mstore/internal/chunk/predict"
)

// A chunkRef names one chunk of one of a view's sources.
type chunkRef struct {
	source int
	index  int64
}

func (a chunkRef) compare(b chunkRef) int {
	return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.index, b.index))
}

// maxSteps bounds the work of listing bases, which only overlapping strides can make long.
const maxSteps = 1 << 22

// A baseList collects the chunks that some of a view's elements lie in.
type baseList struct {
	refs  []chunkRef // sorted
	steps int
}

// collect lists the chunks under the elements from start up to end. It reports whether they are within the limits.
func (l *baseList) collect(v *View, start, end int64) bool {
	l.refs, l.steps = l.refs[:0], 0
	for part := range v.parts(start, end) {
		p := part.piece
		if p.source == zeros {
			continue
		}
		boxes(p.offset, p.axes, part.from, part.to, func(offset int64, first axis, inner []axis) {
			var room [maxAxes]axis
			axes := append(append(room[:0], first), inner...)
			slices.SortFunc(axes, func(a, b axis) int { return cmp.Compare(b.stride, a.stride) })
			l.addBox(p.source, v.sources[p.source].chunkLen, offset, axes)
		})
	}
	var size int64
	for _, ref := range l.refs {
		size += v.sources[ref.source].chunkBytes(ref.index)
	}
	return !l.full() && size <= predict.MaxBaseBytes
}

func (l *baseList) full() bool { return len(l.refs) > predict.MaxBases || l.steps > maxSteps }

// addBox adds the chunks under a slice whose axes have falling strides.
func (l *baseList) addBox(source int, chunkLen, offset int64, axes []axis) {
	if len(axes) > 0 && axes[0].stride > chunkLen {
		for i := int64(0); i < axes[0].count && !l.full(); i++ {
			l.addBox(source, chunkLen, offset+i*axes[0].stride, axes[1:])
		}
		return
	}
	// No step is long enough to skip a chunk.
	last := offset
	for _, a := range axes {
		last += (a.count - 1) * a.stride
	}
	for i := offset / chunkLen; i <= last/chunkLen && !l.full(); i++ {
		l.steps++
		ref := chunkRef{source, i}
		at, found := slices.BinarySearchFunc(l.refs, ref, chunkRef.compare)
		if !found {
			l.refs = slices.Insert(l.refs, at, ref)
		}
	}
}
