package codec

// A gridLookup is a grid of a 16-bit type written out in full, for every value and
// every cell. It does the portableGrid's arithmetic by look-ups, of which few miss the
// cache: weights keep to a few octaves.
type gridLookup struct {
	placements [1 << 16]placement // by value
	starts     [1 << 16]start     // by cell + symOrigin
	cells      [1 << 16]uint16    // by value
	classes    [1 << 16]byte      // by value
	grid
}

// A placement has a value's cell + symOrigin in the low 16 bits, and from bit 32 its raw bits<<6 | width.
type placement uint64

const (
	placementGuard    placement = 1 << 17 // always set, to stop a borrow from the cell
	placementTooSmall placement = 1 << 31 // the value is too small to have a cell
)

// minLookupValues is the fewest values that pay for a lookup.
const minLookupValues = 1 << 16

// canCode reports whether a can code a block of n values on g.
func (a *gridLookup) canCode(g grid, n int) bool { return a != nil && a.grid == g && n%8 == 0 }

// prepareLookup gives the portableGrid a lookup of g, if it has a chunk of n values to code and that pays.
func (c *Coder) prepareLookup(g grid, n int) {
	if c.simd() != portable || g.t == F32 || n < minLookupValues {
		return
	}
	t := c.portableGrid.forGrid(g)
	if t.lookup == nil {
		t.lookup = new(gridLookup)
	}
	a := t.lookup
	if a.t != g.t || a.origin != g.origin || a.last != g.last {
		a.fillClasses(t)
	}
	if a.t != g.t || a.pivot != g.pivot || a.fine != g.fine {
		a.fillCells(t)
	}
	a.grid = g
}

func (a *gridLookup) fillClasses(t *portableGrid) {
	mant := t.t.mantissa()
	for x := 0; x < len(a.classes); x += 8 {
		le.PutUint64(a.classes[x:], uint64(t.octaves[x>>mant].class>>8)*0x0101010101010101)
	}
}

func (a *gridLookup) fillCells(t *portableGrid) {
	mant, floor := t.t.mantissa(), t.floor()
	for top, o := range t.octaves[:1<<(16-mant)] {
		first, rest := top<<mant, placement(o.width)<<32|placement(o.far&1)*placementTooSmall|placementGuard
		cells, placements := a.cells[first:][:1<<mant], a.placements[first:][:1<<mant]
		for i := range placements {
			x := uint32(first + i)
			cell := uint16(o.cell(x))
			cells[i], placements[i] = cell, placement((x-floor)&o.mask)<<38|rest|placement(cell+symOrigin)
		}
	}
	for size := range 16 {
		up, down := t.spans[127+size], t.spans[256+127+size]
		for u := uint32(1) << size >> 1; u < 1<<size; u++ {
			a.starts[uint16(u+symOrigin)], a.starts[uint16(^u+symOrigin)] = up.first(u), down.first(^u)
		}
	}
}

// symbol returns the symbol of x, which lies at s, and from bit 32 its field.
func (s placement) symbol(x, base uint64, baseCell uint16) placement {
	both := (s - placement(baseCell)) &^ (placementTooSmall - 1<<16)
	if uint32(both) >= symSame {
		both = symEscape
	}
	if x == base {
		both = symSame
	}
	return both
}

// symbolise is the portableGrid's function of that name, for a chunk that has a base.
// Like the loops below, it takes several values a round to save bounds checks.
func (a *gridLookup) symbolise(fields []uint32, syms, xs, bases []byte) {
	for i := 0; i < len(fields)-3; i += 4 {
		x, b, out := xs[2*i:2*i+8:2*i+8], bases[2*i:2*i+8:2*i+8], syms[2*i:2*i+8:2*i+8]
		one := func(k int) uint32 {
			x, base := uint64(le.Uint16(x[2*k:])), uint64(le.Uint16(b[2*k:]))
			both := a.placements[x].symbol(x, base, a.cells[base])
			le.PutUint16(out[2*k:], uint16(both)|uint16(a.classes[base])<<8)
			return uint32(both >> 32)
		}
		fields[i] = one(0)
		fields[i+1] = one(1)
		fields[i+2] = one(2)
		fields[i+3] = one(3)
	}
}

func (a *gridLookup) symboliseAlone(fields []uint32, syms, xs []byte) {
	for i := 0; i < len(fields)-3; i += 4 {
		x, out := xs[2*i:2*i+8:2*i+8], syms[2*i:2*i+8:2*i+8]
		one := func(k int) uint32 {
			x := uint64(le.Uint16(x[2*k:]))
			both := a.placements[x].symbol(x, 0, 0)
			le.PutUint16(out[2*k:], uint16(both))
			return uint32(both >> 32)
		}
		fields[i] = one(0)
		fields[i+1] = one(1)
		fields[i+2] = one(2)
		fields[i+3] = one(3)
	}
}

// classify is the grid's method of that name, eight values a round.
func (a *gridLookup) classify(dst, bases []byte) {
	for i := 0; i < len(dst)-7; i += 8 {
		out, b := dst[i:i+8:i+8], bases[2*i:2*i+16:2*i+16]
		one := func(k int) byte { return a.classes[le.Uint16(b[2*k:])] }
		out[0] = one(0)
		out[1] = one(1)
		out[2] = one(2)
		out[3] = one(3)
		out[4] = one(4)
		out[5] = one(5)
		out[6] = one(6)
		out[7] = one(7)
	}
}

// findCells is the portableGrid's method of that name, for a chunk that has a base.
func (a *gridLookup) findCells(starts []start, syms, bases []byte) {
	for i := 0; i < len(starts)-3; i += 4 {
		in, b := syms[i:i+4:i+4], bases[2*i:2*i+8:2*i+8]
		one := func(k int) start {
			base, sym := le.Uint16(b[2*k:]), uint16(in[k])
			s := a.starts[a.cells[base]+sym]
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
