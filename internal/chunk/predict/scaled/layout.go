package scaled

import (
	"math/bits"
	"slices"

	"mstore/internal/chunk/predict"
)

const (
	maxListed       = 4 << 20  // bytes of scales in a recipe
	maxDerivedWidth = 64 << 10 // beyond which a chunk would read much more than its own values
)

// A layout is a grouping that a tensor may have.
type layout struct {
	grouping
	scales *predict.Target // the sibling whose shape suggests it, or nil
	// zerosLessOne means that zero points are stored one too low, as in the first GPTQ format.
	zerosLessOne bool

	listed *recipe // what listing returned
	loaded bool
}

// A layoutKey is what the layouts of a model's tensors have in common, whatever their shapes.
type layoutKey struct {
	height, width int64 // 0 for all of them
	columns       bool
	zerosLessOne  bool
}

func (l *layout) key() layoutKey {
	return layoutKey{l.height % max(l.rows, 2), l.width % l.cols, l.width == 1, l.zerosLessOne}
}

// derivable reports whether a chunk can work out the scales itself. Tiles and columns
// would make it read the rows of other chunks, so their scales go into the recipe.
func (g grouping) derivable() bool { return g.rows == 1 && g.width > 1 && g.width <= maxDerivedWidth }

// layouts returns the groupings of values of this shape that the siblings' shapes suggest, and then the usual ones.
func (c *codes) layouts(shape []uint64) []layout {
	var list []layout
	for _, s := range c.siblings {
		if _, isFloat := precisionOf(s.DType); isFloat || s.DType == "F8_E8M0" {
			for _, g := range groupings(shape, s.Shape) {
				list = append(list, layout{grouping: g, scales: s})
			}
		}
	}
	cols := int64(shape[len(shape)-1])
	for _, width := range []int64{cols, 128, 64, 32} {
		g := grouping{1, cols, 1, min(width, cols)}
		if !slices.ContainsFunc(list, func(l layout) bool { return l.grouping == g }) {
			list = append(list, layout{grouping: g})
		}
	}
	return list
}

// groupings returns the ways to cut values of one shape into groups of another.
func groupings(values, groups []uint64) []grouping {
	var list []grouping
	add := func(g grouping) {
		if g.height == 1 {
			g.rows = 1
		}
		if g.height*g.width > 1 && !slices.Contains(list, g) {
			list = append(list, g)
		}
	}
	n, count, dims := elements(values), elements(groups), len(values)
	rows, cols := int64(values[dims-2]), int64(values[dims-1])
	stack := n / rows / cols
	if len(groups) >= 2 {
		across := int64(groups[len(groups)-1])
		if count%(across*stack) == 0 {
			for _, height := range tileSides(rows, count/across/stack) {
				for _, width := range tileSides(cols, across) {
					add(grouping{rows, cols, height, width})
				}
			}
		}
		if len(list) > 0 {
			return list
		}
	}
	for leading := range dims {
		if count == elements(values[:leading]) {
			add(grouping{1, n / count, 1, n / count})
		}
	}
	if count == cols {
		add(grouping{n / cols, cols, n / cols, 1})
	}
	if count == stack*cols {
		add(grouping{rows, cols, rows, 1})
	}
	if count > stack*rows && count%(stack*rows) == 0 && n%count == 0 && cols%(n/count) == 0 {
		add(grouping{1, cols, 1, n / count})
	}
	return list
}

// tileSides returns the likeliest lengths that cut n into so many parts, of which the last may be short.
func tileSides(n, parts int64) []int64 {
	if parts == 1 {
		return []int64{n}
	}
	least := ceilDiv(n, parts)
	if least*parts == n && bits.OnesCount64(uint64(least)) == 1 {
		return []int64{least} // a rival would shorten the runs that the matcher compares
	}
	var sides []int64
	for _, side := range []int64{1 << bits.Len64(uint64(least-1)), least, (least + 15) &^ 15, (least + 31) &^ 31, (least + 9) / 10 * 10} {
		if ceilDiv(n, side) == parts && !slices.Contains(sides, side) {
			sides = append(sides, side)
		}
	}
	return sides
}

// listing returns a recipe, as yet without a view, that lists the scales of l's sibling and
// any zero points beside them. It returns nil if they are too many, or cannot be scales.
func (r *reading) listing(c *codes, l *layout) (*recipe, error) {
	if l.loaded || l.scales == nil || l.scales.Size > maxListed/2 {
		return l.listed, nil
	}
	l.loaded = true
	data, err := readBytes(l.scales, 0, l.scales.Size)
	if err != nil {
		return nil, err
	}
	listed := r.recipe(l, ruleGiven, variant{book: r.centredBook(), divisor: 1})
	stored, isFloat := precisionOf(l.scales.DType)
	listed.stored, listed.scales = stored, data
	if !isFloat { // a bare exponent
		listed.stored, listed.scales = bf16, nil
		for _, exponent := range data {
			listed.scales = append(listed.scales, exponent<<7, exponent>>1)
		}
	}
	for i := range elements(l.scales.Shape) {
		if listed.given(i).scale < 0 {
			return nil, nil
		}
	}

	if err := r.listZeros(listed, c, l); err != nil {
		return nil, err
	}
	l.listed = listed
	return listed, nil
}

// listZeros adds zero points to a recipe, if a sibling has the size for them.
func (r *reading) listZeros(listed *recipe, c *codes, l *layout) error {
	zeros := make([]byte, elements(l.scales.Shape))
	sibling := c.zeroPoints(int64(len(zeros)), r.bits)
	if sibling == nil || r.kind != integers {
		return nil
	}
	p := r.packing
	switch {
	case p.order == downColumns:
		p.order = lowFirst
	case p.order == lowFirst && c.DType == "I32": // compressed-tensors
		p.order = downColumns
	}
	if !p.order.allows(p.bits) || p.order == downColumns && int64(len(zeros))%p.order.unit(p.bits, l.across()) != 0 {
		return nil
	}
	if err := unpack(zeros, sibling, 0, p, l.across()); err != nil {
		return err
	}
	listed.book = r.plainBook()
	if !l.zerosLessOne && slices.Max(zeros) == 0 {
		return nil
	}
	for i := range zeros {
		zeros[i] -= byte(listed.book.low)
		if l.zerosLessOne {
			zeros[i] = (zeros[i] + 1) & byte(listed.book.high)
		}
	}
	listed.zeros = zeros
	return nil
}

// zeroPoints returns the sibling that could hold so many zero points, or nil.
func (c *codes) zeroPoints(count int64, bits int) *predict.Target {
	for _, s := range c.siblings {
		// GPTQ's list of each row's group has one dimension, and may be of this size by chance.
		if s.DType == c.DType && s.Size*8 == count*int64(bits) && (len(s.Shape) > 1 || s.DType != "I32") {
			return s
		}
	}
	return nil
}

func (r *reading) recipe(l *layout, rule rule, v variant) *recipe {
	made := &recipe{rule: rule, grouping: l.grouping, foundAs: l.key(), variant: v, bits: r.bits, order: r.order}
	if rule == ruleFP8 { // without it, tensors of one shape share their recipe
		made.constant = r.constant
	}
	return made
}
