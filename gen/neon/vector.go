package main

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

var le = binary.LittleEndian

// A vec is a vector register, seen as lanes of size bytes.
type vec struct {
	reg
	size int
}

func (v vec) as(size int) vec { return vec{v.reg, size} }
func (v vec) log() int        { return bits.TrailingZeros(uint(v.size)) }
func (v vec) String() string  { return fmt.Sprintf("V%d.%c%d", v.n(), "BHSD"[v.log()], 16/v.size) }

// A view is another way to spell a vector register.
type view struct {
	reg
	format string
}

func (v view) String() string { return fmt.Sprintf(v.format, v.n()) }

func (v vec) whole() view     { return view{v.reg, "F%d"} }
func (v vec) lane(i int) view { return view{v.reg, fmt.Sprintf("V%%d.%c[%d]", "BHSD"[v.log()], i)} }

// A row is registers with consecutive numbers, as look-ups and the wider loads need.
type row []vec

func newRow(count, size int) (r row) {
	v := &variable{vector: true, count: count}
	for i := range count {
		r = append(r, vec{reg{v, i}, size})
	}
	return r
}

func newVec(size int) vec { return newRow(1, size)[0] }

func (r row) variables() []*variable { return r[0].variables() }

func (r row) String() string {
	var names []string
	for _, v := range r {
		names = append(names, v.String())
	}
	return "[" + strings.Join(names, ", ") + "]"
}

// constant returns the vector whose byte i is f(i), which is loaded once.
func constant(f func(i int) int) vec {
	var b [16]byte
	for i := range b {
		b[i] = byte(f(i))
	}
	if _, ok := current.constants[b]; !ok {
		v := newVec(1)
		once(func() { emit("VMOVQ $0x%016x, $0x%016x, %v", le.Uint64(b[:]), le.Uint64(b[8:]), view{v.reg, "V%d"}) })
		current.constants[b] = v
	}
	return current.constants[b]
}

// all returns a constant with k in every lane.
func all(size, k int) vec {
	return constant(func(i int) int { return k >> (i % size * 8) }).as(size)
}

// spread returns r in every lane.
func spread(size int, r gpr) vec {
	v := newVec(size)
	emit("VDUP %v, %v", r, v)
	return v
}

func (v vec) get(lane int) gpr { return scalar("VMOV %v", v.lane(lane)) }

// load reads count vectors at p, and moves p past them.
func load(p gpr, count, size int) (vs []vec) {
	for range count / 2 {
		a, b := newVec(size), newVec(size)
		emit("FLDPQ.P 32(%v), (%v, %v)", p, a.whole(), b.whole())
		vs = append(vs, a, b)
	}
	if count%2 == 1 {
		vs = append(vs, newVec(size))
		emit("FMOVQ.P 16(%v), %v", p, vs[count-1].whole())
	}
	return vs
}

// store writes the vectors at p, and moves p past them.
func store(p gpr, vs ...vec) {
	for two := range slices.Chunk(vs, 2) {
		if len(two) == 2 {
			emit("FSTPQ.P (%v, %v), 32(%v)", two[0].whole(), two[1].whole(), p)
		} else {
			emit("FMOVQ.P %v, 16(%v)", two[0].whole(), p)
		}
	}
}

// loadRow reads a row of bytes at p.
func loadRow(p gpr, count int) row {
	r := newRow(count, 1)
	emit("VLD1 (%v), %v", p, r)
	return r
}

// lookup returns the table's byte at each index, or zero for an index beyond the table.
func lookup(table row, indexes vec) vec {
	v, bytes := newVec(1), row{}
	for _, t := range table {
		bytes = append(bytes, t.as(1))
	}
	emit("VTBL %v, %v, %v", indexes.as(1), bytes, v)
	return v
}

// shuffle returns the vector whose byte i is v's byte from(i), or zero if that is -1.
func shuffle(v vec, from func(i int) int) vec { return lookup(row{v}, constant(from)) }

// narrow packs two vectors into one that has the low half of every lane, or four into one that has the low quarter.
func narrow(vs ...vec) vec {
	for len(vs) > 1 {
		var halves []vec
		for two := range slices.Chunk(vs, 2) {
			halves = append(halves, evens.of(two[0].as(two[0].size/2), two[1]))
		}
		vs = halves
	}
	return vs[0]
}

// interleave returns lanes of twice the size, with their low halves from low and their high halves from high.
func interleave(low, high vec) []vec {
	return []vec{zipFirst.of(low, high).as(2 * low.size), zipSecond.of(low, high).as(2 * low.size)}
}

// fromPlanes returns 16 values, given two or four vectors that each have one byte of them all.
func fromPlanes(planes ...vec) []vec {
	low := interleave(planes[0], planes[1])
	if len(planes) == 2 {
		return low
	}
	high := interleave(planes[2], planes[3])
	return append(interleave(low[0], high[0]), interleave(low[1], high[1])...)
}

// repeatBytes returns lanes of size bytes, each of which is filled with one byte of v.
func repeatBytes(size int, v vec) []vec {
	vs := interleave(v, v)
	if size == 4 {
		return append(interleave(vs[0], vs[0]), interleave(vs[1], vs[1])...)
	}
	return vs
}

// each returns f of every vector.
func each(vs []vec, f func(vec) vec) (out []vec) {
	for _, v := range vs {
		out = append(out, f(v))
	}
	return out
}
