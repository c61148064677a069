//go:build unix

package codec

import (
	"bytes"
	"slices"
	"testing"
)

// These tests give each kernel what no encoder would choose: any grid, scale or origin, and noise
// for input. Its buffers lie against a fence, and are as short as its callers allow.

// eachKernelSet runs check on the portable twin and on each set of kernels, at both edges of the fences.
func eachKernelSet(t *testing.T, check func(s source, twin, c *Coder, hold func([]byte) []byte)) {
	p := newCoders()
	var fences [4]fence
	for i := range fences {
		fences[i] = newFence(t, 8*blockLen)
	}
	for _, c := range p[:len(p)-1] {
		for edge, upper := range []bool{false, true} {
			held := 0
			check(seeded(uint64(14+edge)), p[len(p)-1], c, func(data []byte) []byte {
				if held++; data == nil {
					return nil
				}
				return fences[held%len(fences)].hold(data, upper)
			})
		}
	}
}

func (s source) grid() grid {
	typ := floatTypes[s.intN(len(floatTypes))]
	return grid{t: typ, pivot: 1 + s.intN(255), fine: s.intN(typ.mantissa() + 1), origin: s.intN(256), last: s.intN(maxClasses)}
}

// baseOrNone returns noise for a base of size bytes, or half the time nil.
func (s source) baseOrNone(size int) []byte {
	if s.intN(2) == 0 {
		return nil
	}
	return s.noise(size)
}

func TestJoinAgreesWithItsTwin(t *testing.T) {
	eachKernelSet(t, func(s source, twin, c *Coder, hold func([]byte) []byte) {
		for range 1500 {
			g, n, pos := s.grid(), 1+s.intN(200), s.intN(8)
			syms, raw, base := s.noise(n), s.noise(g.t.rawBytes(n)), s.baseOrNone(n*g.t.Width())
			want := make([]byte, n*g.t.Width())
			got := hold(s.noise(len(want)))
			if c.join(g, got, hold(syms), hold(raw), pos, hold(base)) != twin.join(g, want, syms, raw, pos, base) || !bytes.Equal(got, want) {
				t.Fatalf("%v: %d values on %+v, base %v", c.simd(), n, g, base != nil)
			}
		}
	})
}

func TestSplitAgreesWithItsTwin(t *testing.T) {
	eachKernelSet(t, func(s source, twin, c *Coder, hold func([]byte) []byte) {
		for range 1500 {
			g, n, pos := s.grid(), 1+s.intN(200), s.intN(8)
			x, base := s.noise(n*g.t.Width()), s.baseOrNone(n*g.t.Width())
			for i := range len(base) / g.t.Width() {
				g.t.store(x, i, g.t.load(base, i)+uint32(int64(s.Uint64())>>(63-s.intN(8*g.t.Width()))))
			}
			wantSyms, wantRaw := make([]byte, 2*n), s.noise(g.t.rawBytes(n))
			syms, raw := hold(wantSyms), hold(wantRaw)
			end := twin.split(g, wantSyms, wantRaw, pos, x, base)
			// The bits before pos stay. If no field follows them, those after it are undefined.
			used := (end + 7) / 8 * min(end-pos, 1)
			if c.split(g, syms, raw, pos, hold(x), hold(base)) != end || !bytes.Equal(syms, wantSyms) || !bytes.Equal(raw[:used], wantRaw[:used]) {
				t.Fatalf("%v: %d values on %+v, base %v", c.simd(), n, g, base != nil)
			}
		}
	})
}

func TestSymbolsAgreeWithTheirTwinAtEveryScale(t *testing.T) {
	eachKernelSet(t, func(s source, twin, c *Coder, hold func([]byte) []byte) {
		// A shape is a section's first byte. These have the lanes that the kernels take.
		for shape := 2 << 6; shape < 256; shape++ {
			tables, lanes := shape>>3&7+1, laneCounts[shape>>6].lanes
			head := bitWriter{buf: []byte{byte(shape)}}
			for range tables {
				var w weights
				for range 1 + s.intN(1<<minScale) {
					w[s.intN(len(w))] = uint32(1 + s.intN(maxWeight>>s.intN(12)))
				}
				w.write(&head)
			}
			section := head.finish()
			for range lanes {
				section = le.AppendUint32(section, uint32(stateLow+s.intN(stateLow<<s.intN(16))))
			}
			section = append(section, 0)

			want := make([]byte, 1+s.intN(blockLen))
			for i := range want {
				want[i] = byte(s.intN(tables))
			}
			got, words := hold(want), hold(s.noise(2*len(want)+16))
			for coder, syms := range map[*Coder][]byte{twin: want, c: got} {
				if err := coder.decoder.open(&cursor{Rest: section}); err != nil {
					t.Fatal(err)
				}
				coder.decoder.words = words
				if err := coder.decoder.read(coder.simd(), syms); err != nil {
					t.Fatal(err)
				}
			}
			if a, b := &c.decoder, &twin.decoder; !bytes.Equal(got, want) || a.at != b.at || !slices.Equal(a.states[:lanes], b.states[:lanes]) {
				t.Fatalf("%v: %d symbols of shape %#x", c.simd(), len(want), shape)
			}
		}
	})
}

func TestBandsAgreeWithTheirTwinAtEveryOrigin(t *testing.T) {
	eachKernelSet(t, func(s source, _, c *Coder, hold func([]byte) []byte) {
		for _, typ := range floatTypes {
			for origin := range maxOrigin + 1 {
				b, n := bands{typ, origin}, 1+s.intN(400)
				base := s.noise(n * typ.Width())
				for i := range n / 2 {
					typ.store(base, i, typ.load(base, i)>>(8*typ.Width()-typ.mantissa()-4)+uint32(origin-4)<<typ.mantissa())
				}
				var got, want [blockLen / 64]bandSet
				if !slices.Equal(b.members(c.simd(), &got, hold(base)), b.members(portable, &want, base)) {
					t.Fatalf("%v: %d values in %+v", c.simd(), n, b)
				}
			}
		}
	})
}

// rareBits returns a word in which one bit in 2^rarity is set.
func (s source) rareBits(rarity int) uint64 {
	set := ^uint64(0)
	for range rarity {
		set &= s.Uint64()
	}
	return set
}

func TestLocateAgreesWithItsTwinAtEveryDensity(t *testing.T) {
	eachKernelSet(t, func(s source, _, c *Coder, hold func([]byte) []byte) {
		words := func(n, rarity int) (b []byte) {
			for range n {
				b = le.AppendUint64(b, s.rareBits(rarity))
			}
			return b
		}
		for range 1000 {
			sets := make([]bandSet, 1+s.intN(blockLen/64))
			var next [rankedBands]int
			for band := range next {
				next[band] = s.intN(200)
				for w, rarity := 0, s.intN(7); w < len(sets); w++ {
					sets[w][band] = s.rareBits(rarity)
				}
			}
			n, wantNext := 64*len(sets), next
			marks, top := words(len(sets)+5, s.intN(10))[:(slices.Max(next[:])+n)/8+9], words(len(sets), 3+s.intN(6))
			got, want := make([]uint32, n+4), make([]uint32, n)
			found, _ := c.simd().locate(got, sets, hold(marks), &next, hold(top), 4096)
			if !slices.Equal(got[:found], want[:locatePortable(want, sets, marks, &wantNext, top, 4096)]) || next != wantNext {
				t.Fatalf("%v: sets %x, marks %x", c.simd(), sets, marks)
			}
		}
	})
}
