//go:build unix

package codec

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A fence is memory between two pages that nothing may touch. A kernel that
// strays from a buffer at either edge of it crashes the test.
type fence []byte

func newFence(t *testing.T, size int) fence {
	page := os.Getpagesize()
	size = (size/page + 1) * page
	all, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Munmap(all); err != nil {
			t.Error(err)
		}
	})
	if err := unix.Mprotect(all[page:page+size], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	return all[page : page+size]
}

// hold returns a copy of data against the upper or the lower guard.
func (f fence) hold(data []byte, upper bool) []byte {
	start := 0
	if upper {
		start = len(f) - len(data)
	}
	end := start + copy(f[start:], data)
	return f[start:end:end]
}

func TestDamagedPayloadsStayInBounds(t *testing.T) {
	p, s := newCoders(), seeded(11)
	dsts, payloads, bases := newFence(t, 1<<20), newFence(t, 1<<20), newFence(t, 1<<20)
	for _, v := range vectors(t) {
		for round := range min(300, 3<<20/max(v.size, 1)) {
			payload, base, size := bytes.Clone(v.payload), v.base, v.size
			switch at := s.intN(len(payload)); round / 2 % 6 {
			case 0:
				payload = payload[:at]
			case 1:
				payload[at] ^= 1 << s.intN(8)
			case 2:
				payload[at%16] = byte(s.Uint64())
			case 3:
				copy(payload[at:], s.noise(len(payload)))
			case 4:
				base = s.noise(len(base) - s.intN(2)*s.intN(len(base)+1))
			case 5:
				size = s.intN(size+80) &^ (s.intN(2) * 3)
			}
			upper := round%2 == 0
			p.decodeAll(t, dsts.hold(make([]byte, size), upper), payloads.hold(payload, upper), bases.hold(base, upper))
		}
	}
}

func TestEncoderStaysInBounds(t *testing.T) {
	p := newCoders()
	plains, bases := newFence(t, 1<<20), newFence(t, 1<<20)
	for _, n := range []int{4096, 4099} {
		for _, e := range examples(n) {
			for _, upper := range []bool{false, true} {
				p.roundTrip(t, Chunk{e.plain.Type, plains.hold(e.plain.Data, upper)}, Chunk{e.base.Type, bases.hold(e.base.Data, upper)})
			}
		}
	}
}

// The kernels also read and write scratch memory. Here it is as short as their callers allow, and they use all they can.
func TestKernelsAtTheirWidest(t *testing.T) {
	for _, c := range newCoders() {
		t.Run(c.simd().String(), func(t *testing.T) { checkWidest(t, c) })
	}
}

func checkWidest(t *testing.T, c *Coder) {
	const n = blockLen
	first, second, long := newFence(t, 8*n), newFence(t, 8*n), newFence(t, 1<<18)
	for _, upper := range []bool{false, true} {
		for _, typ := range floatTypes {
			// Every value lies in the cell next to zero, which has the most raw bits.
			g := grid{t: typ, pivot: 12, fine: 1}
			x, got := make([]byte, n*typ.Width()), make([]byte, n*typ.Width())
			for i := range n {
				typ.store(x, i, 5<<typ.mantissa()+uint32(i%100))
			}
			syms, raw := first.hold(make([]byte, 2*n), upper), second.hold(make([]byte, typ.rawBytes(n)), upper)
			end := c.split(g, syms, raw, 7, x, nil)
			c.join(g, got, first.hold(bytes.Repeat([]byte{symOrigin}, n), upper), raw, 7, nil)
			if end != 7+n*(typ.mantissa()+nearBits) || !bytes.Equal(got, x) {
				t.Errorf("%v: the widest fields end at bit %d, or do not come back", typ, end)
			}
		}

		// With one slot for each symbol and words of zero, states refill as often as they can.
		d := &c.decoder
		clear(d.table[:])
		for _, shape := range [][2]int{{vectorLanes, 1}, {vectorLanes, maxClasses}, {maxLanes, 1}, {maxLanes, maxClasses}} {
			d.lanes, d.tables, d.scale, d.at = shape[0], shape[1], maxScale, 0
			d.states = [maxLanes]uint32(slices.Repeat([]uint32{stateLow}, maxLanes))
			d.words = second.hold(make([]byte, 2*d.lanes+16), upper)
			if err := d.read(c.simd(), first.hold(make([]byte, d.lanes), upper)); err != nil || d.at != 2*d.lanes {
				t.Errorf("%d lanes, %d tables: a round of refills took %d bytes: %v", d.lanes, d.tables, d.at, err)
			}
		}

		// The encoder works in place. Uniform bytes give a word for every second symbol.
		for _, count := range []int{2 * n, 1 << 17} {
			want := seeded(13).noise(count)
			c.countBytes(want)
			head, words := c.encoder.encode(c.simd(), long.hold(c.bytes.syms, upper), &c.bytes.hist)
			got := make([]byte, count)
			if err := c.decodeEntropy(got, cursor{Rest: slices.Concat(head, words)}); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d symbols do not come back: %v", count, err)
			}
		}
	}
}

// With every value changed, the lists of places are as long as they can be.
func TestListsAtTheirLongest(t *testing.T) {
	const n = blockLen
	want := make([]uint32, n)
	for i := range want {
		want[i] = uint32(i)
	}
	room, full := newFence(t, 4*(n+4)), bytes.Repeat([]byte{0xff}, 4*n)
	for v := portable + 1; v <= bestKernels; v++ {
		for _, upper := range []bool{false, true} {
			list := func() []uint32 {
				return unsafe.Slice((*uint32)(unsafe.Pointer(&room.hold(make([]byte, 4*(n+4)), upper)[0])), n+4)
			}
			for _, size := range []int{2, 4} {
				out := list()
				if _, found := v.differences(size, out, full[:size*n], make([]byte, size*n), 0); !slices.Equal(out[:found], want) {
					t.Errorf("%v: %d differences among values of %d bytes", v, found, size)
				}
			}
			out := list()
			if found, _ := v.locate(out, make([]bandSet, n/64), full, new([rankedBands]int), full, 0); !slices.Equal(out[:found], want) {
				t.Errorf("%v: %d changes located", v, found)
			}
		}
	}
}
