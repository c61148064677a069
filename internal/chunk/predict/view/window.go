package view

import (
	"slices"

	"mstore/internal/lib/work"
)

// How many elements a Window gathers at a time. A transposed view is quick only in large steps.
const (
	directStep  = 1 << 13
	stridedStep = 1 << 20
)

// A Window reads a range of a view from the source chunks under it. The zero
// value is ready, and keeps its memory from one Open to the next.
type Window struct {
	view       *View
	start, end int64
	list       baseList
	bases      [][]byte
	gatherer   gatherer

	staged           []byte
	stagedAt, stages int64 // staged holds so many elements from stagedAt on
}

// Open prepares to read the elements from start up to end. bases are the chunks that [Match.Bases] lists
// for that range, and must not change during reads. Its errors wrap [codec.ErrCorrupt].
func (w *Window) Open(v *View, start, end int64, bases [][]byte) error {
	if start < 0 || end < start || end > v.Len() {
		return corrupt("the chunk lies outside it")
	}
	if !w.list.collect(v, start, end) || len(w.list.refs) != len(bases) {
		return corrupt("the chunk has the wrong number of bases")
	}
	for i, ref := range w.list.refs {
		if int64(len(bases[i])) != v.sources[ref.source].chunkBytes(ref.index) {
			return corrupt("a base has the wrong size")
		}
	}
	w.view, w.start, w.end, w.bases, w.stages = v, start, end, bases, 0
	w.gatherer.chunk = w.base
	return nil
}

func (w *Window) base(ref chunkRef) []byte {
	i, _ := slices.BinarySearchFunc(w.list.refs, ref, chunkRef.compare)
	return w.bases[i]
}

// Floats fills dst with the values from the view's element start on, all of which must lie
// in the window. It gives zeros if the view's SourceType is no float.
func (w *Window) Floats(dst []float32, start int64) {
	t := w.view.typ
	if !t.IsFloat() {
		clear(dst)
		return
	}
	for len(dst) > 0 {
		if start < w.stagedAt || start >= w.stagedAt+w.stages {
			w.stage(start, int64(len(dst)))
		}
		n := min(int64(len(dst)), w.stagedAt+w.stages-start)
		toFloats(dst[:n], w.staged[(start-w.stagedAt)*int64(t.Width()):], t)
		dst, start = dst[n:], start+n
	}
}

// stage gathers the element at start, and those around it that are likely to be read next.
func (w *Window) stage(start, wanted int64) {
	if start < w.start || start >= w.end {
		panic("view: read outside the window")
	}
	n := min(max(wanted, directStep/8), directStep)
	if w.view.strided {
		start, n = start-(start-w.start)%stridedStep, stridedStep
	}
	w.stagedAt, w.stages = start, min(n, w.end-start)
	w.staged = work.Sized(w.staged, int(w.stages)*w.view.typ.Width())
	w.gatherer.gather(w.staged, w.view, start)
}

// bytes returns the whole window in the view's SourceType. The result may be part of a base.
func (w *Window) bytes() []byte {
	width := int64(w.view.typ.Width())
	size := (w.end - w.start) * width
	for part := range w.view.parts(w.start, w.end) {
		p := part.piece
		if len(w.bases) == 1 && part.to-part.from == w.end-w.start && len(p.axes) == 1 && p.axes[0].stride == 1 {
			s := w.view.sources[p.source]
			if s.typ == w.view.typ {
				return w.bases[0][(p.offset+part.from)%s.chunkLen*width:][:size]
			}
		}
	}
	w.staged, w.stages = work.Sized(w.staged, int(size)), 0
	w.gatherer.gather(w.staged, w.view, w.start)
	return w.staged
}

// release lets go of the bases.
func (w *Window) release() { w.bases = nil }
