package lowrank

import (
	"math"
	"math/bits"

	"mstore/internal/chunk/codec"
)

// The product of the factors is formed in strips of rows, one panel of columns at a time.
const (
	stripRows = 4
	panelCols = 8
)

// A unit is the worth of 1 in a fixed-point number: unit n stands for 2^(n-unitBias).
// It is also the exponent field of the F32 values whose significand fills 30 bits in that unit.
const (
	unitBias = 156
	minUnit  = 30 // no sum is subnormal
	maxUnit  = 220
	maxShift = 32
	maxDrop  = 23
)

// predict returns the F32 prediction of h.count elements, from c.u and c.basis.
// It is valid until the next call.
func (c *Coder) predict(h header, base []byte) []byte {
	b, size := &c.basis, h.baseType.Width()
	width, rows := roundUp(b.cols, panelCols), len(c.u)/b.rank
	c.strip, c.prediction = resize(c.strip, stripRows*width), resize(c.prediction, 4*h.count)
	a := adder{unit: b.unit + h.shift, drop: h.drop, cut: h.cut}

	var u [stripRows * maxRank]int32
	for row, done := 0, 0; done < h.count; row++ {
		if row%stripRows == 0 {
			for k := range b.rank {
				copy(u[k*stripRows:][:stripRows], c.u[k*rows+row:(k+1)*rows])
			}
			c.simd().multiply(c.strip, u[:], b.v, width, b.rank, h.shift)
		}
		from := max(h.column-row*b.cols, 0)
		n := min(b.cols-from, h.count-done)
		delta := c.strip[row%stripRows*width+from:][:n]
		a.merge(c.simd(), c.prediction[4*done:], codec.Chunk{Type: h.baseType, Data: base[size*done:]}, delta)
		done += n
	}
	return c.prediction
}

// multiplyPortable fills stripRows rows of dst with the products of u and v,
// summed in 64 bits and shifted down. Everything wraps. u holds stripRows values
// for each component; v holds, for each panel, panelCols values for each component.
func multiplyPortable(dst, u, v []int32, width, rank, shift int) {
	for col := range width {
		column := v[col/panelCols*panelCols*rank+col%panelCols:]
		var s0, s1, s2, s3 int64
		for k := range rank {
			x, f := int64(column[k*panelCols]), (*[stripRows]int32)(u[k*stripRows:])
			s0, s1, s2, s3 = s0+x*int64(f[0]), s1+x*int64(f[1]), s2+x*int64(f[2]), s3+x*int64(f[3])
		}
		for row, sum := range [stripRows]int64{s0, s1, s2, s3} {
			dst[row*width+col] = int32(sum >> shift)
		}
	}
}

// An adder adds fixed-point deltas to floats.
type adder struct {
	unit int
	drop int // how many of a delta's 24 significant bits are rounded away first
	cut  int // how many low bits of the sum are cleared
}

// merge writes base plus delta to dst, as F32.
func (a adder) merge(s simd, dst []byte, base codec.Chunk, delta []int32) {
	for i := s.merge(a, dst, base, delta); i < len(delta); i++ {
		le.PutUint32(dst[4*i:], a.add(math.Float32bits(base.Type.Float32At(base.Data, i)), delta[i])>>a.cut<<a.cut)
	}
}

// add returns the bits of about base + delta. Both are cut to the coarser of
// their units, which leaves six bits below the base's last place. Any input has
// one defined result; one that overflows is merely a poor prediction.
func (a adder) add(base uint32, delta int32) uint32 {
	delta = floatToInt((intToFloat(delta) + 1<<a.drop>>1) >> a.drop << a.drop)
	if delta == 0 {
		return base
	}
	exp := int(base >> 23 & 0xff)
	common := max(exp, a.unit)
	sum := withSign((base<<9>>3|1<<29)>>(common-exp), base) + delta>>(common-a.unit)
	if sum == 0 {
		return 0
	}
	return intToFloat(sum) + uint32(common-unitBias)<<23
}

// withSign negates x if the top bit of sign is set.
func withSign(x, sign uint32) int32 {
	all := int32(sign) >> 31
	return int32(x) ^ all - all
}

// intToFloat returns the bits of the F32 nearest to x, with ties to even.
func intToFloat(x int32) uint32 {
	if x == 0 {
		return 0
	}
	mag := uint32(withSign(uint32(x), uint32(x)))
	zeros := bits.LeadingZeros32(mag)
	top := uint64(mag << zeros)
	return uint32(x)&(1<<31) | (uint32(157-zeros)<<23 + uint32((top+0x7f+top>>8&1)>>8))
}

// floatToInt undoes intToFloat. 2^31 wraps.
func floatToInt(f uint32) int32 { return withSign((f<<8|1<<31)>>(158-f>>23&0xff), f) }
