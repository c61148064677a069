package codec

import (
	"bytes"
	"math"
	"testing"
)

// specCell follows docs/codec.md word for word. It returns x's cell and raw bits, or false for an escape.
func specCell(g grid, x uint32) (cell int, raw uint32, width int, ok bool) {
	mant, signBit := g.t.mantissa(), 8*g.t.Width()-1
	exp, frac := int(x&(1<<signBit-1)>>mant), int(x&(1<<mant-1))
	width, ok = mant-g.fine+max(g.pivot-exp, 0), true
	cell = ((1+max(exp-g.pivot, 0))<<mant + frac) >> width
	raw = uint32(frac & (1<<width - 1))
	if width > mant {
		octave := exp - (g.pivot - g.fine - 8)
		raw, width, ok = uint32(octave<<mant|frac), mant+3, octave >= 0
	}
	if x>>signBit == 1 {
		cell = -cell - 1
	}
	return cell, raw, width, ok
}

func specSplit(g grid, xs, bases []byte) (syms, raw []byte) {
	var out bitWriter
	for i := range len(xs) / g.t.Width() {
		var base uint32
		var from, class int
		if bases != nil {
			base = g.t.load(bases, i)
			from, _, _, _ = specCell(g, base)
			class = min(max(g.t.exponent(base)-g.origin, 0), g.last)
		}
		x := g.t.load(xs, i)
		to, bits, width, ok := specCell(g, x)
		sym := uint32(to-from+126) & (1<<(8*g.t.Width()) - 1)
		switch {
		case x == base:
			sym = 254
		case !ok || sym > 253:
			sym = 255
		default:
			out.put(bits, uint(width))
		}
		syms = append(syms, byte(sym), byte(class))
	}
	return syms, out.finish()
}

func TestGridFollowsTheFormatForEveryPattern(t *testing.T) {
	p, s := newCoders(), seeded(9)
	for _, typ := range floatTypes {
		all, mant := patterns(typ), typ.mantissa()
		n := len(all.Data) / typ.Width()
		// Bases lie at every distance from their values, and sometimes across zero.
		near := bytes.Clone(all.Data)
		for i := range n {
			flip := uint32(s.intN(8)/7) << (8*typ.Width() - 1)
			typ.store(near, i, typ.load(near, i)^flip+uint32(int64(s.Uint64())>>(63-s.intN(mant+4))))
		}
		for _, knobs := range [][2]int{{1, mant}, {1, 0}, {9, 2}, {20, mant}, {31, 5}, {118, 3}, {130, mant}, {255, mant}, {255, 1}} {
			g := grid{t: typ, pivot: knobs[0], fine: knobs[1], origin: knobs[0] - 1, last: maxClasses - 1}
			checkGrid(t, p, g, all.Data, near)
			g.origin, g.last = 0, 0
			checkGrid(t, p, g, all.Data, nil)
		}
	}
}

func checkGrid(t *testing.T, p coders, g grid, x, base []byte) {
	t.Helper()
	size := g.t.Width()
	n := len(x) / size
	wantSyms, wantRaw := specSplit(g, x, base)
	withLookup := &Coder{stepsDown: bestKernels}
	withLookup.prepareLookup(g, minLookupValues)
	for _, c := range append(coders{withLookup}, p...) {
		syms, raw := make([]byte, 2*n), make([]byte, g.t.rawBytes(n))
		end := c.split(g, syms, raw, 0, x, base)
		if !bytes.Equal(syms, wantSyms) || !bytes.Equal(raw[:(end+7)/8], wantRaw) {
			t.Fatalf("%+v, base %v, %v: split departs from the format", g, base != nil, c.simd())
		}
		got, pos := make([]byte, len(x)), 0
		for first := 0; first < n; first += blockLen {
			block := make([]byte, min(blockLen, n-first))
			from, to := first*size, (first+len(block))*size
			if base != nil {
				c.classify(g, block, base[from:to])
			}
			for i, class := range block {
				block[i] = syms[2*(first+i)]
				if class != syms[2*(first+i)+1] {
					t.Fatalf("%+v, %v: value %d has class %d", g, c.simd(), first+i, class)
				}
			}
			pos = c.join(g, got[from:to], block, raw, pos, part(base, from, to))
		}
		for i := range n {
			if syms[2*i] != symEscape && g.t.load(got, i) != g.t.load(x, i) {
				t.Fatalf("%+v, base %v, %v: %#x comes back as %#x", g, base != nil, c.simd(), g.t.load(x, i), g.t.load(got, i))
			}
		}
	}
}

func TestConvert(t *testing.T) {
	for _, from := range floatTypes {
		for _, to := range floatTypes {
			src := patterns(from)
			want := as(to, src)
			got := Chunk{to, make([]byte, len(want.Data))}
			convert(bestKernels, got, src)
			if !bytes.Equal(got.Data, want.Data) {
				t.Errorf("%v to %v: kernel and twin differ", from, to)
			}
		}
	}
	// Against the definition: each finite F16 has its value, and each midpoint goes to the even side.
	for x := range uint32(0x7c00) {
		value := func(x uint32) float32 {
			return float32(math.Ldexp(float64(x&0x3ff|min(x>>10, 1)<<10), int(max(x>>10, 1))-25))
		}
		middle := math.Float32bits((value(x) + value(x+1)) / 2)
		if F16.widen(x) != math.Float32bits(value(x)) || F16.round(middle) != (x+1)&^1 || F16.round(middle-1) != x || F16.round(middle+1) != x+1 {
			t.Fatalf("F16 %#x converts wrongly", x)
		}
	}
}

// Tables with a few slots, or with one symbol that owns nearly all, strain the rounding of shares and of the kernel's division.
func TestSymbolsOfEverySkew(t *testing.T) {
	p, s := newCoders(), seeded(10)
	for _, n := range []int{1, 31, 256, 1025, 4096, 4127, 1<<17 + 63} {
		for _, rare := range []int{1, 2, 50, n, 1 << 30} {
			want, sections := make([]byte, n), make([][]byte, len(p))
			for i := range want {
				if s.intN(rare) == 0 {
					want[i] = byte(i)
				}
			}
			for k, c := range p {
				c.countBytes(want)
				head, words := c.encoder.encode(c.simd(), c.bytes.syms, &c.bytes.hist)
				sections[k] = append(bytes.Clone(head), words...)
				got := make([]byte, n)
				if err := c.decodeEntropy(got, cursor{Rest: sections[0]}); err != nil || !bytes.Equal(got, want) || !bytes.Equal(sections[k], sections[0]) {
					t.Fatalf("%d symbols, one in %d rare, %v: %v", n, rare, c.simd(), err)
				}
			}
		}
	}
}
