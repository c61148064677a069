//go:build !noasm

package codec

// Go needs Advanced SIMD on arm64, so every processor that gets here has it.
const (
	neon        = portable + 1
	bestKernels = neon
)

// A workspace holds what the first stage of join leaves for the second, and the table of the last grid.
type workspace struct {
	widths [blockLen]byte
	spans  spanTable
	grid   grid
}

// A spanTable has the width of the raw bits, and the top two bytes of the offset,
// for cells that have from 31 bits down to 0.
type spanTable struct{ width, low, high [32]byte }

func (w *workspace) spansOf(g grid) *spanTable {
	if w.grid != g {
		w.grid = g
		for i := range w.spans.width {
			width, offset := g.span(31 - i)
			offset >>= 8*g.t.Width() - 16
			w.spans.width[i], w.spans.low[i], w.spans.high[i] = byte(width), byte(offset), byte(offset>>8)
		}
	}
	return &w.spans
}

// encodeSymbols codes the first n symbols of buf, a multiple of lanes, as symbolEncoder.put does.
func (v simd) encodeSymbols(e *symbolEncoder, buf []byte, n, at, lanes, scale int) int {
	if n == 0 {
		return at
	}
	_ = buf[2*n : at]
	return encodeSymbolsNEON(&buf[0], n, at, &e.states, lanes, &e.table[0], scale)
}

func (v simd) decodeSymbols(d *symbolDecoder, syms, words []byte) (done, used int) {
	n := v.whole(len(syms), d.lanes)
	switch {
	case n == 0 || d.lanes < vectorLanes:
		return 0, 0
	case d.tables == 1:
		return n, decodeSymbolsNEON(&syms[0], n, &d.states, d.lanes, first(words, 2*n), &d.table[0], d.scale)
	}
	return n, decodeClassedNEON(&syms[0], n, &d.states, d.lanes, first(words, 2*n), &d.table[0], d.scale)
}

func (v simd) split(g grid, _ *workspace, syms, raw []byte, pos int, x, base []byte) (done, end int) {
	n := v.whole(len(x), 32) / g.t.Width()
	if n == 0 {
		return 0, pos
	}
	kernel := [...][3]func(_, _ *byte, _ int, _, _ *byte, _, _, _, _, _, _ int) int{
		{splitAloneBF16, splitAloneF16, splitAloneF32}, {splitDeltaBF16, splitDeltaF16, splitDeltaF32},
	}[min(len(base), 1)][g.t-BF16]
	return n, kernel(first(syms, 2*n), first(raw, pos/8+g.t.rawBytes(n)), pos, &x[0], first(base, n*g.t.Width()),
		n, g.pivot, g.drop(), int(g.floor()), g.origin, g.last)
}

func (v simd) join(g grid, work *workspace, dst, syms, raw []byte, pos int, base []byte) (done, end int) {
	n, size := v.whole(len(syms), 16), g.t.Width()
	if n == 0 {
		return 0, pos
	}
	to, widths, spans := first(dst, n*size), first(work.widths[:], n), work.spansOf(g)
	if base == nil {
		[...]func(_, _, _ *byte, _ int, _ *spanTable){cellsAlone16, cellsAlone32}[size/4](to, widths, &syms[0], n, spans)
	} else {
		cells := [...]func(_, _, _, _ *byte, _ int, _ *spanTable, _, _ int){cellsDeltaBF16, cellsDeltaF16, cellsDeltaF32}[g.t-BF16]
		cells(to, widths, &syms[0], first(base, n*size), n, spans, g.pivot, g.drop())
	}
	fields := [...]func(_, _, _ *byte, _, _ int) int{fields16, fields32}[size/4]
	return n, fields(to, widths, first(raw, pos/8+g.t.rawBytes(n)), pos, n)
}

func (v simd) classify(g grid, dst, base []byte) (done int) {
	n := v.whole(len(dst), 32)
	if n == 0 {
		return 0
	}
	// Calls by name keep the buffers, which may be on the stack, from escaping.
	to, from := &dst[0], first(base, n*g.t.Width())
	switch g.t {
	case BF16:
		classifyBF16(to, from, n, g.origin, g.last)
	case F16:
		classifyF16(to, from, n, g.origin, g.last)
	default:
		classifyF32(to, from, n, g.origin, g.last)
	}
	return n
}

// bandBits gives the bands of an exponent, less the one under origin, as bits 0 and 4 of two bytes.
// An origin of 0 has no exponent under it, and takes the second table.
var bandBits = [2][2][16]byte{
	{{1, 16, 16}, {3: 1, 1, 16, 16}},
	{{16, 16}, {2: 1, 1, 16, 16}},
}

func (v simd) bandMasks(b bands, sets []bandSet, base []byte) (done int) {
	n := v.whole(len(base)/b.t.Width(), 64)
	if n == 0 {
		return 0
	}
	lowest, bits := b.origin-1, &bandBits[0]
	if b.origin == 0 {
		lowest, bits = 0, &bandBits[1]
	}
	kernel := [...]func(_ *bandSet, _ *byte, _, _ int, _ *[2][16]byte){bandMasksBF16, bandMasksF16, bandMasksF32}[b.t-BF16]
	kernel(first(sets, n/64), &base[0], n, lowest, bits)
	return n
}

// locate does all that locatePortable does, or nothing.
func (v simd) locate(out []uint32, sets []bandSet, marks []byte, next *[rankedBands]int, top []byte, start int) (found int, ok bool) {
	n := v.whole(64*len(sets), 64)
	if n == 0 {
		return 0, false
	}
	reach := (max(next[0], next[1], next[2], next[3])+n)/8 + 8
	return locateNEON(first(out, n), &sets[0], first(marks, reach), next, first(top, n/8), start, n), true
}

func (v simd) differences(size int, out []uint32, x, base []byte, start int) (done, found int) {
	n := v.whole(len(x)/size, 64)
	if n == 0 {
		return 0, 0
	}
	kernel := [...]func(_ *uint32, _, _ *byte, _, _ int) int{differences16, differences32}[size/4]
	return n, kernel(first(out, n), &x[0], first(base, size*n), start, n)
}
