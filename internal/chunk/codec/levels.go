package codec

import (
	"crypto/subtle"
	"math/bits"
)

// A chunk alone has no base to take classes from. But the rows of a matrix
// differ in scale, and sometimes its columns, so a payload may spell out a class
// for each run of values or for each column. The chunk's shape is not needed:
// runs have a fixed length, and the length of a row shows as a period.
const (
	noLevels = 0 // no classes
	byRuns   = 1 // a class for each runLen values; any higher layout is 1 + columns/columnStep

	runLen         = 256
	columnStep     = 64
	minLevelValues = 1 << 16 // fewer values do not pay for more tables
)

// A levelMap holds those classes, which are called levels.
type levelMap struct {
	layout int
	levels []byte     // the class of each run or column
	wide   []byte     // the same, as the high bytes of symbols
	sums   [2][]int32 // of the exponents in each run, and in each column
	block  [2 * blockLen]byte
}

// count returns the number of levels in a chunk of n values.
func (t *levelMap) count(n int) int {
	if t.layout == byRuns {
		return (n + runLen - 1) / runLen
	}
	return (t.layout - 1) * columnStep
}

// classes writes the classes of the values from first on, a multiple of runLen, to dst.
// They take size bytes each: 1, or 2 as in a symbol.
func (t *levelMap) classes(dst []byte, first, size int) {
	if t.layout > byRuns {
		row := t.levels
		if size == 2 {
			row = t.wide
		}
		for dst = dst[copy(dst, row[first*size%len(row):]):]; len(dst) > 0; {
			dst = dst[copy(dst, row):]
		}
		return
	}
	for levels := t.levels[first/runLen:]; len(dst) > 0; levels = levels[1:] {
		dst = dst[copy(dst, runsOf[size-1][levels[0]][:size*runLen]):]
	}
}

// runsOf has a run of each class, in one byte and in two.
var runsOf = func() (runs [2][maxClasses][2 * runLen]byte) {
	for class := range byte(maxClasses) {
		for i := range runLen {
			runs[0][class][i], runs[1][class][2*i+1] = class, class
		}
	}
	return runs
}()

// label gives the symbols from first on, which have class 0, their classes.
func (t *levelMap) label(syms []byte, first int) {
	t.classes(t.block[:len(syms)], first, 2)
	subtle.XORBytes(syms, syms, t.block[:len(syms)])
}

// chooseLevels chooses c.levelMap for x, whose exponents are nearly all at most high.
// It works on exponents that are held to the eight octaves up to there.
func (c *Coder) chooseLevels(typ Type, x []byte, high int) {
	t, n := &c.levelMap, len(x)/typ.Width()
	t.layout = noLevels
	if n < minLevelValues {
		return
	}
	c.syms = resize(c.syms, 2*n)
	exponents := c.syms[:n]
	grid{t: typ, origin: max(high-7, 0), last: 7}.classify(c.simd(), exponents, x)
	var sum, squares int64
	const probes = 1024
	for i := range probes {
		h := int64(exponents[i*((n/probes-1)|1)])
		sum, squares = sum+h, squares+h*h
	}
	variance := cost(squares*probes-sum*sum) * oneBit / (probes * probes)
	if variance < oneBit/16 {
		return
	}

	// More tables slow the decoder down, so they must save 1/64 of a bit for each value.
	best, sums, each := cost(n)*oneBit/64, []int32(nil), 0
	t.sums[0] = sumRuns(t.sums[0], exponents)
	if gain := levelsGain(t.sums[0], runLen, variance); gain > best {
		best, sums, each, t.layout = gain, t.sums[0], runLen, byRuns
	}
	if columns := rowLength(exponents, byte((sum+probes/2)/probes)); columns > 0 {
		t.sums[1] = sumColumns(t.sums[1], exponents, columns)
		if levelsGain(t.sums[1], n/columns, variance) > best {
			sums, each, t.layout = t.sums[1], n/columns, 1+columns/columnStep
		}
	}
	if t.layout != noLevels {
		t.setLevels(sums, each, n)
	}
}

// levelsGain estimates what classes save, from the share of the exponents'
// variance that lies between the groups. The argument each is the size of a group.
func levelsGain(sums []int32, each int, variance cost) cost {
	var total, squares int64
	for _, s := range sums {
		total += int64(s)
	}
	mean := total / int64(len(sums))
	for _, s := range sums {
		squares += (int64(s) - mean) * (int64(s) - mean)
	}
	// Chance alone gives every group about one; its level then takes two bits more.
	between := cost(squares/int64(each)) * oneBit / variance
	return (between-3*cost(len(sums)))*oneBit - maxClasses*64*oneByte
}

// setLevels sorts the groups into classes, at least a third of an octave apart.
func (t *levelMap) setLevels(sums []int32, each, n int) {
	const perOctave = 32
	var means quantiles
	for _, s := range sums {
		means.add(int(s) * perOctave / each)
	}
	low, high := means.quantile(1, 256), means.quantile(255, 256)
	step := max(perOctave/3, (high-low)/maxClasses+1)

	t.levels, t.wide = resize(t.levels, t.count(n)), t.wide[:0]
	for i := range t.levels {
		mean := int(sums[min(i, len(sums)-1)]) * perOctave / each
		t.levels[i] = byte(min(max(mean-low, 0)/step, maxClasses-1))
		t.wide = append(t.wide, 0, t.levels[i])
	}
}

// sumRuns returns the sum of each whole run of exponents, in buf's memory.
func sumRuns(buf []int32, exponents []byte) []int32 {
	buf = resize(buf, len(exponents)/runLen)
	for r := range buf {
		run, eight := (*[runLen]byte)(exponents[r*runLen:]), uint64(0)
		for i := 0; i < runLen; i += 32 {
			part := (*[32]byte)(run[i:])
			eight += le.Uint64(part[:]) + le.Uint64(part[8:]) + le.Uint64(part[16:]) + le.Uint64(part[24:])
		}
		const even = 0x00ff00ff00ff00ff
		buf[r] = int32((eight&even + eight>>8&even) * 0x0001000100010001 >> 48)
	}
	return buf
}

// sumColumns returns the sum of each column over the whole rows of exponents, in buf's memory.
func sumColumns(buf []int32, exponents []byte, columns int) []int32 {
	const batch = 32 // this many exponents add up within a byte
	buf = resize(buf, columns)
	clear(buf)
	for rows := exponents[:len(exponents)/columns*columns]; len(rows) > 0; rows = rows[min(batch*columns, len(rows)):] {
		some := rows[:min(batch*columns, len(rows))]
		for col := 0; col < columns; col += 8 {
			var eight uint64
			for i := col; i < len(some); i += columns {
				eight += le.Uint64(some[i : i+8 : i+8])
			}
			for i := range buf[col : col+8] {
				buf[col+i] += int32(byte(eight >> (8 * i)))
			}
		}
	}
	return buf
}

// rowLength returns the shortest period at which exponents under middle clearly recur, or 0.
func rowLength(exponents []byte, middle byte) int {
	const window, maxLag = 128, 128 // in words of columnStep exponents
	var low [window + maxLag]uint64
	for w := range low {
		low[w] = bytesUnder((*[64]byte)(exponents[64*w:]), middle)
	}
	// A column needs 64 values or so to pay for its level.
	var buf [maxLag]int
	misses, total, fewest := buf[:min(maxLag, len(exponents)/64/columnStep)], 0, 64*window
	for lag := range misses {
		n := 0
		for w, other := range low[lag+1:][:window] {
			n += bits.OnesCount64(low[w] ^ other)
		}
		misses[lag], total, fewest = n, total+n, min(fewest, n)
	}
	// Chance moves a count by 45 or so.
	if lead := total/len(misses) - fewest; lead > 150 {
		for lag, n := range misses {
			if n <= fewest+lead/2 {
				return (lag + 1) * columnStep
			}
		}
	}
	return 0
}

// bytesUnder returns one bit for each byte: whether it is less than limit.
func bytesUnder(b *[64]byte, limit byte) (set uint64) {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	// The mean of ^x and limit, rounded down, has its top bit set just if x < limit.
	l := uint64(limit) * ones
	for i := 0; i < 64; i += 8 {
		x := ^le.Uint64(b[i:])
		mean := x&l + (x^l)>>1&^tops
		set |= (mean & tops >> 7 * 0x0102040810204080 >> 56) << i
	}
	return set
}

// readLevels reads the levels of a chunk of n values into c.levelMap.
func (c *Coder) readLevels(in *cursor, layout, n int) error {
	t := &c.levelMap
	t.layout = layout
	if layout == noLevels {
		return nil
	}
	t.levels = resize(t.levels, t.count(n))
	body := in.Section()
	m := Method(body.Byte())
	return c.decodeBytes(t.levels, m, body)
}
