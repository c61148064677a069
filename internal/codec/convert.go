package codec

import "math/bits"

// widen returns the F32 bits of x, a value of the float type t.
func (t Type) widen(x uint32) uint32 {
	switch t {
	case BF16:
		return x << 16
	case F16:
		sign, mag := x&0x8000<<16, x&0x7fff
		switch {
		case mag >= 0x7c00:
			return sign | 0x7f800000 | mag<<13
		case mag >= 0x400:
			return sign | (mag<<13 + 112<<23)
		case mag == 0:
			return sign
		}
		up := uint32(11 - bits.Len32(mag))
		return sign | (mag<<up<<13 + (112-up)<<23)
	}
	return x
}
