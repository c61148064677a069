package main

// These mirror the constants of the same names in package codec.
const (
	symOrigin   = 126
	symSame     = 254
	symEscape   = 255
	nearOctaves = 8
	nearBits    = 3
)

// A grid has the parameters that place a value, in lanes as wide as the value.
type grid struct {
	format
	pivot, pivotAndDrop vec
}

func newGrid(f format) grid {
	return grid{f, spread(f.size, param("pivot")), spread(f.size, scalar("ADD %v, %v", param("pivot"), param("drop")))}
}

// place returns the cell of x, its exponent, and minus the number of bits that the cell leaves open.
func (g grid) place(x vec) (cell, exp, down vec) {
	magnitude, hidden := and.of(x, g.all(1<<(8*g.size-1)-1)), g.all(1<<g.mant)
	exp = shr(magnitude, g.mant)
	capped := least.of(exp, g.pivot)
	// A shift reads only the low byte of its count.
	down = mostSigned.of(sub.of(capped, g.pivotAndDrop), g.all(-64))
	scaled := subProduct.into(add.of(magnitude, hidden), capped, hidden)
	return xor.of(shiftBy.of(scaled, down), negative(x)), exp, down
}

// exponents returns the exponents of 16 values as bytes.
func (f format) exponents(x ...vec) vec {
	if f.size == 4 {
		x = []vec{odds.of(x[0].as(2), x[1]), odds.of(x[2].as(2), x[3])}
	}
	exp := underSign(x...)
	if extra := 8 - (8*f.size - 1 - f.mant); extra > 0 {
		return shr(exp, extra)
	}
	return exp
}

func classify(f format) {
	begin("classify"+f.name, "(dst, base *byte, n, origin, last int)")
	dst, base, origin, last := param("dst"), param("base"), spread(1, param("origin")), spread(1, param("last"))
	classes := func() vec { return least.of(subToZero.of(f.exponents(load(base, f.size, f.size)...), origin), last) }
	loop(32, func() { store(dst, classes(), classes()) })
	finish()
}

func split(f format, delta bool) {
	name := "splitAlone"
	if delta {
		name = "splitDelta"
	}
	begin(name+f.name, "(syms, raw *byte, pos int, x, base *byte, n, pivot, drop, floor, origin, last int) (end int)")
	g, floor := newGrid(f), spread(f.size, param("floor"))
	origin, last := spread(f.size, param("origin")), spread(f.size, param("last"))
	syms, xs, bases, out := param("syms"), param("x"), param("base"), newBitWriter()

	// one writes the raw bits of x, and returns its symbols with their classes.
	one := func(x, base vec) vec {
		sym, _, down := g.place(x)
		var from, exp vec
		if delta {
			from, exp, _ = g.place(base)
			sym = sub.of(sym, from)
		}
		sym = add.of(sym, g.all(symOrigin))
		same := equal.of(x, base)
		special := or.of(or.of(above.of(sym, g.all(symSame-1)), aboveSigned.of(g.all(-g.mant-nearOctaves), down)), same)
		// Adding same, which is -1, turns the escape into symSame.
		sym = add.of(takeIf.into(sym, g.all(symEscape), special), same)
		if delta {
			insertShl(sym, least.of(subToZero.of(exp, origin), last), 8)
		}

		width := andNot.of(takeIf.into(negate.of(down), g.all(g.mant+nearBits), aboveSigned.of(g.all(-g.mant), down)), special)
		out.put(andNot.of(sub.of(x, floor), shiftBy.of(g.all(-1), width)), width)
		return sym
	}
	loop(32/f.size, func() {
		x, base := load(xs, 2, f.size), []vec{g.all(0), g.all(0)}
		if delta {
			base = load(bases, 2, f.size)
		}
		if a, b := one(x[0], base[0]), one(x[1], base[1]); f.size == 2 {
			store(syms, a, b)
		} else {
			store(syms, narrow(a, b))
		}
	})
	finish(position(out.at, out.held))
}

// A bitWriter writes to the parameter raw, from bit pos on. acc has the first held bits of the byte that it is at.
type bitWriter struct{ at, held, acc gpr }

func newBitWriter() bitWriter {
	at, held := start()
	later := scalar("LSL %v, %v", held, scalar("MOVD $-1"))
	return bitWriter{at, held, scalar("BIC %v, %v", later, scalar("MOVBU (%v)", at))}
}

// put writes a field from each lane. It first joins neighbours until two fields of at most 52 bits are left.
func (w bitWriter) put(fields, widths vec) {
	for fields.size < 8 {
		size := 2 * fields.size
		fields = fields.as(size)
		fields = or.of(and.of(fields, all(size, 1<<(4*size)-1)), shiftBy.of(shr(fields, 4*size), widths))
		widths = sumPairs(widths)
	}
	for lane := range 2 {
		emit("ORR %v, %v", scalar("LSL %v, %v", w.held, fields.get(lane)), w.acc)
		emit("MOVD %v, (%v)", w.acc, w.at)
		end := scalar("ADD %v, %v", widths.get(lane), w.held)
		emit("ADD %v>>3, %v", end, w.at)
		emit("LSR %v, %v", scalar("AND $56, %v", end), w.acc)
		emit("AND $7, %v, %v", end, w.held)
	}
}

// start returns the byte and the bit that lie pos bits into the parameter raw.
func start() (at, bit gpr) {
	pos := param("pos")
	return scalar("ADD %v>>3, %v", pos, param("raw")), scalar("AND $7, %v", pos)
}

// position undoes start.
func position(at, bit gpr) gpr {
	return scalar("ADD %v<<3, %v", scalar("SUB %v, %v", param("raw"), at), bit)
}
