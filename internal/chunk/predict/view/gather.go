package view

import (
	"encoding/binary"

	"mstore/internal/lib/work"
)

// A gatherer copies a view's elements together. It keeps its memory from call to call.
type gatherer struct {
	// chunk returns a source's chunk, which must have the right size.
	chunk func(chunkRef) []byte

	// The source that is being read, and the last of its chunks that was used.
	source       int
	chunkLen     int64
	width        int64
	held         []byte
	heldFrom, to int64

	narrow, dense, tile []byte
}

// gather fills dst with the view's elements from start on, in its SourceType.
func (g *gatherer) gather(dst []byte, v *View, start int64) {
	width := int64(v.typ.Width())
	for part := range v.parts(start, start+int64(len(dst))/width) {
		b, p := part.band, part.piece
		size := (part.to - part.from) * width
		row, column := part.from/p.width, part.from%p.width
		at := (b.start + row*b.width + p.column + column - start) * width
		if len(b.pieces) == 1 || part.to <= (row+1)*p.width {
			g.part(dst[at:at+size], v, part)
			continue
		}
		g.dense = work.Sized(g.dense, int(size))
		g.part(g.dense, v, part)
		head := (p.width - column) * width
		copy(dst[at:], g.dense[:head])
		spread(dst[at+head+(b.width-p.width)*width:], g.dense[head:], int(p.width*width), int(b.width*width))
	}
	g.held = nil
}

// spread copies each run of src to dst, a stride apart. The last run may be short.
func spread(dst, src []byte, run, stride int) {
	if run == 2 {
		for i := range len(src) / 2 {
			binary.LittleEndian.PutUint16(dst[i*stride:], binary.LittleEndian.Uint16(src[2*i:]))
		}
		return
	}
	for at := 0; len(src) > 0; at += stride {
		src = src[copy(dst[at:], src[:min(run, len(src))]):]
	}
}

// part fills dst with a part's elements, end to end.
func (g *gatherer) part(dst []byte, v *View, part part) {
	p := part.piece
	if p.source == zeros {
		clear(dst)
		return
	}
	s := v.sources[p.source]
	g.source, g.chunkLen, g.width, g.heldFrom, g.to = p.source, s.chunkLen, int64(s.typ.Width()), 0, 0
	out := dst
	if s.typ != v.typ {
		g.narrow = work.Sized(g.narrow, len(dst)/2)
		out = g.narrow
	}
	boxes(p.offset, p.axes, part.from, part.to, func(offset int64, first axis, inner []axis) {
		var room [maxAxes]step
		steps, size := room[:1+len(inner)], g.width
		for i := len(inner); i > 0; i-- {
			steps[i] = step{inner[i-1], size}
			size *= inner[i-1].count
		}
		steps[0] = step{first, size}
		g.box(out, offset, steps)
		out = out[size*first.count:]
	})
	if s.typ != v.typ {
		widen(dst, g.narrow, s.typ)
	}
}

// A step is an axis, with the bytes between its elements in the output.
type step struct {
	axis
	out int64
}

// box copies a whole strided slice.
func (g *gatherer) box(dst []byte, offset int64, steps []step) {
	last := steps[len(steps)-1]
	if last.stride > 1 {
		// An axis that runs along the source goes next to the last, so that the two are copied in tiles.
		for i := range len(steps) - 2 {
			if steps[i].stride == 1 {
				steps[i], steps[i+1] = steps[i+1], steps[i]
			}
		}
	}
	g.walk(dst, offset, steps)
}

func (g *gatherer) walk(dst []byte, offset int64, steps []step) {
	first := steps[0]
	switch {
	case len(steps) == 1 && first.stride == 1:
		g.run(dst[:first.count*g.width], offset)
	case len(steps) == 1:
		g.pick(dst, offset, first.axis)
	case len(steps) == 2 && first.stride == 1 && steps[1].stride > 1:
		g.transpose(dst, offset, first, steps[1].axis)
	default:
		for i := range first.count {
			g.walk(dst[i*first.out:], offset+i*first.stride, steps[1:])
		}
	}
}

// from returns the source's bytes from an element to the end of its chunk.
func (g *gatherer) from(offset int64) []byte {
	if offset < g.heldFrom || offset >= g.to {
		index := offset / g.chunkLen
		g.held = g.chunk(chunkRef{g.source, index})
		g.heldFrom, g.to = index*g.chunkLen, (index+1)*g.chunkLen
	}
	return g.held[(offset-g.heldFrom)*g.width:]
}

// run fills dst with neighbouring elements.
func (g *gatherer) run(dst []byte, offset int64) {
	for len(dst) > 0 {
		dst = dst[copy(dst, g.from(offset)):]
		offset = g.to
	}
}

// pick copies elements that lie a stride apart.
func (g *gatherer) pick(dst []byte, offset int64, a axis) {
	width, stride := int(g.width), int(min(a.stride, g.chunkLen)*g.width)
	for dst = dst[:a.count*g.width]; len(dst) > 0; {
		src := g.from(offset)
		for at := 0; at < len(src) && len(dst) > 0; at += stride {
			if width == 2 {
				binary.LittleEndian.PutUint16(dst, binary.LittleEndian.Uint16(src[at:]))
			} else {
				copy(dst[:width], src[at:])
			}
			dst = dst[width:]
			offset += a.stride
		}
	}
}
