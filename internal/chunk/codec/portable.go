package codec

import "math"

// A portableGrid is the portable split and join. Within one sign and octave, the way
// from a value to its cell is a straight line, and so is the way back: with the
// lines in tables, a value takes a multiplication each way and no branch.
type portableGrid struct {
	grid
	octaves [512]octave // by a value's sign and exponent
	spans   [512]span   // by the sign and exponent of 2×cell+1 as a float32
	alone   [256]start  // by symbol; zero until findAlone needs it

	// What the first of two loops leaves for the second; one loop would run out of registers.
	fields [blockLen]uint32 // for split: raw bits<<6 | width
	starts [blockLen]start  // for join

	lookup *gridLookup // made for the first long chunk of a 16-bit type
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
	field         start // without the value
}

// first returns the start of a cell of s.
func (s *span) first(cell uint32) start { return s.field | start(cell*s.slope+s.offset) }

// A start is a cell's first value in the low 32 bits, then the mask of its raw bits, and in the top six their number.
type start uint64

func (s start) width() uint { return uint(s >> 58) }

// plus returns the value that has the low ones of bits as its raw bits. For F32, bits must have at most 26.
func (s start) plus(bits uint64) uint32 { return uint32(s) + uint32(bits)&uint32(s>>32) }

// forGrid returns t, with its tables made for g.
func (t *portableGrid) forGrid(g grid) *portableGrid {
	if t.grid == g {
		return t
	}
	t.grid, t.alone[symOrigin] = g, 0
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
		width, offset := g.span(size)
		s := span{slope: 1 << width, offset: offset, field: start(width)<<58 | (1<<width-1)<<32}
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

func (t *portableGrid) split(syms, raw []byte, pos int, x, base []byte) int {
	fields := t.fields[:len(x)/t.t.Width()]
	switch {
	case base == nil && t.lookup.canCode(t.grid, len(fields)):
		t.lookup.symboliseAlone(fields, syms, x)
	case t.lookup.canCode(t.grid, len(fields)):
		t.lookup.symbolise(fields, syms, x, base)
	case t.t == BF16:
		symbolise[bf16](t, syms, x, base)
	case t.t == F16:
		symbolise[f16](t, syms, x, base)
	default:
		symbolise[f32](t, syms, x, base)
	}
	return int(putFields(raw, uint(pos), fields, t.t != F32))
}

// putFields writes the fields to raw from bit at on, and returns where they end.
func putFields(raw []byte, at uint, fields []uint32, narrow bool) uint {
	acc := uint64(raw[at>>3]) & (1<<(at&7) - 1)
	put := func(bits uint64, width uint) {
		held := at & 7
		acc |= bits << held
		le.PutUint64(raw[at>>3:at>>3+8:at>>3+8], acc)
		acc >>= (held + width) & 56
		at += width
	}
	// Four fields of a 16-bit type have at most 52 bits, and go out together.
	i := 0
	for ; narrow && i < len(fields)-3; i += 4 {
		a, b, c, d := uint64(fields[i]), uint64(fields[i+1]), uint64(fields[i+2]), uint64(fields[i+3])
		put(((d>>6<<(c&63)|c>>6)<<(b&63)|b>>6)<<(a&63)|a>>6, uint(a+b+c+d)&63)
	}
	for _, field := range fields[i:] {
		put(uint64(field>>6), uint(field&63))
	}
	return at
}

// valueAt returns value i of b, whose values take size bytes.
func valueAt(b []byte, i, size int) uint32 {
	if size == 4 {
		return le.Uint32(b[4*i : 4*i+4 : 4*i+4])
	}
	return uint32(le.Uint16(b[2*i : 2*i+2 : 2*i+2]))
}

// symbolise writes the symbols of xs, and leaves their raw bits in t.fields.
func symbolise[F format](t *portableGrid, syms, xs, bases []byte) {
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
		t.fields[i] = ((x-floor)&o.mask<<6 | uint32(o.width)) &^ special
	}
}

func (o *octave) cell(x uint32) uint32 { return uint32((int64(x)*o.slope + o.offset) >> 32) }

// isSpecial returns all ones for symSame and symEscape, and otherwise zero.
func isSpecial(sym uint32) uint32 { return uint32(int32(symSame-1-sym) >> 31) }

func (t *portableGrid) join(dst, syms, raw []byte, pos int, base []byte) int {
	starts := t.starts[:len(syms)]
	switch {
	case base == nil && len(syms) > len(t.alone):
		t.findAlone(starts, syms)
	case base != nil && t.lookup.canCode(t.grid, len(syms)):
		t.lookup.findCells(starts, syms, base)
	default:
		t.findCells(syms, base)
	}

	if t.t == F32 {
		return int(addFields32(dst, starts, raw, uint(pos)))
	}
	return int(addFields16(dst, starts, raw, uint(pos)))
}

// peek returns at least 57 bits of raw, from bit at on.
func peek(raw []byte, at uint) uint64 { return le.Uint64(raw[at>>3:at>>3+8:at>>3+8]) >> (at & 7) }

// addFields32 gives the values their raw bits, from bit at of raw on, and returns where those end.
func addFields32(dst []byte, starts []start, raw []byte, at uint) uint {
	for i, s := range starts {
		le.PutUint32(dst[4*i:4*i+4:4*i+4], s.plus(peek(raw, at)&(1<<26-1)))
		at += s.width()
	}
	return at
}

// addFields16 does the same for a 16-bit type, four values to a load.
func addFields16(dst []byte, starts []start, raw []byte, at uint) uint {
	for i := 0; i < len(starts)-3; i += 4 {
		bits, out := peek(raw, at), dst[2*i:2*i+8:2*i+8]
		add := func(k int, s start) {
			le.PutUint16(out[2*k:], uint16(s.plus(bits)))
			bits >>= s.width()
			at += s.width()
		}
		add(0, starts[i])
		add(1, starts[i+1])
		add(2, starts[i+2])
		add(3, starts[i+3])
	}
	for i := len(starts) &^ 3; i < len(starts); i++ {
		le.PutUint16(dst[2*i:], uint16(starts[i].plus(peek(raw, at))))
		at += starts[i].width()
	}
	return at
}

// findAlone is findCells without a base, when each symbol has one answer.
func (t *portableGrid) findAlone(starts []start, syms []byte) {
	if t.alone[symOrigin] == 0 {
		var all [256]byte
		for sym := range all {
			all[sym] = byte(sym)
		}
		t.findCells(all[:], nil)
		t.alone = [256]start(t.starts[:])
	}
	for i, sym := range syms[:len(starts)] {
		starts[i] = t.alone[sym]
	}
}

// findCells leaves the start of each symbol's cell in t.starts.
func (t *portableGrid) findCells(syms, base []byte) {
	switch t.t {
	case BF16:
		findCells[bf16](t, syms, base)
	case F16:
		findCells[f16](t, syms, base)
	default:
		findCells[f32](t, syms, base)
	}
}

func findCells[F format](t *portableGrid, syms, bases []byte) {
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
		t.starts[i] = s.first(cell) | start(base&special)
	}
}
