package blocks

import (
	"math"

	"mstore/internal/chunk/ggml"
)

const (
	maxBlock  = 256 // the most values in a block
	maxGroup  = 32  // the most values in a group
	maxGroups = 16  // the most groups in a block
)

// A format describes one block type. A block's values fall into groups, and within a group
//
//	value = step*levels[code] + offset
//
// A block of one group stores its step and offset, as its scale and its min. In a block of
// several, each group has small whole factors, by which the scale and the min are multiplied.
type format struct {
	ggml.Type

	// Where the fields are.
	scaleAt    int   // an F16, unless exponent is set
	exponent   bool  // the scale is a power of two, in one byte
	minAt      int   // an F16; 0 if there is none
	codes      []run // the codes' bits
	fifthAt    int   // a bitmap of each code's fifth bit; 0 if there is none
	factors    []run // the scale's factors, and then the min's
	factorBias int   // what was added to a factor to store it

	// How a quantiser arrives at them, roughly.
	group     int     // values in a group
	divisor   float32 // a step is the group's range over this if there is a min, and else its extreme value over this
	unsigned  bool    // the extreme value's sign is dropped
	topFactor int     // the factor of the group with the largest step; 0 if a block is one group
	levels    []float32
	rounding  rounding

	level  [256]float32 // levels, for any byte
	codeOf codeTable
}

// A rounding says how a value becomes an index into a [codeTable].
type rounding struct {
	// The index is trunc((value-offset) * (gain/step) + add). If gain is 0, it is
	// (value-offset) / step, rounded to the nearest even.
	gain, add float32
}

// describe returns the format of the named type, without its tables, or nil.
func describe(name string) *format {
	var f format
	switch name {
	case "Q4_0":
		f = format{codes: plane(2, 32, 16, 4, 0), group: 32, divisor: -8, levels: evenLevels(-8, 16), rounding: rounding{1, 8.5}}
	case "Q4_1":
		f = format{minAt: 2, codes: plane(4, 32, 16, 4, 0), group: 32, divisor: 15, levels: evenLevels(0, 16), rounding: rounding{1, 0.5}}
	case "Q5_0":
		f = format{fifthAt: 2, codes: plane(6, 32, 16, 4, 0), group: 32, divisor: -16, levels: evenLevels(-16, 32), rounding: rounding{1, 16.5}}
	case "Q5_1":
		f = format{minAt: 2, fifthAt: 4, codes: plane(8, 32, 16, 4, 0), group: 32, divisor: 31, levels: evenLevels(0, 32), rounding: rounding{1, 0.5}}
	case "Q8_0":
		f = format{
			codes: plane(2, 32, 32, 8, 0), group: 32, divisor: 127, unsigned: true,
			levels: append(evenLevels(0, 128), evenLevels(-128, 128)...), rounding: rounding{gain: 2},
		}
	case "Q2_K":
		f = format{
			factors: plane(0, 32, 16, 4, 0), codes: plane(16, 256, 32, 2, 0), scaleAt: 80, minAt: 82,
			group: 16, divisor: 3, topFactor: 15, levels: evenLevels(0, 4),
		}
	case "Q3_K":
		f = format{
			codes:   append(plane(32, 256, 32, 2, 0), plane(0, 256, 32, 1, 2)...),
			factors: append(plane(96, 16, 8, 4, 0), plane(104, 16, 4, 2, 4)...), factorBias: 32, scaleAt: 108,
			group: 16, divisor: -4, topFactor: -32, levels: evenLevels(-4, 8),
		}
	case "Q4_K":
		f = format{
			minAt: 2, factors: sixBitFactors(), codes: plane(16, 256, 32, 4, 0),
			group: 32, divisor: 15, topFactor: 63, levels: evenLevels(0, 16),
		}
	case "Q5_K":
		f = format{
			minAt: 2, factors: sixBitFactors(), codes: append(plane(48, 256, 32, 4, 0), plane(16, 256, 32, 1, 4)...),
			group: 32, divisor: 31, topFactor: 63, levels: evenLevels(0, 32),
		}
	case "Q6_K":
		f = format{
			codes: append(plane(0, 256, 64, 4, 0), plane(128, 256, 32, 2, 4)...), factors: plane(192, 16, 16, 8, 0), scaleAt: 208,
			group: 16, divisor: -32, topFactor: -128, levels: evenLevels(-32, 64),
		}
	case "IQ4_NL":
		f = format{codes: plane(2, 32, 16, 4, 0), group: 32, divisor: -127, levels: iq4Levels(), rounding: rounding{2, 512}}
	case "IQ4_XS":
		f = format{
			factors: append(plane(4, 8, 1, 4, 0), plane(2, 8, 1, 2, 4)...), factorBias: 32, codes: plane(8, 256, 16, 4, 0),
			group: 32, divisor: -127, topFactor: -32, levels: iq4Levels(), rounding: rounding{2, 512},
		}
	case "MXFP4":
		// A gain just under 2 sends a value that is midway between two levels to the smaller.
		f = format{
			exponent: true, codes: plane(1, 32, 16, 4, 0), group: 32, divisor: 1, unsigned: true,
			levels: []float32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, rounding: rounding{gain: 2 - 0x1p-23},
		}
	default:
		return nil
	}
	f.Type = ggml.ByName(name)
	return &f
}

func evenLevels(first, n int) []float32 {
	levels := make([]float32, n)
	for i := range levels {
		levels[i] = float32(first + i)
	}
	return levels
}

func iq4Levels() []float32 {
	return []float32{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
}

// sixBitFactors is how Q4_K and Q5_K fit 16 factors into 12 bytes.
func sixBitFactors() []run {
	return []run{
		{at: 4, first: 0, n: 4, bits: 6}, {at: 12, first: 4, n: 4, bits: 4}, {at: 4, first: 4, n: 4, bits: 2, byteShift: 6, shift: 4},
		{at: 8, first: 8, n: 4, bits: 6}, {at: 12, first: 12, n: 4, bits: 4, byteShift: 4}, {at: 8, first: 12, n: 4, bits: 2, byteShift: 6, shift: 4},
	}
}

// formats keeps the formats that one goroutine has met. The zero value is ready.
type formats map[string]*format

// byName returns nil for a type that is not predicted.
func (m *formats) byName(name string) *format {
	if f := (*m)[name]; f != nil {
		return f
	}
	f := describe(name)
	if f == nil {
		return nil
	}
	copy(f.level[:], f.levels)
	f.fillCodeTable()
	if *m == nil {
		*m = formats{}
	}
	(*m)[name] = f
	return f
}

// A codeTable gives the code for each index from -1024 to 1023, modulo its length. It
// clamps, and finds the nearest of uneven levels, at the price of one load.
type codeTable [2048]byte

func (f *format) fillCodeTable() {
	for index := -len(f.codeOf) / 2; index < len(f.codeOf)/2; index++ {
		middle := float64(index) // of the quotients that get this index
		if r := f.rounding; r.gain != 0 {
			middle = (middle + float64(max(-1, min(index, 1)))/2 - float64(r.add)) / float64(r.gain)
		}
		nearest, least := 0, math.Inf(1)
		for code, level := range f.levels {
			if distance := math.Abs(middle - float64(level)); distance < least {
				nearest, least = code, distance
			}
		}
		f.codeOf[index&(len(f.codeOf)-1)] = byte(nearest)
	}
}

func (f *format) groups() int { return f.Elements / f.group }
