package main

import "fmt"

// Join has two stages, as its twin does. A cells kernel writes the first value of each cell, and the
// width of its raw bits. A fields kernel then adds those. Both take 16 values at a time, and do what
// they can on planes: vectors that have one byte of each value.

// spans is the spanTable of package codec, or the end of it.
type spans struct{ width, low, high row }

// loadSpans loads the entries for cells of size bytes.
func loadSpans(size int) spans {
	table := param("spans")
	column := func(k int) row {
		offset := 32*k + 32 - 8*size
		if size > 1 {
			return loadRow(scalar("ADD $%d, %v", offset, table), size/2)
		}
		half := newRow(1, 1)
		emit("FMOVD %d(%v), %v", offset, table, half[0].whole())
		return half
	}
	return spans{column(0), column(1), column(2)}
}

// find returns the width of each cell's raw bits, and the top two bytes of what its span adds to a value.
// leading has the cells' signBits. The width is zero for a special symbol.
func (s spans) find(leading, signs, special vec) (width, low, high vec) {
	index := or.of(leading, special)
	return lookup(s.width, index), lookup(s.low, index), xor.of(lookup(s.high, index), and.of(signs, all(1, 0x80)))
}

// nextSteps reads 16 symbols. It returns the signed distances that they stand for, and a mask of the special ones.
func nextSteps(syms gpr) (steps, special vec) {
	sym := load(syms, 1, 1)[0]
	return sub.of(sym, all(1, symOrigin)), above.of(sym, all(1, symSame-1))
}

// cellsAlone needs no lanes wider than a byte, since a cell without a base is just its step.
func cellsAlone(size int) {
	begin(fmt.Sprint("cellsAlone", 8*size), "(dst, widths, syms *byte, n int, spans *spanTable)")
	dst, widths, syms, spans := param("dst"), param("widths"), param("syms"), loadSpans(1)
	loop(16, func() {
		steps, special := nextSteps(syms)
		cell := andNot.of(steps, special)
		width, low, high := spans.find(signBits.of(cell), cell, special)
		store(widths, width)

		u, planes := xor.of(cell, negative(cell)), newRow(size, 1)
		for k, plane := range planes {
			if k > 0 {
				width = sub.of(width, all(1, 8))
			}
			shiftBy.into(plane, u, width)
		}
		second, top := planes[size-2], planes[size-1]
		add.into(second, second, low)
		sub.into(top, add.of(top, high), above.of(low, second))
		emit("VST%d.P %v, %d(%v)", size, planes, 16*size, dst)
	})
	finish()
}

func cellsDelta(f format) {
	begin("cellsDelta"+f.name, "(dst, widths, syms, base *byte, n int, spans *spanTable, pivot, drop int)")
	dst, widths, syms, bases := param("dst"), param("widths"), param("syms"), param("base")
	g, spans := newGrid(f), loadSpans(f.size)
	loop(16, func() {
		steps, special := nextSteps(syms)
		var base, u, sizes, signs []vec
		for half := range 2 {
			part, from := steps, half
			if f.size == 4 {
				part, from = widenSigned(steps, half), 0
			}
			var halfSizes, halfSigns []vec
			for k, b := range load(bases, f.size/2, f.size) {
				cell, _, _ := g.place(b)
				cell = addSigned(cell, part, from+k)
				sign := negative(cell)
				base, u = append(base, b), append(u, xor.of(cell, sign))
				halfSizes, halfSigns = append(halfSizes, signBits.of(cell)), append(halfSigns, sign)
			}
			sizes, signs = append(sizes, narrow(halfSizes...)), append(signs, narrow(halfSigns...))
		}
		width, low, high := spans.find(narrow(sizes...), narrow(signs...), special)
		store(widths, width)

		var x []vec
		for k, by := range repeatBytes(f.size, width) {
			x = append(x, shiftBy.of(u[k], by))
		}
		offsets := interleave(low, high)
		if f.size == 4 {
			offsets = append(interleave(all(2, 0), offsets[0]), interleave(all(2, 0), offsets[1])...)
		}
		for k := range x {
			x[k] = add.of(x[k], offsets[k])
		}
		for k, mask := range repeatBytes(f.size, special) {
			takeIf.into(x[k], base[k], mask)
		}
		store(dst, x...)
	})
	finish()
}

// runningSums returns the sum of the bytes up to and including each one.
func runningSums(v vec) vec {
	// A product sums within every four. Then the second half of each eight, and of the sixteen, gets the sum of the first.
	v = mul.of(v.as(4), all(1, 1)).as(1)
	for _, half := range []int{4, 8} {
		v = add.of(v, shuffle(v, func(i int) int {
			if i&half == 0 {
				return -1
			}
			return i&^(half-1) - 1
		}))
	}
	return v
}

// fields reads size vectors of raw bits at a time. Sixteen fields always lie within them, so a look-up does the work of a gather.
func fields(size int) {
	begin(fmt.Sprint("fields", 8*size), "(dst, widths, raw *byte, pos, n int) (end int)")
	dst, firsts, widths := param("dst"), param("dst"), param("widths")
	at, bit := start()
	held := spread(1, bit)
	loop(16, func() {
		width, data := load(widths, 1, 1)[0], loadRow(at, size)
		// The widths of F32 may add up to more than a byte holds, so their whole bytes are summed apart.
		bits := width
		if size == 4 {
			bits = and.of(width, all(1, 7))
		}
		ends := add.of(runningSums(bits), held)
		starts := sub.of(ends, bits)
		index := shr(starts, 3)
		if size == 4 {
			bytes := shr(width, 3)
			sums := runningSums(bytes)
			index = add.of(index, sub.of(sums, bytes))
			emit("ADD %v, %v", sums.get(15), at)
		}
		emit("ADD %v>>3, %v", ends.get(15), at)
		emit("VDUP %v, %v", and.of(ends, all(1, 7)).lane(15), held)

		down := negate.of(and.of(starts, all(1, 7)))
		up, low := add.of(down, all(1, 8)), lookup(data, index)
		var planes []vec
		for k := range size {
			if k > 0 {
				width = subToZero.of(width, all(1, 8))
			}
			index = add.of(index, all(1, 1))
			high := lookup(data, index)
			planes = append(planes, andNot.of(or.of(shiftBy.of(low, down), shiftBy.of(high, up)), shiftBy.of(all(1, 0xff), width)))
			low = high
		}
		x := fromPlanes(planes...)
		for k, first := range load(firsts, size, size) {
			x[k] = add.of(first, x[k])
		}
		store(dst, x...)
	})
	finish(position(at, held.get(0)))
}
