package codec

import (
	"bytes"
	"math/bits"
)

// widen returns the F32 bits of x, a value of the float type t. An F16 NaN
// comes out quiet, as it does from the processor's own instruction.
func (t Type) widen(x uint32) uint32 {
	switch t {
	case BF16:
		return x << 16
	case F16:
		return widenF16(x)
	}
	return x
}

func widenF16(x uint32) uint32 {
	sign, mag := x&0x8000<<16, x&0x7fff
	switch {
	case mag > 0x7c00:
		return sign | 0x7fc00000 | mag<<13
	case mag == 0x7c00:
		return sign | 0x7f800000
	case mag >= 0x400:
		return sign | (mag<<13 + 112<<23)
	case mag == 0:
		return sign
	}
	up := uint32(11 - bits.Len32(mag))
	return sign | (mag<<up<<13 + (112-up)<<23)
}

// round returns the value of the float type t that is nearest to the F32 x,
// with ties to even. A NaN loses its low bits; in F16 it also turns quiet.
func (t Type) round(x uint32) uint32 {
	switch {
	case t == F32:
		return x
	case t == F16:
		return roundF16(x)
	case x&0x7fffffff > 0x7f800000:
		return x >> 16
	}
	return shiftToEven(x, 16)
}

func roundF16(x uint32) uint32 {
	sign, mag := x>>16&0x8000, x&0x7fffffff
	switch exp := mag >> 23; {
	case mag > 0x7f800000:
		return sign | 0x7e00 | mag>>13&0x3ff
	case exp > 112:
		return sign | min(shiftToEven(mag-112<<23, 13), 0x7c00)
	case exp > 101:
		return sign | shiftToEven(mag&(1<<23-1)|1<<23, 126-exp)
	}
	return sign
}

func shiftToEven(x, n uint32) uint32 { return (x + 1<<(n-1) - 1 + x>>n&1) >> n }

// convert fills dst with the first values of src. If their types are equal,
// they need not be floats, and may be the same slice.
func convert(v simd, dst, src Chunk) {
	n := len(dst.Data) / dst.Type.Width()
	if dst.Type == src.Type {
		if n > 0 && &dst.Data[0] != &src.Data[0] {
			copy(dst.Data, src.Data)
		}
		return
	}
	for i := v.convert(dst, src, n); i < n; i++ {
		dst.Type.store(dst.Data, i, dst.Type.round(src.Type.widen(src.Type.load(src.Data, i))))
	}
}

// baseAs returns the start of base as size bytes of type t.
func (c *Coder) baseAs(t Type, base Chunk, size int) []byte {
	if base.Type == t {
		return base.Data[:size]
	}
	c.base = resize(c.base, size)
	convert(c.simd(), Chunk{t, c.base}, base)
	return c.base
}

// convertsTo reports whether src, rounded to the 16-bit type via and then converted
// to want's type, gives want. It stops at the first block that differs.
func convertsTo(v simd, src Chunk, via Type, want Chunk) bool {
	const step = 256
	var narrow [2 * step]byte
	var wide [4 * step]byte
	n, size := len(want.Data)/want.Type.Width(), want.Type.Width()
	for i := 0; i < n; i += step {
		k := min(step, n-i)
		mid, got := Chunk{via, narrow[:2*k]}, Chunk{want.Type, wide[:size*k]}
		convert(v, mid, Chunk{src.Type, src.Data[i*src.Type.Width():]})
		convert(v, got, mid)
		if !bytes.Equal(got.Data, want.Data[size*i:size*(i+k)]) {
			return false
		}
	}
	return true
}

// narrowed returns plain in the narrowest type that holds its values exactly,
// and the widening that undoes this.
func (c *Coder) narrowed(plain Chunk) (Chunk, widening) {
	for w := widenBF16ToF32; w <= widenBF16ToF16; w++ {
		from := widenings[w].from
		if widenings[w].to == plain.Type && convertsTo(c.simd(), plain, from, plain) {
			c.narrow = resize(c.narrow, len(plain.Data)/plain.Type.Width()*from.Width())
			convert(c.simd(), Chunk{from, c.narrow}, plain)
			return Chunk{from, c.narrow}, w
		}
	}
	return plain, asCoded
}

// roundedToF16 reports whether plain is its base rounded to F16, and perhaps
// widened again. Narrowing would miss this: BF16 values rounded to F16 still fit
// BF16, but there the smallest of them differ from the base.
func (c *Coder) roundedToF16(plain, base Chunk) (widening, bool) {
	w := asCoded
	switch {
	case plain.Type != F16 && plain.Type != F32, base.Type == F16,
		len(plain.Data) == 0, period(plain.Data) > 0,
		len(base.Data)/base.Type.Width() < len(plain.Data)/plain.Type.Width():
		return w, false
	case plain.Type == F32:
		w = widenF16ToF32
	}
	return w, convertsTo(c.simd(), base, F16, plain)
}
