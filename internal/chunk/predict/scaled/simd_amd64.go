//go:build !noasm

package scaled

import (
	"math"

	"golang.org/x/sys/cpu"
)

// A rounding computes the codes of a book of integers, eight at a time. They are those that a lookup gives
// for [recipe.quotient]. It does nothing about a run that has a quotient beyond its limit.
type rounding struct {
	// gen/scaled knows the order of these.
	odd, half, keep, drop lanes // round to the quotient's precision
	early                 lanes // added and taken away, it rounds before a zero point is added
	late                  lanes // the same afterwards, for ties to even
	nudge                 lanes // added with the value's sign before it is truncated, for ties away from zero
	low, high, add        lanes
	sign, limit           lanes
	lowBytes              lanes // a shuffle

	usable, divides, roundsDifference bool
}

type lanes [8]uint32

func all(x uint32) lanes { return lanes{x, x, x, x, x, x, x, x} }

func (k *rounding) prepare(r *recipe) {
	drop := [...]uint32{f32: 0, bf16: 16, f16: 13}[r.book.quotient]
	*k = rounding{
		odd: all(min(drop, 1)), half: all((1<<drop - 1) >> 1), keep: all(math.MaxUint32 << drop), drop: all(drop),
		low: all(uint32(r.book.low)), high: all(uint32(r.book.high)), add: all(uint32(r.book.add)),
		sign: all(signBit), limit: all(math.Float32bits(1 << 15)), lowBytes: all(0x0c080400),
		usable: r.book.kind == integers && cpu.X86.HasAVX2, divides: r.operation == divide, roundsDifference: r.working != f32,
	}
	if !r.zeroFirst {
		k.early = all(math.Float32bits(wholeSteps))
	}
	if r.book.tiesAway {
		k.nudge = all(math.Float32bits(0.5) - 1)
	} else {
		k.late = all(math.Float32bits(wholeSteps))
	}
}

// group fills the first codes of values that share a group, and returns how many.
func (k *rounding) group(codes []byte, x []float32, g *group) (done int) {
	n := min(len(codes), len(x)) &^ 7
	var beyond uint32
	switch {
	case !k.usable || n == 0 || g.bias != 0 && k.roundsDifference:
		return 0
	case k.divides:
		beyond = roundQuotients(&codes[0], &x[0], n, &k.odd[0], g.bias, &g.factor, &g.zero)
	default:
		beyond = roundProducts(&codes[0], &x[0], n, &k.odd[0], g.bias, &g.factor, &g.zero)
	}
	if beyond != 0 {
		return 0
	}
	return n
}

// columns is group for values that each have a factor and a zero point.
func (k *rounding) columns(codes []byte, x, factors, zeros []float32) (done int) {
	n := min(len(codes), len(x), len(factors), len(zeros)) &^ 7
	var beyond uint32
	switch {
	case !k.usable || n == 0:
		return 0
	case k.divides:
		beyond = roundColumnQuotients(&codes[0], &x[0], n, &k.odd[0], 0, &factors[0], &zeros[0])
	default:
		beyond = roundColumnProducts(&codes[0], &x[0], n, &k.odd[0], 0, &factors[0], &zeros[0])
	}
	if beyond != 0 {
		return 0
	}
	return n
}

// packNibbles packs the first 4-bit codes in place, and returns how many.
func packNibbles(codes []byte, o order) (done int) {
	n, weights := len(codes)&^31, uint32(0x10011001)
	if n == 0 || o == evensFirst || !cpu.X86.HasAVX2 {
		return 0
	}
	if o == highFirst {
		weights = 0x01100110
	}
	packNibblesAVX2(&codes[0], n, weights)
	return n
}
