package blocks

import "encoding/binary"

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

// moveBits ors some bits of each byte of src into dst, which is as long.
func moveBits(dst, src []byte, bits, from, to uint8) {
	mask := uint64(1)<<(bits&15) - 1
	from, to = from&7, to&7
	for ; len(src) >= 8 && len(dst) >= 8; dst, src = dst[8:], src[8:] {
		moved := binary.LittleEndian.Uint64(src) >> from & (mask * eachByte) << to
		binary.LittleEndian.PutUint64(dst, binary.LittleEndian.Uint64(dst)|moved)
	}
	for i, b := range src {
		dst[i] |= b >> from & byte(mask) << to
	}
}

func unpackRuns(numbers, block []byte, runs []run) {
	clear(numbers)
	for i := range runs {
		r := &runs[i]
		moveBits(numbers[r.first:r.first+r.n], block[r.at:r.at+r.n], r.bits, r.byteShift, r.shift)
	}
}

func packRuns(block, numbers []byte, runs []run) {
	for i := range runs {
		r := &runs[i]
		moveBits(block[r.at:r.at+r.n], numbers[r.first:r.first+r.n], r.bits, r.shift, r.byteShift)
	}
}

func (f *format) unpack(b *fields, block []byte) {
	if f.exponent {
		b.scale = uint16(block[f.scaleAt])
	} else {
		b.scale = binary.LittleEndian.Uint16(block[f.scaleAt:])
	}
	if f.minAt != 0 {
		b.min = binary.LittleEndian.Uint16(block[f.minAt:])
	}
	unpackRuns(b.factors[:], block, f.factors)
	unpackRuns(b.codes[:f.Elements], block, f.codes)
	if f.fifthAt != 0 {
		for i, bitmap := range block[f.fifthAt:][:4] {
			// Byte j keeps bit j of the bitmap, and the sum carries that to its top.
			tops := (uint64(bitmap)*eachByte&0x8040201008040201 + 0x7f*eachByte) & (0x80 * eachByte)
			codes := b.codes[8*i:]
			binary.LittleEndian.PutUint64(codes, binary.LittleEndian.Uint64(codes)|tops>>3)
		}
	}
}

// pack fills block, which must be zero.
func (f *format) pack(block []byte, b *fields) {
	if f.exponent {
		block[f.scaleAt] = byte(b.scale)
	} else {
		binary.LittleEndian.PutUint16(block[f.scaleAt:], b.scale)
	}
	if f.minAt != 0 {
		binary.LittleEndian.PutUint16(block[f.minAt:], b.min)
	}
	packRuns(block, b.factors[:], f.factors)
	packRuns(block, b.codes[:], f.codes)
	if f.fifthAt != 0 {
		bitmap := block[f.fifthAt:][:4]
		for i := range bitmap {
			// The product gathers the lowest bit of each byte in its top byte.
			bitmap[i] = byte(binary.LittleEndian.Uint64(b.codes[8*i:]) >> 4 & eachByte * 0x0102040810204080 >> 56)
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
