package sketch

import (
	"cmp"
	"math"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/merkle"
)

const bands = 8

// Keys returns the hashes under which a sketch is filed.
func (s *Sketch) Keys() []uint64 { return append(s.classKeys(), s.shapelessKeys()...) }

// Keys returns the hashes under which to look for the query's relatives.
func (q *Query) Keys() []uint64 {
	if q.anyShape {
		return q.shapelessKeys()
	}
	return q.classKeys()
}

// shapelessKeys leave the class out. All sketches then share them, so each records more pairs.
func (s *Sketch) shapelessKeys() (keys []uint64) {
	const count, pairs = 2, 24
	for band := 0; band < count && s.Float && len(s.Values) == maxValues; band++ {
		key := uint64(band + 1)
		for i := 2 * pairs * band; i < 2*pairs*(band+1); i += 2 {
			key <<= 1
			if s.Values[i] > s.Values[i+1] {
				key |= 1
			}
		}
		keys = append(keys, key)
	}
	return keys
}

// PrefixQueries returns queries for the float tensors of any shape that a chunk may begin with, one for each length that a sketch spans.
func PrefixQueries(first codec.Chunk) (queries []*Query) {
	for size := maxValues * thinning * first.Type.Width(); size <= len(first.Data); size *= 2 {
		q := New(Label{}, codec.Chunk{Type: first.Type, Data: first.Data[:size]}).Query()
		q.anyShape = true
		queries = append(queries, q)
	}
	return queries
}

// classKeys are shared by the tensors of one class alone. All but the last record which is larger
// in 16 pairs of values, so close relatives very likely share one, and strangers once in 8,000
// times. The last is of the name, which finds more distant relatives.
func (s *Sketch) classKeys() []uint64 {
	keys := make([]uint64, bands+1)
	n := len(s.Values)
	for band := range bands {
		key := uint64(band + 1)
		for bit := range 16 {
			i := 2 * (16*band + bit)
			key <<= 1
			if s.Values[i%n] > s.Values[(i+1+i/n*2)%n] {
				key |= 1
			}
		}
		keys[band] = s.Class ^ key<<20 // clear of the bits that the span is added to
	}
	keys[bands] = s.Class ^ s.Name
	return keys
}

// A Query measures other sketches against one.
type Query struct {
	*Sketch
	units    []int32 // each value's unit in the last place, as the bits of a float32
	alone    float64
	anyShape bool // it is compared with the sketches of every class
}

// Query prepares to find bases for s.
func (s *Sketch) Query() *Query {
	q := &Query{Sketch: s, units: make([]int32, len(s.Values))}
	shift := int32(s.precision()) << 23
	for i, v := range s.Values {
		q.units[i] = int32(math.Float32bits(1))
		if s.Float {
			q.units[i] = max(int32(math.Float32bits(v)&(0xFF<<23))-shift, 1<<23)
		}
	}
	sorted := slices.Sorted(slices.Values(s.Values))
	q.alone = q.cost(slices.Repeat(sorted[len(sorted)/2:][:1], len(sorted)))
	return q
}

// Alone estimates the bits per value that the tensor costs without a base.
func (q *Query) Alone() float64 { return q.alone }

// Cost estimates the bits per value of a delta against base. It is infinite if
// the two cannot be compared.
func (q *Query) Cost(base *Sketch) float64 {
	if base.Class != q.Class && !q.anyShape || len(base.Values) != len(q.Values) {
		return math.Inf(1)
	}
	return q.cost(base.Values)
}

// Related reports whether a delta of that cost clearly beats coding alone.
func (q *Query) Related(cost float64) bool { return cost < q.alone-0.25 || cost == 0 }

// cost sums the logarithms of the differences, in units of the last place. The
// bits of a float are nearly its logarithm, in units of 2^-23.
func (q *Query) cost(base []float32) float64 {
	const one, perChange = 1 << 23, 3 << 23
	var sum int64
	base, units := base[:len(q.Values)], q.units[:len(q.Values)]
	for i, v := range q.Values {
		log := int64(math.Float32bits(v-base[i])&math.MaxInt32) - int64(units[i])
		// Within half a unit, the base rounds to this very value.
		sum += min(log+perChange, 32*one) & ((-one - log) >> 63)
	}
	return float64(sum) / one / float64(len(base))
}

// A Match is a possible base for a tensor.
type Match struct {
	Tensor merkle.ID
	Cost   float64 // bits per value
}

// Keep adds m to best, which stays sorted and at most limit long. Of equal
// matches, the one kept first comes first.
func Keep(best []Match, m Match, limit int) []Match {
	at, _ := slices.BinarySearchFunc(best, m.Cost, func(b Match, cost float64) int { return cmp.Or(cmp.Compare(b.Cost, cost), -1) })
	if at >= limit || slices.ContainsFunc(best, func(b Match) bool { return b.Tensor == m.Tensor }) {
		return best
	}
	best = slices.Insert(best, at, m)
	return best[:min(len(best), limit)]
}
