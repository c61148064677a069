package sketch

import "mstore/merkle"

// A Table holds the sketches of a few versions in memory. Once filled, it is
// safe for concurrent use. Its look-ups are those of a source.Source.
type Table struct {
	sketches map[merkle.ID]*Sketch
	tensors  []merkle.ID
	// Most keys have one tensor, so the first is kept apart, where it takes no list. Both hold places in tensors.
	firstByKey map[uint64]int32
	restByKey  map[uint64][]int32
}

// NewTable returns an empty Table.
func NewTable() *Table {
	return &Table{sketches: map[merkle.ID]*Sketch{}, firstByKey: map[uint64]int32{}, restByKey: map[uint64][]int32{}}
}

// Insert adds a tensor's sketch, unless that is nil or known.
func (t *Table) Insert(tensor merkle.ID, s *Sketch) {
	if s == nil || t.sketches[tensor] != nil {
		return
	}
	place := int32(len(t.tensors))
	t.sketches[tensor], t.tensors = s, append(t.tensors, tensor)
	const perKey = 64 // so that many alike tensors do not take quadratic time
	for _, key := range s.Keys() {
		if _, taken := t.firstByKey[key]; !taken {
			t.firstByKey[key] = place
		} else if 1+len(t.restByKey[key]) < perKey {
			t.restByKey[key] = append(t.restByKey[key], place)
		}
	}
}

// Sketch returns a tensor's sketch, or nil.
func (t *Table) Sketch(tensor merkle.ID) (*Sketch, error) { return t.sketches[tensor], nil }

// Similar returns up to limit relatives of q's tensor, the closest first.
func (t *Table) Similar(q *Query, limit int) (best []Match, err error) {
	for _, key := range q.Keys() {
		first, ok := t.firstByKey[key]
		if !ok {
			continue
		}
		for _, place := range append([]int32{first}, t.restByKey[key]...) {
			id := t.tensors[place]
			if cost := q.Cost(t.sketches[id]); q.Related(cost) {
				best = Keep(best, Match{id, cost}, limit)
			}
		}
	}
	return best, nil
}
