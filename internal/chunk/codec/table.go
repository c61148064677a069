package codec

import (
	"math"
	"math/bits"
)

// A table travels as weights: the square roots of the counts, rounded. That is
// as precise as the counts deserve, since rounding costs about a quarter of a
// bit for each distinct symbol, however long the stream.
type weights [256]uint32

// The symbols from firstSpecial on lie apart from the others, and are listed apart.
const (
	firstSpecial = 254
	maxWeight    = 1 << 12
)

func (c *counts) weights() (w weights) {
	for s, n := range c {
		if n > 0 {
			// Square roots are correctly rounded on every processor.
			w[s] = (uint32(math.Sqrt(float64(4*n))) + 1) / 2
		}
	}
	return w
}

// stepOrder is the Exp-Golomb order for the step that follows a weight.
func stepOrder(previous uint32) uint { return uint(bits.Len32(previous)) / 2 }

func (w *weights) write(out *bitWriter) {
	first, end := 0, firstSpecial
	for end > 0 && w[end-1] == 0 {
		end--
	}
	for first < end && w[first] == 0 {
		first++
	}
	out.putGolomb(w[firstSpecial], 0)
	out.putGolomb(w[firstSpecial+1], 0)
	out.putGolomb(uint32(end-first), 3)
	if end > first {
		out.put(uint32(first), 8)
	}
	var previous uint32
	for _, weight := range w[first:end] {
		step := int32(weight - previous)
		out.putGolomb(uint32(step<<1^step>>31), stepOrder(previous))
		previous = weight
	}
}

func (w *weights) read(in *bitReader) bool {
	w[firstSpecial], w[firstSpecial+1] = in.golomb(0), in.golomb(0)
	first, n := uint32(0), in.golomb(3)
	if n > 0 {
		first = uint32(in.peek() & 0xff)
		in.pos += 8
	}
	if first+n > firstSpecial || max(w[firstSpecial], w[firstSpecial+1]) > maxWeight {
		return false
	}
	var weight uint32
	for s := first; s < first+n; s++ {
		step := in.golomb(stepOrder(weight))
		weight += step>>1 ^ -(step & 1)
		if weight > maxWeight {
			return false
		}
		w[s] = weight
	}
	return true
}

// A share is the run of slots that one symbol owns.
type share struct {
	sym  uint8
	freq uint16
}

// shares divides 2^scale slots among the symbols that have weight, in proportion
// to its square and in order, or returns nil if there are more symbols than slots.
// A table without weights gives every slot to symbol 0.
func (w *weights) shares(buf *[256]share, scale int) []share {
	list, slots, total := buf[:0], uint64(1)<<scale, uint64(0)
	for s, weight := range w {
		if weight > 0 {
			list = append(list, share{sym: uint8(s)})
			total += uint64(weight * weight)
		}
	}
	switch {
	case len(list) == 0:
		return append(list, share{freq: uint16(slots)})
	case uint64(len(list)) > slots:
		return nil
	}

	// A symbol that is due less than a slot gets one, which leaves less for the rest.
	mass := func(s share) uint64 { return uint64(w[s.sym] * w[s.sym]) }
	for again := true; again; {
		again = false
		for i, s := range list {
			if s.freq == 0 && mass(s)*slots < total {
				list[i].freq, again = 1, true
				slots, total = slots-1, total-mass(s)
			}
		}
	}
	var sum, start uint64
	for i, s := range list {
		if s.freq == 0 {
			sum += mass(s)
			end := sum * slots / total
			list[i].freq, start = uint16(end-start), end
		}
	}
	return list
}
