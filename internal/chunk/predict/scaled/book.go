package scaled

import (
	"math"
	"slices"
	"sort"
)

// A bookKind is a family of codes. The values are part of the format.
type bookKind uint8

const (
	integers bookKind = iota
	e4m3
	e5m2
	e4m3fnuz
	e5m2fnuz
	nf4
	fp4        // a small quotient keeps its sign, as on a GPU
	fp4Swapped // the two zeros change places, as on a CPU
	dynamic    // bitsandbytes' 8 bits for the scales of scales
	e2m1
	numBookKinds
)

// A book turns a quotient into a code.
type book struct {
	kind     bookKind
	quotient precision // what the quotient is rounded to first

	// These are for integers: the range, what is added to make a code, and how ties go.
	low, high int16
	add       uint8
	tiesAway  bool
}

func (k bookKind) isFP8() bool { return k >= e4m3 && k <= e5m2fnuz }

// signCode returns what a negative value adds to the code of a small float, and 0 for other kinds.
func (k bookKind) signCode() int {
	switch {
	case k.isFP8():
		return 128
	case k == e2m1:
		return 8
	}
	return 0
}

// levels returns the value of each code of a kind other than integers. Those of a small float stop at the greatest finite one.
func (k bookKind) levels() []float32 {
	switch k {
	case e4m3:
		return floatLevels(3, 7, 127)
	case e5m2:
		return floatLevels(2, 15, 124)
	case e4m3fnuz:
		return floatLevels(3, 8, 128)
	case e5m2fnuz:
		return floatLevels(2, 16, 128)
	case e2m1:
		return floatLevels(1, 1, 8)
	case nf4:
		return []float32{
			-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
			-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
			0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
			0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
		}
	case fp4, fp4Swapped:
		levels := make([]float32, 16)
		for i, twelfths := range []float32{0, 0.0625, 8, 12, 4, 6, 2, 3} {
			levels[i], levels[8+i] = twelfths/12, -twelfths/12
		}
		return levels
	}
	return dynamicLevels()
}

func floatLevels(mantissaBits, bias, count int) []float32 {
	levels := make([]float32, count)
	for code := range levels {
		exponent, mantissa := code>>mantissaBits, code&(1<<mantissaBits-1)
		if exponent > 0 {
			mantissa += 1 << mantissaBits
		}
		levels[code] = float32(math.Ldexp(float64(mantissa), max(exponent, 1)-bias-mantissaBits))
	}
	return levels
}

// dynamicLevels cuts each of seven decades into equal parts, twice as many as the decade below, and takes their middles.
func dynamicLevels() []float32 {
	levels := []float32{0, 1}
	for parts, decade := 64, 1; parts >= 1; parts, decade = parts/2, decade*10 {
		for i := range parts {
			level := float32(float64(2*parts+9*(2*i+1)) / float64(20*parts*decade))
			levels = append(levels, level, -level)
		}
	}
	slices.Sort(levels)
	return levels
}

// values returns the quotient that each code of so many bits stands for.
func (b book) values(bits int) *[256]float32 {
	values := new([256]float32)
	if b.kind == integers {
		for v := int(b.low); v <= int(b.high); v++ {
			values[(v+int(b.add))&(1<<bits-1)] = float32(v)
		}
		return values
	}
	for code, level := range b.kind.levels() {
		values[code] = level
		if sign := b.kind.signCode(); sign != 0 {
			values[code+sign] = -level
		}
	}
	return values
}

// definition returns the book as a slow function of a finite quotient.
func (b book) definition() func(float32) byte {
	nearest := b.nearest()
	// Every book has reached its last code by this limit, which all precisions hold.
	const limit = 61440
	return func(x float32) byte { return nearest(b.quotient.round(min(max(x, -limit), limit))) }
}

func (b book) nearest() func(float32) byte {
	if b.kind == integers {
		return func(x float32) byte {
			return byte(min(max(int(roundToInteger(x, b.tiesAway)), int(b.low)), int(b.high)) + int(b.add))
		}
	}
	levels := b.kind.levels()
	order := make([]byte, len(levels))
	for i := range order {
		order[i] = byte(i)
	}
	sort.SliceStable(order, func(i, j int) bool { return levels[order[i]] < levels[order[j]] })
	if b.kind == fp4 {
		order[7], order[8] = order[8], order[7]
	}
	bounds := make([]float32, len(levels)-1)
	for i := range bounds {
		bounds[i] = (levels[order[i]] + levels[order[i+1]]) / 2
	}
	if b.kind.signCode() == 0 {
		return func(x float32) byte {
			if x == 0 && b.kind == fp4 {
				return 0
			}
			below, _ := slices.BinarySearch(bounds, x)
			return order[below]
		}
	}
	return func(x float32) byte {
		code, tie := slices.BinarySearch(bounds, abs(x))
		if tie {
			code += code & 1
		}
		if code == 0 && (b.kind == e4m3fnuz || b.kind == e5m2fnuz) {
			return 0
		}
		return byte(code + int(math.Float32bits(x)>>31)*b.kind.signCode())
	}
}

// A lookup is a book as two tables. No book changes its code twice among the quotients that
// share their top 16 bits. So those bits choose a number that, added to all 32, carries into
// the top half just where the code changes, and leaves an index of codes there.
type lookup struct {
	carries [1 << 16]uint32
	codes   [512]byte
}

func (l *lookup) code(quotient float32) byte {
	bits := math.Float32bits(quotient)
	return l.codes[(bits+l.carries[bits>>16])>>16&511]
}

func newLookup(b book) *lookup {
	l, codeOf := new(lookup), b.definition()
	index := uint32(0)
	for _, sign := range []uint32{0, signBit} {
		for from := sign; from < sign+infinity; index++ {
			code := codeOf(math.Float32frombits(from))
			next := from + uint32(sort.Search(int(sign+infinity-from), func(i int) bool {
				return codeOf(math.Float32frombits(from+uint32(i))) != code
			}))
			l.codes[index&511] = code
			for top := (from + 0xffff) >> 16; top < next>>16; top++ {
				l.carries[top] = (index - top) << 16
			}
			if next&0xffff != 0 {
				l.carries[next>>16] = (index+1)<<16 - next
			}
			from = next
		}
		// What is not finite has index 0, and so the code of zero.
		for top := (sign + infinity) >> 16; top < sign>>16+1<<15; top++ {
			l.carries[top] = -top << 16
		}
	}
	return l
}
