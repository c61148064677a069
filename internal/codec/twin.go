package codec

import "math"

// A gridTwin is the portable split and join. Within one sign and octave, the way
// from a value to its cell is a straight line, and so is the way back: with the
// lines in tables, a value takes a multiplication each way and no branch.
type gridTwin struct {
	grid
	octaves [512]octave // by a value's sign and exponent
	spans   [512]span   // by the sign and exponent of 2×cell+1 as a float32

	// What the first of two loops leaves for the second; one loop would run out of registers.
	values, fields [blockLen]uint32
}

// An octave places its values: the cell of x is (x×slope + offset) >> 32.
type octave struct {
	slope, offset int64
	mask          uint32 // the raw bits
	width         uint8
	far           uint8 // symEscape if the values are too small to have a cell
	class         uint16
}

// A span finds the first value of a cell: cell×slope + offset.
type span struct {
	slope, offset uint32
	field         uint32 // mask<<5 | width of the raw bits
	_             uint32
}

// on returns t, with its tables made for g.
func (t *gridTwin) on(g grid) *gridTwin {
	if t.grid == g {
		return t
	}
	t.grid = g
	mant, signBit, drop := g.t.mantissa(), 8*g.t.Width()-1, g.drop()
	for exp := range 1 << (signBit - mant) {
		capped := min(exp, g.pivot)
		shift := g.pivot - capped + drop
		o := octave{width: uint8(mant + nearBits), class: uint16(g.class(exp)) << 8}
		if shift <= mant {
			o.slope, o.width = 1<<(32-shift), uint8(shift)
			o.offset = int64(1-capped) << mant * o.slope
		} else if shift > mant+nearOctaves {
			o.far = symEscape
		}
		o.mask = 1<<o.width - 1
		t.octaves[exp] = o
		o.slope, o.offset = -o.slope, o.slope<<signBit-o.offset-1
		t.octaves[exp+1<<(signBit-mant)] = o
	}
	for size := range 33 {
		s, width := span{offset: g.floor()}, mant+nearBits
		if size > 0 {
			width = max(mant+1-size, drop)
			s = span{slope: 1 << width, offset: uint32(g.pivot-1+drop-width) << mant}
		}
		s.field = (1<<width-1)<<5 | uint32(width)
		t.spans[127+size] = s
		s.slope, s.offset = -s.slope, s.offset-s.slope+1<<signBit
		t.spans[256+127+size] = s
	}
	return t
}

// The loops are generic so that the compiler makes a copy for each type, with its
// sizes as constants. A format's length is the number of bits in its mantissa.
type (
	bf16   [7]byte
	f16    [10]byte
	f32    [23]byte
	format interface{ bf16 | f16 | f32 }
)

func (t *gridTwin) split(syms, raw []byte, pos int, x, base []byte) int {
	switch t.t {
	case BF16:
		symbolise[bf16](t, syms, x, base)
	case F16:
		symbolise[f16](t, syms, x, base)
	default:
		symbolise[f32](t, syms, x, base)
	}
	at := uint(pos)
	acc := uint64(raw[at>>3]) & (1<<(at&7) - 1)
	for _, field := range t.fields[:len(x)/t.t.Width()] {
		held := at & 7
		acc |= uint64(field>>5) << held
		le.PutUint64(raw[at>>3:at>>3+8:at>>3+8], acc)
		acc >>= (held + uint(field&31)) & 56
		at += uint(field & 31)
	}
	return int(at)
}

// valueAt returns value i of b, whose values take size bytes.
func valueAt(b []byte, i, size int) uint32 {
	if size == 4 {
		return le.Uint32(b[4*i : 4*i+4 : 4*i+4])
	}
	return uint32(le.Uint16(b[2*i : 2*i+2 : 2*i+2]))
}

// symbolise writes the symbols of xs, and leaves their raw bits<<5 | width in t.fields.
func symbolise[F format](t *gridTwin, syms, xs, bases []byte) {
	var f F
	mant, size := len(f), 2+len(f)/16*2
	floor := t.floor()
	for i := range min(len(xs)/size, blockLen) {
		var base, cell uint32
		var class uint16
		if bases != nil {
			base = valueAt(bases, i, size)
			o := &t.octaves[base>>mant&511]
			cell, class = -o.cell(base), o.class
		}
		x := valueAt(xs, i, size)
		o := &t.octaves[x>>mant&511]
		sym := min((cell+o.cell(x)+symOrigin)&(1<<(8*size)-1)|uint32(o.far), symSame)
		same := uint32((uint64(x^base) - 1) >> 32)
		special := isSpecial(sym) | same
		le.PutUint16(syms[2*i:2*i+2:2*i+2], class|uint16((sym|special&symEscape)+same))
		t.fields[i] = ((x-floor)&o.mask<<5 | uint32(o.width)) &^ special
	}
}

func (o *octave) cell(x uint32) uint32 { return uint32((int64(x)*o.slope + o.offset) >> 32) }

// isSpecial returns all ones for symSame and symEscape, and otherwise zero.
func isSpecial(sym uint32) uint32 { return uint32(int32(symSame-1-sym) >> 31) }

func (t *gridTwin) join(dst, syms, raw []byte, pos int, base []byte) int {
	switch t.t {
	case BF16:
		findCells[bf16](t, syms, base)
	case F16:
		findCells[f16](t, syms, base)
	default:
		findCells[f32](t, syms, base)
	}
	at, wide := uint(pos), t.t == F32
	for i := range min(len(syms), blockLen) {
		field := t.fields[i]
		x := t.values[i] + uint32(le.Uint64(raw[at>>3:at>>3+8:at>>3+8])>>(at&7))&(field>>5)
		if at += uint(field & 31); wide {
			le.PutUint32(dst[4*i:4*i+4:4*i+4], x)
		} else {
			le.PutUint16(dst[2*i:2*i+2:2*i+2], uint16(x))
		}
	}
	return int(at)
}

// findCells leaves the first value of each symbol's cell in t.values, and its span's field in t.fields.
func findCells[F format](t *gridTwin, syms, bases []byte) {
	var f F
	mant, size := len(f), 2+len(f)/16*2
	for i := range min(len(syms), blockLen) {
		var base uint32
		sym := uint32(syms[i])
		cell := sym - symOrigin
		if bases != nil {
			base = valueAt(bases, i, size)
			cell += t.octaves[base>>mant&511].cell(base)
		}
		signed := int64(int32(cell))
		if size == 2 {
			signed = int64(int16(cell))
		}
		// The conversion rounds only above the pivot, where all spans are alike. Span 0 is empty.
		special := isSpecial(sym)
		s := &t.spans[math.Float32bits(float32(2*signed+1))&^special>>23]
		t.values[i], t.fields[i] = cell*s.slope+s.offset+base&special, s.field
	}
}
