package scaled

import (
	"math"
	"slices"
)

// The microscaled formats MXFP4, MXFP8 and NVFP4 keep each small group's scale in one byte.

// microReadings returns the ways to read c for which a sibling has a byte for each group.
func (c *codes) microReadings() ([]reading, error) {
	var packings []packing
	switch kind, isFP8 := fp8Kind(c.DType); {
	case isFP8:
		packings = []packing{{kind: kind, bits: 8}}
	case c.DType == "U8":
		packings = []packing{{kind: e2m1, bits: 4}}
	case c.DType == "U32":
		packings = []packing{{kind: e2m1, bits: 4}, {kind: e4m3, bits: 8}}
	}
	var list []reading
	for _, p := range packings {
		shape, values := slices.Clone(c.Shape), c.Size*8/int64(p.bits)
		cols := values / elements(shape[:len(shape)-1])
		shape[len(shape)-1] = uint64(cols)
		for _, s := range c.siblings {
			width := values / s.Size
			usual := width == 32 || width == 16 && p.kind == e2m1
			if usual && values%s.Size == 0 && cols%width == 0 && slices.Contains([]string{"U8", "F8_E8M0", "F8_E4M3"}, s.DType) {
				global, err := c.globalScale()
				if err != nil {
					return nil, err
				}
				layouts := []layout{{grouping: grouping{1, cols, 1, width}}}
				list = append(list, reading{packing: p, shape: shape, layouts: layouts, micro: true, constant: global})
				break
			}
		}
	}
	return list, nil
}

// globalScale returns what NVFP4 multiplies all of a tensor's scales by. Some producers store its reciprocal.
func (c *codes) globalScale() (float32, error) {
	for _, s := range c.siblings {
		if s.DType == "F32" && s.Size == 4 {
			data, err := readBytes(s, 0, 4)
			if err != nil {
				return 0, err
			}
			stored := f32.codecType().Float32At(data, 0)
			return f32.round(max(stored, 1/stored)), nil
		}
	}
	return 1, nil
}

func (t *trial) tryMicroRules(l *layout) {
	levels := t.reading.kind.levels()
	top, plain := levels[len(levels)-1], t.reading.centredBook()
	t.try(t.candidate(l, ruleFP8, variant{book: plain, divisor: top}))
	// Producers round the peak down to a power of two, or up from 1.75; or they round its
	// quotient by the top level to the nearest power, or up.
	power := powerBelow(top)
	for _, divisor := range []float32{power, power * 7 / 8, top / math.Sqrt2, top / 2 * (1 + 0x1p-20)} {
		t.try(t.candidate(l, rulePower, variant{book: plain, divisor: divisor}))
	}
}

// powerBelow returns x without its sign and its fraction.
func powerBelow(x float32) float32 { return math.Float32frombits(math.Float32bits(x) & infinity) }

// narrowScales gives each group the scale that fits in a byte, and that byte.
func (q *quantiser) narrowScales(groups []group, r *recipe) {
	if r.rule == rulePower {
		for i := range groups {
			g := &groups[i]
			g.scale, g.scaleCode = powerBelow(g.scale), byte(math.Float32bits(g.scale)>>23)
		}
		return
	}
	l, levels := q.lookup(book{kind: e4m3}), book{kind: e4m3}.values(8)
	for i, level := range levels {
		levels[i] = f32.round(level / r.constant)
	}
	for i := range groups {
		g := &groups[i]
		g.scaleCode = l.code(g.scale * r.constant)
		g.scale = levels[g.scaleCode]
	}
}
