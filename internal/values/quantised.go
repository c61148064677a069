package values

import "mstore/internal/chunk/ggml"

// quantised returns the format of one of GGUF's block types, or the zero Format.
// Its values are worked out in float32, as llama.cpp does; the explicit
// conversions keep a compiler from fusing a product into a sum.
func quantised(dtype string) Format {
	t := ggml.ByName(dtype)
	values, bytes := t.Elements, t.Bytes
	blocks := func(block func(dst []float64, b []byte)) Format {
		return Format{values: values, bytes: bytes, decode: func(dst []float64, src []byte) {
			for ; len(dst) > 0; dst, src = dst[values:], src[bytes:] {
				block(dst[:values], src[:bytes])
			}
		}}
	}
	switch dtype {
	case "Q8_0":
		return blocks(q8)
	case "Q4_0":
		return blocks(func(dst []float64, b []byte) { nibbles(dst, b[2:], 0, 8, half(b), 0) })
	case "Q4_1":
		return blocks(func(dst []float64, b []byte) { nibbles(dst, b[4:], 0, 0, half(b), half(b[2:])) })
	case "Q5_0":
		return blocks(func(dst []float64, b []byte) { nibbles(dst, b[6:], le.Uint32(b[2:]), 16, half(b), 0) })
	case "Q5_1":
		return blocks(func(dst []float64, b []byte) { nibbles(dst, b[8:], le.Uint32(b[4:]), 0, half(b), half(b[2:])) })
	case "Q2_K":
		return blocks(q2K)
	case "Q3_K":
		return blocks(q3K)
	case "Q4_K":
		return blocks(func(dst []float64, b []byte) { q45K(dst, b, b[16:], new([32]byte)) })
	case "Q5_K":
		return blocks(func(dst []float64, b []byte) { q45K(dst, b, b[48:], (*[32]byte)(b[16:])) })
	case "Q6_K":
		return blocks(q6K)
	}
	return Format{}
}

func half(b []byte) float32 { return float32(f16Table()[le.Uint16(b)]) }

func affine(scale float32, q int, offset float32) float64 {
	return float64(float32(scale*float32(q)) + offset)
}

// q8 reads a scale, and 32 signed bytes.
func q8(dst []float64, b []byte) {
	scale := half(b)
	for i := range dst {
		dst[i] = affine(scale, int(int8(b[2+i])), 0)
	}
}

// nibbles reads 32 values: the low halves of 16 bytes, then the high halves, each with a fifth bit.
func nibbles(dst []float64, low []byte, fifth uint32, zero int, scale, offset float32) {
	for i := range dst {
		q := int(low[i%16]>>(i/16*4)&15) | int(fifth>>i&1)<<4
		dst[i] = affine(scale, q-zero, offset)
	}
}

// twoBits returns value i of 256 that take two bits each, in runs of 32 bytes.
func twoBits(b []byte, i int) int { return int(b[i/128*32+i%32] >> (i % 128 / 32 * 2) & 3) }

// q2K reads a 4-bit scale and minimum for each 16 values, 64 bytes of two-bit values, and the scales of those two.
func q2K(dst []float64, b []byte) {
	scale, least := half(b[80:]), half(b[82:])
	for i := range dst {
		dst[i] = affine(scale*float32(b[i/16]&15), twoBits(b[16:], i), -float32(least*float32(b[i/16]>>4)))
	}
}

// q3K reads 32 bytes of third bits, 64 of two-bit values, a 6-bit scale for each 16 values, and the scale of those.
func q3K(dst []float64, b []byte) {
	scale := half(b[108:])
	for group := range 16 {
		own := int(b[96+group%8]>>(group/8*4)&15|b[104+group%4]>>(group/4*2)&3<<4) - 32
		for i := 16 * group; i < 16*group+16; i++ {
			dst[i] = affine(scale*float32(own), twoBits(b[32:], i)+int(b[i%32]>>(i/32)&1)<<2-4, 0)
		}
	}
}

// q45K reads two scales, and then a 6-bit scale and minimum for each 32 values. low has four bits of each value.
func q45K(dst []float64, b, low []byte, fifth *[32]byte) {
	scale, least, packed := half(b), half(b[2:]), b[4:16]
	for group := range 8 {
		own, ownLeast := packed[group]&63, packed[group+4]&63
		if group >= 4 {
			own, ownLeast = packed[group+4]&15|packed[group-4]>>6<<4, packed[group+4]>>4|packed[group]>>6<<4
		}
		for i := range 32 {
			q := low[group/2*32+i]>>(group%2*4)&15 | fifth[i]>>group&1<<4
			dst[32*group+i] = affine(scale*float32(own), int(q), -float32(least*float32(ownLeast)))
		}
	}
}

// q6K reads 128 bytes of low nibbles, 64 of two high bits each, an 8-bit scale for each 16 values, and the scale of those.
func q6K(dst []float64, b []byte) {
	scale := half(b[208:])
	for i := range dst {
		q := int(b[i/128*64+i%64]>>(i%128/64*4)&15) | twoBits(b[128:], i)<<4
		dst[i] = affine(scale*float32(int8(b[192+i/16])), q-32, 0)
	}
}
