package scaled

import (
	"math/bits"
	"slices"

	"mstore/internal/chunk/predict"
)

// A packing says how bytes hold codes.
type packing struct {
	kind   bookKind
	bits   int
	order  order
	signed bool // integers are in two's complement
	used   int  // the bits that integers need, which can be fewer than they have
}

// A reading is one way to take a tensor's bytes for quantised values.
type reading struct {
	packing
	shape    []uint64 // of the values
	layouts  []layout
	micro    bool    // its one layout has a byte for each scale
	constant float32 // as in a recipe
}

func fp8Kind(dtype string) (kind bookKind, ok bool) {
	i := slices.Index([]string{"F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ"}, dtype)
	return e4m3 + bookKind(i), i >= 0
}

// isColumn reports whether t has the shape that bitsandbytes gives 4-bit codes, in any dtype.
func isColumn(t *predict.Target) bool { return len(t.Shape) == 2 && t.Shape[1] == 1 }

func mayHoldCodes(t *predict.Target) bool {
	_, isFP8 := fp8Kind(t.DType)
	return isFP8 || isColumn(t) || slices.Contains([]string{"I8", "U8", "I32", "U32"}, t.DType)
}

// readings returns the ways to read c that are worth a search, the likeliest first.
func (f *finder) readings(c *codes) ([]reading, error) {
	micro, err := c.microReadings()
	if err != nil {
		return nil, err
	}
	var list []reading
	kind, isFP8 := fp8Kind(c.DType)
	switch {
	case isColumn(c.Target):
		list, err = c.columnReadings()
	case isFP8:
		list = []reading{c.reading(packing{kind: kind, bits: 8}, c.Shape)}
	case c.DType == "I8" || c.DType == "U8":
		list = []reading{c.reading(packing{bits: 8, used: 8, signed: c.DType == "I8"}, c.Shape)}
	default:
		list = append(c.transposedReadings(), c.wordReadings()...)
	}
	list = append(micro, list...)
	// An integer tensor with no scales beside it is seldom a weight, and then only if the source has one of its size.
	list = slices.DeleteFunc(list, func(r reading) bool { return !isFP8 && !r.hasScales() && !f.sourceHasSize(r.shape) })
	if err != nil || len(list) == 0 {
		return nil, err
	}

	sample, err := readBytes(c.Target, c.Size/2, 4096)
	if err != nil || entropy(sample, nil) < minEntropy {
		return nil, err
	}
	if list[0].signed && !slices.ContainsFunc(sample, func(b byte) bool { return b+8 > 15 }) {
		list[0].used = 4
	}
	if len(list) > 1 {
		rank := func(r reading) int { return int(flagBits(r.packing == f.last, f.sourceHasShape(r.shape))) }
		slices.SortStableFunc(list, func(a, b reading) int { return rank(b) - rank(a) })
	}
	return list, nil
}

func (c *codes) reading(p packing, shape []uint64) reading {
	return reading{packing: p, shape: shape, layouts: c.layouts(shape)}
}

func (r *reading) hasScales() bool {
	return r.micro || r.order == highFirst && len(r.shape) > 1 || slices.ContainsFunc(r.layouts, func(l layout) bool { return l.scales != nil })
}

// columnReadings are for bitsandbytes, whose blocks run on from row to row.
func (c *codes) columnReadings() ([]reading, error) {
	state, err := c.state()
	if err != nil || state.Type == "" && c.DType != "U8" {
		return nil, err
	}
	var shape []uint64
	for _, dim := range state.Shape {
		shape = append(shape, uint64(dim))
	}
	if len(shape) > 3 || ceilDiv(elements(shape), 2) != c.Size {
		shape = []uint64{2 * uint64(c.Size)}
	}
	var layouts []layout
	for _, width := range []int64{64, 128, 32, 256, 512, 1024, 2048, 4096} {
		layouts = append(layouts, layout{grouping: grouping{1, elements(shape), 1, min(width, elements(shape))}})
	}
	var list []reading
	for _, kind := range []bookKind{nf4, fp4} {
		if kind == nf4 && state.Type != "fp4" || kind == fp4 && state.Type != "nf4" {
			list = append(list, reading{packing: packing{kind: kind, bits: 4, order: highFirst}, shape: shape, layouts: layouts, constant: state.Mean})
		}
	}
	return list, nil
}

// wordReadings are for integers packed along rows into 32-bit words. Only scales tell these from token IDs.
func (c *codes) wordReadings() []reading {
	var list []reading
	for _, width := range []int{4, 8, 2, 3, 5, 6} {
		shape := slices.Clone(c.Shape)
		last := &shape[len(shape)-1]
		if *last*32%uint64(width) != 0 {
			continue
		}
		*last = *last * 32 / uint64(width)
		r := c.reading(packing{bits: width, used: width}, shape)
		usual := func(l layout) bool {
			return l.scales != nil && l.height == 1 && (l.width == l.cols || l.width >= 16 && bits.OnesCount64(uint64(l.width)) == 1)
		}
		if slices.ContainsFunc(r.layouts, usual) {
			list = append(list, r)
		}
	}
	return list
}

// transposedReadings are for the formats of GPTQ and AWQ. These have a column for each
// output, and a row of scales and one of zero points for each group of rows.
func (c *codes) transposedReadings() []reading {
	if len(c.Shape) != 2 {
		return nil
	}
	list := []reading{c.reading(packing{bits: 4, used: 4, order: evensFirst}, []uint64{c.Shape[0], 8 * c.Shape[1]})}
	for _, width := range []int{4, 8, 2} {
		if c.Shape[1] <= maxColumns {
			list = append(list, c.reading(packing{bits: width, used: width, order: downColumns}, []uint64{c.Shape[0] * uint64(32/width), c.Shape[1]}))
		}
	}
	for i := range list {
		r := &list[i]
		r.layouts = slices.DeleteFunc(r.layouts, func(l layout) bool {
			return l.scales == nil || l.width > 1 || c.zeroPoints(elements(l.scales.Shape), r.bits) == nil
		})
		for _, l := range r.layouts {
			if r.order == downColumns {
				l.zerosLessOne = true
				r.layouts = append(r.layouts, l)
			}
		}
	}
	return slices.DeleteFunc(list, func(r reading) bool { return len(r.layouts) == 0 })
}

// sourceHasShape reports whether the source has a float tensor of this shape.
func (f *finder) sourceHasShape(shape []uint64) bool {
	return slices.ContainsFunc(f.sourceShapes(shape), func(s []uint64) bool { return slices.Equal(s, shape) })
}

func (f *finder) sourceHasSize(shape []uint64) bool { return len(f.sourceShapes(shape)) > 0 }

// sourceShapes returns the shapes of the source's float tensors that have as many elements as this one.
func (f *finder) sourceShapes(shape []uint64) [][]uint64 {
	if f.shapes == nil {
		f.shapes = map[int64][][]uint64{}
		for _, set := range f.job.Source.Sets {
			for _, t := range set.Tensors {
				if _, isFloat := precisionOf(t.DType); isFloat {
					f.shapes[elements(t.Shape)] = append(f.shapes[elements(t.Shape)], t.Shape)
				}
			}
		}
	}
	return f.shapes[elements(shape)]
}

// centredBook returns the book whose codes lie on both sides of zero.
func (p packing) centredBook() book {
	if p.kind != integers {
		return book{kind: p.kind}
	}
	half := int16(1) << (p.used - 1)
	if p.signed {
		return book{low: -half, high: half - 1}
	}
	return book{low: -half, high: half - 1, add: uint8(half)}
}

// plainBook returns the book of integers whose codes are their values.
func (p packing) plainBook() book {
	if p.signed {
		return p.centredBook()
	}
	return book{high: 1<<p.used - 1}
}
