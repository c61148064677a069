package codec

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
	switch t {
	case BF16:
		return int(x >> 7 & 0xff)
	case F16:
		return int(x >> 10 & 0x1f)
	}
	return int(x >> 23 & 0xff)
}

// isZero reports whether x, a value of the float type t, is +0 or -0.
func (t Type) isZero(x uint32) bool { return x == 0 || x == 1<<(8*t.Width()-1) }

// drop is how many bits of a mantissa travel raw above the pivot.
func (g grid) drop() int { return g.t.mantissa() - g.fine }

// floor is the smallest magnitude that has a cell. It may wrap below zero.
func (g grid) floor() uint32 { return uint32(g.pivot-g.fine-nearOctaves) << g.t.mantissa() }

// span describes the cells u that have size bits: each has width raw bits, and its first value is u<<width + offset.
func (g grid) span(size int) (width int, offset uint32) {
	mant := g.t.mantissa()
	if size == 0 {
		return mant + nearBits, g.floor()
	}
	width = max(mant+1-size, g.drop())
	return width, uint32(g.pivot-1+g.drop()-width) << mant
}

// rawBytes bounds the raw bits of n values, with room for the widest load or store at their end.
func (t Type) rawBytes(n int) int { return n*(t.mantissa()+nearBits)/8 + 40 }

// split writes the symbol and class of each value of x to syms, and its raw bits
// to raw from bit pos on. It returns where they end. base may be nil.
func (c *Coder) split(g grid, syms, raw []byte, pos int, x, base []byte) int {
	size := g.t.Width()
	for from := 0; from < len(x); from += blockLen * size {
		to, done := min(from+blockLen*size, len(x)), 0
		done, pos = c.simd().split(g, &c.work, syms[from/size*2:], raw, pos, x[from:to], part(base, from, to))
		if rest := from + done*size; rest < to {
			pos = c.portableGrid.forGrid(g).split(syms[rest/size*2:], raw, pos, x[rest:to], part(base, rest, to))
		}
	}
	return pos
}

// join undoes split for a block, given the symbols without their classes. An escape comes out as its base.
func (c *Coder) join(g grid, dst, syms, raw []byte, pos int, base []byte) int {
	done, pos := c.simd().join(g, &c.work, dst, syms, raw, pos, base)
	if from := done * g.t.Width(); from < len(dst) {
		pos = c.portableGrid.forGrid(g).join(dst[from:], syms[done:], raw, pos, part(base, from, len(dst)))
	}
	return pos
}

// classify is g.classify, by the lookup if there is one.
func (c *Coder) classify(g grid, dst, base []byte) {
	if c.portableGrid.lookup.canCode(g, len(dst)) {
		c.portableGrid.lookup.classify(dst, base)
	} else {
		g.classify(c.simd(), dst, base)
	}
}

// classify writes the class of each of base's first values to dst.
func (g grid) classify(v simd, dst, base []byte) {
	done := v.classify(g, dst, base)
	dst, base = dst[done:], base[done*g.t.Width():]
	if g.t != F32 && len(dst) >= 256 {
		// The byte above the mantissa is the exponent, and for F16 three bits more.
		var classes [256]byte
		mant := g.t.mantissa() & 63
		for b := range classes {
			classes[b] = g.class(b & (0x7fff >> mant))
		}
		whole := len(dst) &^ 7
		for i := 0; i < whole; i += 8 {
			out, in := dst[i:i+8:i+8], base[2*i:2*i+16:2*i+16]
			a, b := le.Uint64(in)>>mant, le.Uint64(in[8:])>>mant
			out[0], out[1], out[2], out[3] = classes[byte(a)], classes[byte(a>>16)], classes[byte(a>>32)], classes[byte(a>>48)]
			out[4], out[5], out[6], out[7] = classes[byte(b)], classes[byte(b>>16)], classes[byte(b>>32)], classes[byte(b>>48)]
		}
		dst, base = dst[whole:], base[2*whole:]
	}
	for i := range dst {
		dst[i] = g.class(g.t.exponent(g.t.load(base, i)))
	}
}

func (g grid) class(exp int) byte { return byte(min(max(exp-g.origin, 0), g.last)) }

// part returns base[from:to], or nil if there is no base.
func part(base []byte, from, to int) []byte {
	if base == nil {
		return nil
	}
	return base[from:to]
}
