package codec

import "math"

// A grid puts every float in a cell of one integer scale. From the exponent
// pivot up, each octave has 2^fine cells. Below it the cells keep their size,
// so the scale is linear through zero. A value is coded as its cell, less its
// base's cell, and the raw bits that place it inside.
type grid struct {
	t     Type
	pivot int // 1 to 255
	fine  int // 0 to the bits in t's mantissa

	// A base's class is its exponent less origin, held between 0 and last.
	origin, last int
}

// Symbols below symSame are a difference of cells plus symOrigin.
const (
	symOrigin = 126
	symSame   = firstSpecial     // the value is its base, or +0 if it has none
	symEscape = firstSpecial + 1 // the value is in the list of escapes

	// The cells next to zero hold the eight octaves below the next ones, and
	// give the octave in three raw bits. Smaller values escape.
	nearOctaves = 8
	nearBits    = 3
)

// mantissa returns the number of bits in the mantissa of a float type.
func (t Type) mantissa() int {
	switch t {
	case BF16:
		return 7
	case F16:
		return 10
	}
	return 23
}

// exponent returns the exponent field of x, a value of the float type t.
func (t Type) exponent(x uint32) int {
	return int(x << (33 - 8*t.Width()) >> (33 - 8*t.Width() + t.mantissa()))
}

// drop is how many bits of a mantissa travel raw above the pivot.
func (g grid) drop() int { return g.t.mantissa() - g.fine }

// floor is the smallest magnitude that has a cell. It may wrap below zero.
func (g grid) floor() uint32 { return uint32(g.pivot-g.fine-nearOctaves) << g.t.mantissa() }

// rawBytes bounds the raw bits of n values, with room for the widest load or store at their end.
func (t Type) rawBytes(n int) int { return n*(t.mantissa()+nearBits)/8 + 40 }

// The portable kernels are generic over the bytes of a value, so that the
// compiler makes a copy for each type with its sizes as constants. BF16 and F16
// differ in length here only to tell them apart.
type (
	bf16   [7]byte
	f16    [10]byte
	f32    [23]byte
	format interface{ bf16 | f16 | f32 }
)

func mantOf[F format]() uint32 {
	var f F
	return uint32(len(f))
}

func sizeOf[F format]() int { return 2 + int(mantOf[F]()/16)*2 }

func loadAt[F format](b []byte, i int) uint32 {
	if sizeOf[F]() == 4 {
		return le.Uint32(b[4*i : 4*i+4])
	}
	return uint32(le.Uint16(b[2*i : 2*i+2]))
}

// under returns all ones if a < b, and otherwise zero. Both are under 2^31.
func under(a, b uint32) uint32 { return uint32(int32(a-b) >> 31) }

// place returns the cell of x, and how many bits of x the cell leaves open.
func place(x, mant, signBit, pivot, drop uint32) (cell, shift uint32) {
	mag := x & (1<<signBit - 1)
	capped := min(mag>>mant, pivot)
	shift = pivot - capped + drop
	return (mag-(capped-1)<<mant)>>(min(shift, 31)&31) ^ -(x >> signBit), shift
}

// split writes the symbol and class of each value of x to syms, and its raw bits
// to raw from bit pos on. It returns where they end. base may be nil.
func (g grid) split(v simd, syms, raw []byte, pos int, x, base []byte) int {
	done, pos := v.split(g, syms, raw, pos, x, base)
	syms, x = syms[2*done:], x[done*g.t.Width():]
	if base != nil {
		base = base[done*g.t.Width():]
	}
	switch g.t {
	case BF16:
		return splitPortable[bf16](g, syms, raw, pos, x, base)
	case F16:
		return splitPortable[f16](g, syms, raw, pos, x, base)
	}
	return splitPortable[f32](g, syms, raw, pos, x, base)
}

func splitPortable[F format](g grid, syms, raw []byte, pos int, xs, bases []byte) int {
	mant, signBit := mantOf[F](), uint32(8*sizeOf[F]()-1)
	pivot, drop, floor := uint32(g.pivot), uint32(g.drop()), g.floor()
	acc := uint64(raw[pos>>3]) & (1<<(pos&7) - 1)
	for i := range len(xs) / sizeOf[F]() {
		var base, from, class uint32
		if bases != nil {
			base = loadAt[F](bases, i)
			from, _ = place(base, mant, signBit, pivot, drop)
			class = uint32(min(max(int(base&(1<<signBit-1)>>mant)-g.origin, 0), g.last))
		}
		x := loadAt[F](xs, i)
		to, shift := place(x, mant, signBit, pivot, drop)
		sym := min(to-from+symOrigin, symSame)
		same := uint32((uint64(x^base) - 1) >> 32)
		special := under(symSame-1, sym) | under(mant+nearOctaves, shift) | same
		le.PutUint16(syms[2*i:2*i+2], uint16(class<<8|((sym|special&symEscape)+same)))

		width := min(shift|under(mant, shift), mant+nearBits) &^ special
		acc |= uint64((x-floor)&(1<<(width&31)-1)) << (pos & 7)
		le.PutUint64(raw[pos>>3:pos>>3+8], acc)
		acc >>= (uint32(pos&7) + width) & 56
		pos += int(width)
	}
	return pos
}

// join undoes split for all but the escapes, given the symbols without their classes.
func (g grid) join(v simd, dst, syms, raw []byte, pos int, base []byte) int {
	done, pos := v.join(g, dst, syms, raw, pos, base)
	syms, dst = syms[done:], dst[done*g.t.Width():]
	if base != nil {
		base = base[done*g.t.Width():]
	}
	switch g.t {
	case BF16:
		return joinPortable[bf16](g, dst, syms, raw, pos, base)
	case F16:
		return joinPortable[f16](g, dst, syms, raw, pos, base)
	}
	return joinPortable[f32](g, dst, syms, raw, pos, base)
}

func joinPortable[F format](g grid, dst, syms, raw []byte, pos int, bases []byte) int {
	// Converting a linear cell to a float32, which is exact, normalises it.
	const nearZero = (127 - nearOctaves) << 23
	mant, signBit := mantOf[F](), uint32(8*sizeOf[F]()-1)
	pivot, drop := uint32(g.pivot), uint32(g.drop())
	linear, bias := uint32(1)<<g.fine, g.floor()-nearZero>>(23-mant)
	for i, sym := range syms {
		var base, from uint32
		if bases != nil {
			base = loadAt[F](bases, i)
			from, _ = place(base, mant, signBit, pivot, drop)
		}
		cell, special := from+uint32(sym)-symOrigin, under(symSame-1, uint32(sym))
		sign := uint32(int32(cell) >> 31)
		low := min(cell^sign, linear)
		norm := max(math.Float32bits(float32(int32(low))), nearZero)
		width := min(127+mant-norm>>23, mant+nearBits) &^ special

		inside := uint32(le.Uint64(raw[pos>>3:pos>>3+8])>>(pos&7)) & (1<<(width&31) - 1)
		pos += int(width)
		x := (norm>>(23-mant) + bias + ((cell^sign)-low)<<(drop&31) + inside) | sign&(1<<signBit)
		if x ^= (x ^ base) & special; sizeOf[F]() == 4 {
			le.PutUint32(dst[4*i:4*i+4], x)
		} else {
			le.PutUint16(dst[2*i:2*i+2], uint16(x))
		}
	}
	return pos
}

// classify writes the class of each of base's first values to dst.
func (g grid) classify(v simd, dst, base []byte) {
	done := v.classify(g, dst, base)
	dst, base = dst[done:], base[done*g.t.Width():]
	switch g.t {
	case BF16:
		classifyPortable[bf16](g, dst, base)
	case F16:
		classifyPortable[f16](g, dst, base)
	default:
		classifyPortable[f32](g, dst, base)
	}
}

func classifyPortable[F format](g grid, dst, base []byte) {
	for i := range dst {
		exp := loadAt[F](base, i) & (1<<(8*sizeOf[F]()-1) - 1) >> mantOf[F]()
		dst[i] = byte(min(max(int(exp)-g.origin, 0), g.last))
	}
}
