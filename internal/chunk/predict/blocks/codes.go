package blocks

import (
	"bytes"
	"math"

	"mstore/internal/lib/floats"
)

// A variant is a set of details in which producers differ.
type variant byte

const (
	viaF16      variant = 1 << iota // the source was rounded to F16 first
	viaBF16                         // or to BF16; with both, to BF16 and then F16
	fused                           // the compiler fused a multiplication with an addition
	storedScale                     // the codes were found after the scale was rounded to F16
	dense                           // many codes are missed, so each has a symbol
	allVariants = 1<<iota - 1
)

// A blockCoder writes or reads the misses of a run of blocks, given the source's values.
type blockCoder struct {
	format  *format
	variant variant
	streams streams

	// Unless the variant is dense:
	done   int // how many codes came before this block
	miss   int // when writing, one past the last missed code; when reading, one past the next
	missed int // how many have been written

	block   fields
	guesses [maxBlock]byte
	spreads [maxGroups]spread
	grids   [maxGroups]grid
}

// start begins a run. The streams must have been reset or parsed.
func (c *blockCoder) start(f *format, v variant) {
	c.format, c.variant, c.block = f, v, fields{}
	c.done, c.miss, c.missed = 0, 0, 0
	if !c.streams.writing {
		c.readGap()
	}
}

// code carries the next blocks: it reads data when writing, and else fills it. It overwrites values.
func (c *blockCoder) code(data []byte, values []float32) {
	f, writing := c.format, c.streams.writing
	if c.variant&viaBF16 != 0 {
		floats.RoundToBF16(values)
	}
	if c.variant&viaF16 != 0 {
		floats.RoundToF16(values)
	}
	guesses := c.guesses[:f.Elements]
	if !writing {
		guesses = c.block.codes[:f.Elements]
		clear(data)
	}
	for ; len(data) > 0; data, values = data[f.Bytes:], values[f.Elements:] {
		if writing {
			f.unpack(&c.block, data)
		}
		c.codeScales(values[:f.Elements])
		for g, at := 0, 0; at < f.Elements; g, at = g+1, at+f.group {
			f.round(guesses[at:at+f.group], values[at:at+f.group], c.grids[g], c.spreads[g].extreme, c.variant&fused != 0)
			if c.variant&dense != 0 {
				c.codeDense(c.block.codes[at:at+f.group], guesses[at:at+f.group], values[at:at+f.group], c.grids[g])
			}
		}
		switch {
		case c.variant&dense != 0:
		case writing:
			c.writeMisses(guesses)
		default:
			c.readMisses()
		}
		if !writing {
			f.pack(data, &c.block)
		}
		c.done += f.Elements
	}
}

func (c *blockCoder) writeMisses(guesses []byte) {
	codes := c.block.codes[:len(guesses)]
	if bytes.Equal(codes, guesses) {
		return
	}
	for i, code := range codes {
		if code != guesses[i] {
			c.streams.number(gapStream, uint32(c.done+i+1-c.miss))
			c.streams.symbol(codeStream, code-guesses[i])
			c.miss = c.done + i + 1
			c.missed++
		}
	}
}

func (c *blockCoder) readMisses() {
	for c.miss <= c.done+c.format.Elements {
		c.block.codes[c.miss-1-c.done] += c.streams.symbol(codeStream, 0)
		c.readGap()
	}
}

func (c *blockCoder) readGap() {
	if gap := c.streams.number(gapStream, 0); gap != 0 {
		c.miss += int(gap)
	} else {
		c.miss = math.MaxInt
	}
}

// distanceClasses is how many powers of two tell distances apart. They wrap around, so no scale is assumed.
const distanceClasses = 16

// codeDense carries every code of a group. A value that lies close to those of the next level is
// far more likely to be missed, and in that direction. When reading, codes and guesses are one slice.
func (c *blockCoder) codeDense(codes, guesses []byte, values []float32, g grid) {
	level := &c.format.level
	codes, guesses = codes[:len(values)], guesses[:len(values)]
	// In one loop, each stream's loads would wait for the arithmetic that picks the streams before.
	var directions, classes [maxGroup]byte
	for i, x := range values {
		guess := guesses[i]
		x -= g.offset
		rise := float32(g.step * (level[guess|1] - level[guess&^1]))
		beyond := x - float32(g.step*level[guess])
		direction := 1 - 2*byte((math.Float32bits(rise)^math.Float32bits(beyond))>>31)
		border := float32(g.step * float32((level[guess]+level[guess+direction])*0.5))
		directions[i%maxGroup], classes[i%maxGroup] = direction, byte(math.Float32bits(x-border)>>23)
	}
	for i, guess := range guesses {
		direction, stream := directions[i%maxGroup], denseStreams+int(classes[i%maxGroup]%distanceClasses)
		codes[i] = guess + direction*c.streams.symbol(stream, direction*(codes[i]-guess))
	}
}
