// Package view predicts a tensor whose values are those of other tensors in another layout:
// fused, split, stacked, transposed, permuted or flattened. docs/views.md gives the format.
//
// Other predictors use it too. A [Matcher] finds the [View] behind a quantised
// tensor, and a [Window] reads the view's values from a chunk's bases.
package view

import (
	"encoding/binary"
	"fmt"
	"slices"

	"mstore/internal/chunk/codec"
)

// The limits of the format.
const (
	maxLen    = 1 << 40 // elements of a view or a source
	maxPieces = 1 << 16 // also bounds the sources and the bands
	maxAxes   = 6

	usualChunkLen = 1 << 19
)

// A View is a logical tensor of Len elements in C order, made of slices of source tensors. It is immutable.
type View struct {
	sources []source
	bands   []band // end to end
	typ     codec.Type
	strided bool // some piece takes neighbours from far apart, so that short reads are slow
}

// A source says how a tensor is cut into chunks. Its elements have the type's Width.
type source struct {
	typ           codec.Type
	len, chunkLen int64
}

// chunkBytes returns the size of one of its chunks.
func (s source) chunkBytes(index int64) int64 {
	return min(s.chunkLen, s.len-index*s.chunkLen) * int64(s.typ.Width())
}

// A band is a run of rows. Each row takes the next few elements of each piece in turn.
type band struct {
	start, rows, width int64
	pieces             []piece
}

func (b *band) end() int64 { return b.start + b.rows*b.width }

// A piece is a strided slice of a source, read in C order.
type piece struct {
	source        int // or zeros
	column, width int64
	offset        int64
	axes          []axis // the outermost first; their counts multiply to width times the band's rows
}

// zeros is the source of a piece that has none.
const zeros = -1

type axis struct{ count, stride int64 }

// newView fills in what follows from the bands' rows and the pieces' widths.
func newView(sources []source, bands []band) *View {
	v := &View{sources: sources, bands: bands, typ: sources[0].typ}
	for _, s := range sources {
		if s.typ != v.typ {
			v.typ = codec.F32
		}
	}
	var start int64
	for i := range bands {
		b := &bands[i]
		b.start, b.width = start, 0
		for j := range b.pieces {
			p := &b.pieces[j]
			p.column = b.width
			b.width += p.width
			v.strided = v.strided || p.source != zeros && p.axes[len(p.axes)-1].stride != 1
		}
		start = b.end()
	}
	return v
}

// Len returns the number of elements.
func (v *View) Len() int64 { return v.bands[len(v.bands)-1].end() }

// SourceType returns the narrowest type that holds the values of all the sources.
func (v *View) SourceType() codec.Type { return v.typ }

// Append appends the view's stored form to dst.
func (v *View) Append(dst []byte) []byte {
	put := func(numbers ...int64) {
		for _, n := range numbers {
			dst = binary.AppendUvarint(dst, uint64(n))
		}
	}
	put(int64(len(v.sources)))
	for _, s := range v.sources {
		chunkLen := s.chunkLen
		if chunkLen == usualChunkLen {
			chunkLen = 0
		}
		put(int64(s.typ), s.len, chunkLen)
	}
	put(int64(len(v.bands)))
	for _, b := range v.bands {
		put(b.rows, int64(len(b.pieces)))
		for _, p := range b.pieces {
			put(p.width, int64(p.source+1))
			if p.source == zeros {
				continue
			}
			put(p.offset, int64(len(p.axes)), p.axes[0].stride)
			for _, a := range p.axes[1:] {
				put(a.count, a.stride)
			}
		}
	}
	return dst
}

// Parse reads what Append wrote, and returns the bytes after it. Its errors wrap [codec.ErrCorrupt].
func Parse(data []byte) (v *View, rest []byte, err error) {
	in := parser{rest: data}
	for range in.number(1, maxPieces) {
		if in.bad {
			break
		}
		in.sources = append(in.sources, in.source())
	}
	var bands []band
	for range in.number(1, maxPieces) {
		if in.bad {
			break
		}
		bands = append(bands, in.band())
	}
	if in.bad {
		return nil, nil, corrupt("its recipe is cut short or out of range")
	}
	return newView(in.sources, bands), in.rest, nil
}

func corrupt(why string) error { return fmt.Errorf("view: %s: %w", why, codec.ErrCorrupt) }

// A parser reads a view. After a fault its numbers are their least values.
type parser struct {
	rest     []byte
	bad      bool
	sources  []source
	pieces   int
	elements int64
}

// number reads a varint, which need not fit an int.
func (in *parser) number(low, high int64) int64 {
	n, size := binary.Uvarint(in.rest)
	if in.bad || size <= 0 || high < low || n < uint64(low) || n > uint64(high) {
		in.bad = true
		return low
	}
	in.rest = in.rest[size:]
	return int64(n)
}

func (in *parser) require(ok bool) { in.bad = in.bad || !ok }

func (in *parser) source() source {
	s := source{typ: codec.Type(in.number(0, 255))}
	in.require(s.typ.Valid())
	s.len = in.number(1, maxLen)
	s.chunkLen = in.number(0, int64(codec.MaxChunk/s.typ.Width()))
	if s.chunkLen == 0 {
		s.chunkLen = usualChunkLen
	}
	if len(in.sources) > 0 {
		first := in.sources[0].typ
		in.require(s.typ == first || s.typ.IsFloat() && first.IsFloat())
	}
	return s
}

func (in *parser) band() band {
	b := band{rows: in.number(1, maxLen)}
	for range in.number(1, int64(maxPieces-in.pieces)) {
		if in.bad {
			break
		}
		b.pieces = append(b.pieces, in.piece(b.rows))
	}
	return b
}

func (in *parser) piece(rows int64) piece {
	p := piece{width: in.number(1, (maxLen-in.elements)/rows)}
	p.source = int(in.number(0, int64(len(in.sources)))) - 1
	in.pieces++
	in.elements += rows * p.width
	if p.source == zeros {
		return p
	}
	room := in.sources[p.source].len - 1
	p.offset = in.number(0, room)
	room -= p.offset

	p.axes = make([]axis, in.number(1, maxAxes))
	p.axes[0] = axis{rows * p.width, in.number(0, maxLen)}
	for i := 1; i < len(p.axes); i++ {
		p.axes[i] = axis{in.number(1, maxLen), in.number(0, maxLen)}
		in.require(p.axes[0].count%p.axes[i].count == 0)
		p.axes[0].count /= p.axes[i].count
	}
	for _, a := range p.axes {
		in.require(a.stride == 0 || a.count-1 <= room/a.stride)
		room -= (a.count - 1) * a.stride
	}
	return p
}

// A part is the elements from and up to to of a piece, counted within the piece.
type part struct {
	band     *band
	piece    *piece
	from, to int64
}

// parts yields what makes up the view's elements from start up to end.
func (v *View) parts(start, end int64) func(yield func(part) bool) {
	return func(yield func(part) bool) {
		first, _ := slices.BinarySearchFunc(v.bands, start, func(b band, at int64) int {
			if b.end() <= at {
				return -1
			}
			return 1
		})
		for i := first; i < len(v.bands) && v.bands[i].start < end; i++ {
			b := &v.bands[i]
			for j := range b.pieces {
				p := &b.pieces[j]
				from, to := b.taken(p, max(start, b.start)), b.taken(p, min(end, b.end()))
				if from < to && !yield(part{b, p, from, to}) {
					return
				}
			}
		}
	}
}

// taken returns how many of a piece's elements lie before the view's element at.
func (b *band) taken(p *piece, at int64) int64 {
	row, column := (at-b.start)/b.width, (at-b.start)%b.width
	return row*p.width + min(max(column-p.column, 0), p.width)
}

// boxes cuts the elements from and up to to of a strided slice into whole slices, and visits
// those in order. Each has the count of its first axis reduced, and the inner axes in full.
func boxes(offset int64, axes []axis, from, to int64, visit func(offset int64, first axis, inner []axis)) {
	first, inner := axes[0], axes[1:]
	size := elementsOf(inner)
	i, j := from/size, to/size
	if from%size != 0 {
		boxes(offset+i*first.stride, inner, from%size, min(to-i*size, size), visit)
		i++
	}
	if i < j {
		visit(offset+i*first.stride, axis{j - i, first.stride}, inner)
	}
	if i <= j && to%size != 0 {
		boxes(offset+j*first.stride, inner, 0, to%size, visit)
	}
}

func elementsOf(axes []axis) int64 {
	n := int64(1)
	for _, a := range axes {
		n *= a.count
	}
	return n
}
