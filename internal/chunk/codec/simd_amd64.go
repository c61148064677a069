//go:build !noasm

package codec

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	avx2 = portable + 1 + iota
	avx512
)

var bestKernels = func() simd {
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasBMI1 || !x.HasBMI2 || !x.HasPOPCNT || !x.HasF16C:
		return portable
	case !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512CD || !x.HasAVX512DQ || !x.HasAVX512VL || !x.HasAVX512VBMI || !x.HasAVX512VBMI2:
		return avx2
	}
	return avx512
}()

// A workspace holds what split and join note down for each vector of a block.
type workspace [2*4*blockLen + cacheLine]byte

const cacheLine = 64

// notes returns room, starting on a cache line, for the notes on size bytes of values.
func (w *workspace) notes(size int) *byte {
	return first(w[-uintptr(unsafe.Pointer(w))%cacheLine:], 2*size)
}

// width returns the bytes in a vector.
func (v simd) width() int { return 16 << v }

// encodeSymbols codes the first n symbols of buf, a multiple of lanes, as symbolEncoder.put does.
func (v simd) encodeSymbols(e *symbolEncoder, buf []byte, n, at, lanes, scale int) int {
	if n == 0 {
		return at
	}
	_ = buf[2*n : at]
	if v == avx512 {
		kernel := [...]func(_ *byte, _, _ int, _ *[maxLanes]uint32, _ *uint32, _ int) int{wideEncodeSymbols32, wideEncodeSymbols64}[lanes/maxLanes]
		return kernel(&buf[0], n, at, &e.states, &e.table[0], scale)
	}
	return encodeSymbolsAVX2(&buf[0], n, at, &e.states, lanes, &e.table[0], scale)
}

func (v simd) decodeSymbols(d *symbolDecoder, syms, words []byte) (done, used int) {
	n := v.whole(len(syms), d.lanes)
	switch {
	case n == 0 || d.lanes < vectorLanes:
		return 0, 0
	case v == avx512:
		kernel := [...][2]func(_ *byte, _ int, _ *[maxLanes]uint32, _ *byte, _ *uint32, _ int) int{
			{wideDecodeSymbols32, wideDecodeSymbols64}, {wideDecodeClassed32, wideDecodeClassed64},
		}[min(d.tables-1, 1)][d.lanes/maxLanes]
		return n, kernel(&syms[0], n, &d.states, first(words, 2*n), &d.table[0], d.scale)
	case d.tables == 1:
		return n, decodeSymbolsAVX2(&syms[0], n, &d.states, d.lanes, first(words, 2*n+16), &d.table[0], d.scale)
	}
	return n, decodeClassedAVX2(&syms[0], n, &d.states, d.lanes, first(words, 2*n+16), &d.table[0], d.scale)
}

func (v simd) split(g grid, work *workspace, syms, raw []byte, pos int, x, base []byte) (done, end int) {
	n := v.whole(len(x), v.width()) / g.t.Width()
	if n == 0 {
		return 0, pos
	}
	kernel := [...]func(_, _, _ *byte, _ int, _, _ *byte, _, _, _, _, _, _ int) int{
		splitAloneBF16, splitAloneF16, splitAloneF32, splitDeltaBF16, splitDeltaF16, splitDeltaF32,
		wideSplitAloneBF16, wideSplitAloneF16, wideSplitAloneF32, wideSplitDeltaBF16, wideSplitDeltaF16, wideSplitDeltaF32,
	}[v.variant(g.t, base)]
	return n, kernel(work.notes(n*g.t.Width()), first(syms, 2*n), first(raw, pos/8+g.t.rawBytes(n)), pos, &x[0], first(base, n*g.t.Width()),
		n, g.pivot, g.drop(), int(g.floor()), g.origin, g.last)
}

func (v simd) join(g grid, work *workspace, dst, syms, raw []byte, pos int, base []byte) (done, end int) {
	n := v.whole(len(syms), v.width()/g.t.Width())
	if n == 0 {
		return 0, pos
	}
	kernel := [...]func(_, _, _, _ *byte, _ int, _ *byte, _, _, _, _ int) int{
		joinAloneBF16, joinAloneF16, joinAloneF32, joinDeltaBF16, joinDeltaF16, joinDeltaF32,
		wideJoinAloneBF16, wideJoinAloneF16, wideJoinAloneF32, wideJoinDeltaBF16, wideJoinDeltaF16, wideJoinDeltaF32,
	}[v.variant(g.t, base)]
	return n, kernel(work.notes(n*g.t.Width()), first(dst, n*g.t.Width()), &syms[0], first(raw, pos/8+g.t.rawBytes(n)), pos, first(base, n*g.t.Width()),
		n, g.pivot, g.drop(), int(g.floor()))
}

// variant returns a kernel's place in a list by instruction set, then by whether there is a base, then by type.
func (v simd) variant(t Type, base []byte) int {
	return 6*int(v-avx2) + 3*min(len(base), 1) + int(t-BF16)
}

func (v simd) classify(g grid, dst, base []byte) (done int) {
	n := v.whole(len(dst), v.width())
	if n == 0 {
		return 0
	}
	// Calls by name keep the buffers, which may be on the stack, from escaping.
	to, from := &dst[0], first(base, n*g.t.Width())
	switch wide := v == avx512; {
	case wide && g.t == BF16:
		wideClassifyBF16(to, from, n, g.origin, g.last)
	case wide && g.t == F16:
		wideClassifyF16(to, from, n, g.origin, g.last)
	case wide:
		wideClassifyF32(to, from, n, g.origin, g.last)
	case g.t == BF16:
		classifyBF16(to, from, n, g.origin, g.last)
	case g.t == F16:
		classifyF16(to, from, n, g.origin, g.last)
	default:
		classifyF32(to, from, n, g.origin, g.last)
	}
	return n
}

func (v simd) bandMasks(b bands, sets []bandSet, base []byte) (done int) {
	n := v.whole(len(base)/b.t.Width(), 64)
	if n == 0 {
		return 0
	}
	kernel := [...][3]func(_ *bandSet, _ *byte, _, _ int){
		avx2:   {bandMasksBF16, bandMasksF16, bandMasksF32},
		avx512: {wideBandMasksBF16, wideBandMasksF16, wideBandMasksF32},
	}[v][b.t-BF16]
	kernel(first(sets, n/64), &base[0], n, b.origin)
	return n
}

// locate does all that locatePortable does, or nothing.
func (v simd) locate(out []uint32, sets []bandSet, marks []byte, next *[rankedBands]int, top []byte, start int) (found int, ok bool) {
	n := v.whole(64*len(sets), 64)
	if n == 0 {
		return 0, false
	}
	reach := (max(next[0], next[1], next[2], next[3])+n)/8 + 9
	if v == avx512 {
		return wideLocate(first(out, n), &sets[0], first(marks, reach), next, first(top, n/8), start, n), true
	}
	return locateBMI2(first(out, n+4), &sets[0], first(marks, reach), next, first(top, n/8), start, n), true
}

func (v simd) differences(size int, out []uint32, x, base []byte, start int) (done, found int) {
	n := v.whole(len(x)/size, 64)
	if n == 0 {
		return 0, 0
	}
	kernel := [...][2]func(_ *uint32, _, _ *byte, _, _ int) int{
		avx2:   {differences16, differences32},
		avx512: {wideDifferences16, wideDifferences32},
	}[v][size/4]
	return n, kernel(first(out, n+4), &x[0], first(base, size*n), start, n)
}
