package blocks

import "encoding/binary"

var le = binary.LittleEndian

// fields are the parts of one block, unpacked. They hold every bit of it.
type fields struct {
	scale, min uint16
	factors    [2 * maxGroups]byte // as stored: the scale's for each group, and then the min's
	codes      [maxBlock]byte
}

// A run says that n bytes of a block, from at, hold some bits of n numbers, from first.
type run struct {
	at, first, n     int
	bits             uint8
	byteShift, shift uint8 // where those bits are in a byte, and in a number
}

// plane returns the runs that hold bits bits of each of count numbers, from their bit shift up.
// The first width numbers take the low bits of width bytes, the next take the bits above,
// and so on until those bytes are full.
func plane(at, count, width int, bits, shift uint8) []run {
	var runs []run
	perByte := 8 / int(bits)
	for i := range count / width {
		runs = append(runs, run{at + i/perByte*width, i * width, width, bits, uint8(i%perByte) * bits, shift})
	}
	return runs
}

const eachByte = 0x0101010101010101

// moveBits ors some bits of n bytes of src into those of dst.
func moveBits(dst, src []byte, dstAt, srcAt, n int, mask uint64, from, to uint8) {
	from, to = from&7, to&7
	if n%16 != 0 {
		for i := range n {
			dst[dstAt+i] |= src[srcAt+i] >> from & byte(mask) << to
		}
		return
	}
	for ; n > 0; n, dstAt, srcAt = n-16, dstAt+16, srcAt+16 {
		d, s := dst[dstAt:dstAt+16:dstAt+16], src[srcAt:srcAt+16:srcAt+16]
		le.PutUint64(d, le.Uint64(d)|le.Uint64(s)>>from&mask<<to)
		le.PutUint64(d[8:], le.Uint64(d[8:])|le.Uint64(s[8:])>>from&mask<<to)
	}
}

func (r *run) mask() uint64 { return (1<<(r.bits&15) - 1) * eachByte }

func unpackRuns(numbers, block []byte, runs []run) {
	for i := range runs {
		r := &runs[i]
		moveBits(numbers, block, r.first, r.at, r.n, r.mask(), r.byteShift, r.shift)
	}
}

func packRuns(block, numbers []byte, runs []run) {
	for i := range runs {
		r := &runs[i]
		moveBits(block, numbers, r.at, r.first, r.n, r.mask(), r.shift, r.byteShift)
	}
}

func (f *format) unpack(b *fields, block []byte) {
	if f.exponent {
		b.scale = uint16(block[f.scaleAt])
	} else {
		b.scale = le.Uint16(block[f.scaleAt:])
	}
	if f.minAt != 0 {
		b.min = le.Uint16(block[f.minAt:])
	}
	clear(b.factors[:])
	clear(b.codes[:f.Elements])
	unpackRuns(b.factors[:], block, f.factors)
	unpackRuns(b.codes[:f.Elements], block, f.codes)
	if f.fifthAt != 0 {
		for i, bitmap := range block[f.fifthAt:][:4] {
			// Byte j keeps bit j of the bitmap, and the sum carries that to its top.
			tops := (uint64(bitmap)*eachByte&0x8040201008040201 + 0x7f*eachByte) & (0x80 * eachByte)
			codes := b.codes[8*i:]
			le.PutUint64(codes, le.Uint64(codes)|tops>>3)
		}
	}
}

// pack fills block, which must be zero.
func (f *format) pack(block []byte, b *fields) {
	if f.exponent {
		block[f.scaleAt] = byte(b.scale)
	} else {
		le.PutUint16(block[f.scaleAt:], b.scale)
	}
	if f.minAt != 0 {
		le.PutUint16(block[f.minAt:], b.min)
	}
	packRuns(block, b.factors[:], f.factors)
	packRuns(block, b.codes[:], f.codes)
	if f.fifthAt != 0 {
		bitmap := block[f.fifthAt:][:4]
		for i := range bitmap {
			// The product gathers the lowest bit of each byte in its top byte.
			bitmap[i] = byte(le.Uint64(b.codes[8*i:]) >> 4 & eachByte * 0x0102040810204080 >> 56)
		}
	}
}

// A grid places a group's levels.
type grid struct{ step, offset float32 }

// factor returns the whole number that b.factors[i] stands for.
func (f *format) factor(b *fields, i int) int { return int(int8(b.factors[i])) - f.factorBias }

// gridOf returns the grid that a block stores for group g.
func (f *format) gridOf(b *fields, g int) grid {
	if f.exponent {
		return grid{step: powerOfTwo(byte(b.scale))}
	}
	stored := grid{step: fromHalf(b.scale)}
	if f.minAt != 0 {
		stored.offset = fromHalf(b.min)
	}
	if f.topFactor != 0 {
		stored.step = float32(stored.step * float32(f.factor(b, g)))
		stored.offset = float32(stored.offset * float32(-f.factor(b, f.groups()+g)))
	}
	return stored
}

// dequantise fills dst, which is a whole number of blocks long, with the values that data stands for.
func (f *format) dequantise(dst []float32, data []byte) {
	var b fields
	for ; len(dst) > 0; data = data[f.Bytes:] {
		f.unpack(&b, data)
		for g := range f.groups() {
			stored := f.gridOf(&b, g)
			for i, code := range b.codes[g*f.group:][:f.group] {
				dst[i] = float32(stored.step*f.level[code]) + stored.offset
			}
			dst = dst[f.group:]
		}
	}
}
