package scaled

import (
	"encoding/binary"
	"math"
	"slices"

	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/view"
	"mstore/internal/lib/varbuf"
)

const (
	maxCount   = 1 << 48                  // bounds every count of values and offset in a tensor
	maxWidth   = 1 << 20                  // of a group whose scale is derived, which has to fit in memory
	maxSpan    = predict.MaxBaseBytes / 2 // of the values that one chunk follows from
	maxColumns = 1 << 18                  // of a matrix that has factors, or is packed down its columns
	nestedRun  = 256                      // peaks that share one scale under double quantisation
)

// A role says what a tensor holds. The values of this and the next two types are part of the format.
type role uint8

const (
	roleCodes role = iota
	roleScales
	rolePeaks // each group's greatest magnitude
	roleBiases
	roleZeros       // zero points, a byte each
	roleNestedPeaks // peaks that are quantised in turn, a byte each
	roleScaleCodes  // scales that are a byte each
	numRoles
)

func (r role) isFloat() bool { return r >= roleScales && r <= roleBiases }

// A rule says where a group's scale and offset come from.
type rule uint8

const (
	ruleGiven rule = iota // the recipe lists them
	rulePeak              // the greatest magnitude, over the divisor
	ruleRange             // the range, stretched to hold 0, with a zero point
	ruleEdge              // MLX's: the extreme that is further from 0 is the bias, and 0 falls on a code
	rulePower             // the power of two that is not above what rulePeak gives
	ruleFP8               // what rulePeak gives, rounded as an E4M3 that has a global scale
	numRules
)

func (r rule) usesPeak() bool { return r != ruleRange && r != ruleEdge }

// An operation says how a scale makes a quotient. The results differ in their last bit, which decides ties.
type operation uint8

const (
	divide       operation = iota
	reciprocal             // multiply by 1 / scale
	ratio                  // multiply by divisor / peak, or by a given scale
	inverseRatio           // multiply by (1 / peak) * divisor
	numOperations
)

// A grouping cuts a stack of matrices into tiles, which may be ragged at each matrix's edges.
type grouping struct{ rows, cols, height, width int64 }

func (g grouping) across() int64 { return ceilDiv(g.cols, g.width) }

// index returns the group of the value at position p.
func (g grouping) index(p int64) int64 {
	row := p / g.cols
	down := row/g.rows*ceilDiv(g.rows, g.height) + row%g.rows/g.height
	return down*g.across() + p%g.cols/g.width
}

// start returns the position of group i's first value, where groups are one row high.
func (g grouping) start(i int64) int64 { return i/g.across()*g.cols + i%g.across()*g.width }

// count returns how many groups there are among so many values.
func (g grouping) count(values int64) int64 { return g.index(values-1) + 1 }

// A variant is the detail of a producer's arithmetic, which all of a model's tensors tend to share.
type variant struct {
	book      book
	via       precision // what the source was rounded to first
	divisor   float32
	working   precision // of every step that makes a scale
	operation operation
	// byReciprocal means that dividing by the divisor is a multiplication, as in PyTorch on a GPU.
	byReciprocal bool
	// zeroFirst means that a zero point is added before the quotient is rounded to an integer.
	zeroFirst bool
}

type recipe struct {
	view *view.View
	role role
	rule rule
	grouping
	variant
	bits  int // of a code
	order order

	stored   precision // of a float role's elements, or of scales
	constant float32   // the mean that is taken from nested peaks, or the global scale
	scales   []byte    // under ruleGiven, one for each group
	zeros    []byte    // under ruleGiven, none or each group's zero point, less book.low
	factors  []byte    // under ruleGiven, none or an F16 for each column and then for each row

	foundAs layoutKey // a hint for the next tensor, which is not stored
}

func (r *recipe) values() int64 { return r.view.Len() }

// elementWidth returns the bytes that a role other than the codes has for each group.
func (r *recipe) elementWidth() int64 {
	if r.role.isFloat() {
		return int64(r.stored.width())
	}
	return 1
}

// codeRange returns the values that size bytes of codes hold from offset on. It is widened to whole units.
func (r *recipe) codeRange(offset int64, size int) (start, end int64) {
	unit := r.order.unit(r.bits, r.cols)
	bytes := unit * int64(r.bits) / 8
	return offset / bytes * unit, min(ceilDiv(offset+int64(size), bytes)*unit, r.values())
}

// span returns the source values that size bytes from offset on follow from.
func (r *recipe) span(offset int64, size int) (start, end int64, ok bool) {
	if offset < 0 || offset > maxCount {
		return 0, 0, false
	}
	var first, limit int64 // groups
	if r.role == roleCodes {
		start, end = r.codeRange(offset, size)
		if start >= end || r.rule == ruleGiven {
			return start, end, start < end
		}
		first, limit = r.index(start), r.index(end-1)+1
	} else {
		width := r.elementWidth()
		first, limit = offset/width, (offset+int64(size))/width
		if offset%width != 0 || int64(size)%width != 0 || limit > r.count(r.values()) {
			return 0, 0, false
		}
	}
	start, end = r.start(first), r.start(limit)
	return start, end, start < end && end-start <= maxSpan
}

func flagBits(flags ...bool) (bits byte) {
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	return bits
}

func (r *recipe) marshal() []byte {
	b := []byte{
		byte(r.role), byte(r.rule), byte(r.operation), byte(r.book.kind), byte(r.bits),
		byte(r.working), byte(r.book.quotient), byte(r.stored),
		flagBits(r.byReciprocal, r.zeroFirst, r.book.tiesAway, len(r.zeros) > 0, len(r.factors) > 0) | byte(r.via)<<5,
		byte(-r.book.low), byte(r.book.high), r.book.add, byte(r.order),
	}
	b = binary.LittleEndian.AppendUint32(b, math.Float32bits(r.divisor))
	b = binary.LittleEndian.AppendUint32(b, math.Float32bits(r.constant))
	for _, n := range []int64{r.rows, r.cols, r.height, r.width} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return slices.Concat(r.view.Append(b), r.scales, r.zeros, r.factors)
}

// parseRecipe returns a recipe that refers to data.
func parseRecipe(data []byte) (*recipe, error) {
	const fixed = 21
	if len(data) < fixed {
		return nil, corrupt("recipe is cut short")
	}
	flags := data[8]
	r := &recipe{
		role: role(data[0]), rule: rule(data[1]), bits: int(data[4]), stored: precision(data[7]), order: order(data[12]),
		constant: math.Float32frombits(binary.LittleEndian.Uint32(data[17:])),
		variant: variant{
			via:       precision(flags >> 5),
			operation: operation(data[2]), working: precision(data[5]), byReciprocal: flags&1 != 0, zeroFirst: flags&2 != 0,
			divisor: math.Float32frombits(binary.LittleEndian.Uint32(data[13:])),
			book: book{
				kind: bookKind(data[3]), quotient: precision(data[6]), tiesAway: flags&4 != 0,
				low: -int16(data[9]), high: int16(data[10]), add: data[11],
			},
		},
	}
	in := varbuf.Cursor{Rest: data[fixed:]}
	r.grouping = grouping{readCount(&in, 1), readCount(&in, 1), readCount(&in, 1), readCount(&in, 1)}
	if in.Bad || !r.knownFields() {
		return nil, corrupt("recipe has a bad field")
	}
	var err error
	r.view, r.scales, err = view.Parse(in.Rest)
	if err != nil {
		return nil, corrupt("recipe has a bad view")
	}
	if r.values() < 1 || r.values() > maxCount || r.values()%r.cols != 0 || r.values()/r.cols%r.rows != 0 {
		return nil, corrupt("recipe's matrices do not fill its view")
	}

	if r.values()%r.order.unit(r.bits, r.cols) != 0 && r.order == downColumns {
		return nil, corrupt("recipe's rows do not fill their words")
	}
	if r.cols > maxColumns && (r.order == downColumns || flags&16 != 0) {
		return nil, corrupt("recipe has too many columns")
	}

	var scales, zeros, factors int64
	if r.rule == ruleGiven {
		scales = r.count(r.values()) * int64(r.stored.width())
		zeros = r.count(r.values()) * int64(flags>>3&1)
		factors = 2 * (r.cols + r.values()/r.cols) * int64(flags>>4&1)
	}
	if int64(len(r.scales)) != scales+zeros+factors {
		return nil, corrupt("recipe has the wrong number of scales")
	}
	r.scales, r.zeros, r.factors = r.scales[:scales], r.scales[scales:scales+zeros], r.scales[scales+zeros:]
	return r, nil
}

func (r *recipe) knownFields() bool {
	switch {
	case r.role >= numRoles, r.rule >= numRules, r.operation >= numOperations, r.book.kind >= numBookKinds,
		max(r.via, r.working, r.book.quotient, r.stored) > f16, r.book.high-r.book.low > 255,
		r.order >= numOrders, !r.order.allows(r.bits), r.height > r.rows, r.width > r.cols:
		return false
	case r.rule == ruleGiven:
		return r.role == roleCodes
	}
	return r.order != downColumns && r.rows == 1 && r.width <= maxWidth
}

// readCount reads a varint from least to maxCount, which an int may be too narrow for.
func readCount(in *varbuf.Cursor, least int64) int64 {
	n, size := binary.Uvarint(in.Rest)
	if size <= 0 || n > maxCount || int64(n) < least {
		in.Bad = true
		return least
	}
	in.Take(size)
	return int64(n)
}
