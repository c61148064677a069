package codec

// An atlas is a grid of a 16-bit type written out in full, for every value and
// every cell. It does the twin's arithmetic by look-ups, of which few miss the
// cache: weights keep to a few octaves.
type atlas struct {
	grid
	classes [1 << 9]uint16 // by a value's top bits, as the high byte of a symbol
	spots   [1 << 16]spot  // by value
	starts  [1 << 16]start // by cell + symOrigin
}

// A spot has a value's cell in the low 16 bits, and from bit 32 its raw bits<<6 | width.
type spot uint64

const (
	spotGuard spot = 1 << 17 // always set, to stop a borrow from the cell
	spotFar   spot = 1 << 31 // the value is too small to have a cell
)

// minAtlas is the fewest values that pay for an atlas.
const minAtlas = 1 << 16

// serves reports whether a can code a block of n values on g.
func (a *atlas) serves(g grid, n int) bool { return a != nil && a.grid == g && n%4 == 0 }

// chart gives the twin an atlas of g, if it has a chunk of n values to code and that pays.
func (c *Coder) chart(g grid, n int) {
	if c.simd() != portable || g.t == F32 || n < minAtlas {
		return
	}
	t := c.twin.on(g)
	if t.atlas == nil {
		t.atlas = new(atlas)
	}
	a := t.atlas
	if a.t != g.t || a.pivot != g.pivot || a.fine != g.fine {
		a.draw(t)
	}
	a.grid = g
	for top := range a.classes {
		a.classes[top] = t.octaves[top<<7>>g.t.mantissa()].class
	}
}

func (a *atlas) draw(t *gridTwin) {
	mant, floor := t.t.mantissa(), t.floor()
	for top, o := range t.octaves[:1<<(16-mant)] {
		first, rest := top<<mant, spot(o.width)<<32|spot(o.far&1)*spotFar|spotGuard
		spots := a.spots[first : first+1<<mant]
		for i := range spots {
			x := uint32(first + i)
			spots[i] = spot((x-floor)&o.mask)<<38 | rest | spot(uint16(o.cell(x)))
		}
	}
	for size := range 16 {
		up, down := t.spans[127+size], t.spans[256+127+size]
		for u := uint32(1) << size >> 1; u < 1<<size; u++ {
			a.starts[uint16(u+symOrigin)], a.starts[uint16(^u+symOrigin)] = up.first(u), down.first(^u)
		}
	}
}

// symbol returns the symbol of x, which lies at s while base lies at from, and from bit 32 its field.
func (s spot) symbol(x, base uint32, from spot) spot {
	both := (s - from&0xffff + symOrigin) &^ (spotFar - 1<<16)
	if uint32(both) >= symSame {
		both = symEscape
	}
	if x == base {
		both = symSame
	}
	return both
}

// symbolise is the twin's function of that name, for a chunk that has a base.
// Like the loops below, it takes four values a round to save bounds checks.
func (a *atlas) symbolise(fields []uint32, syms, xs, bases []byte) {
	for i := 0; i < len(fields)-3; i += 4 {
		x, b, out := xs[2*i:2*i+8:2*i+8], bases[2*i:2*i+8:2*i+8], syms[2*i:2*i+8:2*i+8]
		one := func(k int) uint32 {
			x, base := uint32(le.Uint16(x[2*k:])), uint32(le.Uint16(b[2*k:]))
			both := a.spots[x].symbol(x, base, a.spots[base])
			le.PutUint16(out[2*k:], uint16(both)|a.classes[base>>7])
			return uint32(both >> 32)
		}
		fields[i] = one(0)
		fields[i+1] = one(1)
		fields[i+2] = one(2)
		fields[i+3] = one(3)
	}
}

func (a *atlas) symboliseAlone(fields []uint32, syms, xs []byte) {
	for i := 0; i < len(fields)-3; i += 4 {
		x, out := xs[2*i:2*i+8:2*i+8], syms[2*i:2*i+8:2*i+8]
		one := func(k int) uint32 {
			x := uint32(le.Uint16(x[2*k:]))
			both := a.spots[x].symbol(x, 0, 0)
			le.PutUint16(out[2*k:], uint16(both))
			return uint32(both >> 32)
		}
		fields[i] = one(0)
		fields[i+1] = one(1)
		fields[i+2] = one(2)
		fields[i+3] = one(3)
	}
}

// findCells is the twin's method of that name, for a chunk that has a base.
func (a *atlas) findCells(starts []start, syms, bases []byte) {
	for i := 0; i < len(starts)-3; i += 4 {
		in, b := syms[i:i+4:i+4], bases[2*i:2*i+8:2*i+8]
		one := func(k int) start {
			base, sym := le.Uint16(b[2*k:]), uint16(in[k])
			s := a.starts[uint16(a.spots[base])+sym]
			if sym >= symSame {
				s = start(base)
			}
			return s
		}
		starts[i] = one(0)
		starts[i+1] = one(1)
		starts[i+2] = one(2)
		starts[i+3] = one(3)
	}
}
