package sketch

import "mstore/merkle"

// A Table holds the sketches of a few versions in memory. Once filled, it is
// safe for concurrent use. Its look-ups are those of a source.Source.
type Table struct {
	sketches map[merkle.ID]*Sketch
	byKey    map[uint64][]merkle.ID
}

// NewTable returns an empty Table.
func NewTable() *Table { return &Table{map[merkle.ID]*Sketch{}, map[uint64][]merkle.ID{}} }

// Insert adds a tensor's sketch, unless that is nil or known.
func (t *Table) Insert(tensor merkle.ID, s *Sketch) {
	if s == nil || t.sketches[tensor] != nil {
		return
	}
	t.sketches[tensor] = s
	const perKey = 64 // so that many alike tensors do not take quadratic time
	for _, key := range s.Keys() {
		if len(t.byKey[key]) < perKey {
			t.byKey[key] = append(t.byKey[key], tensor)
		}
	}
}

// Sketch returns a tensor's sketch, or nil.
func (t *Table) Sketch(tensor merkle.ID) (*Sketch, error) { return t.sketches[tensor], nil }

// Similar returns up to limit relatives of q's tensor, the closest first.
func (t *Table) Similar(q *Query, limit int) (best []Match, err error) {
	for _, key := range q.Keys() {
		for _, id := range t.byKey[key] {
			if cost := q.Cost(t.sketches[id]); q.Related(cost) {
				best = Keep(best, Match{id, cost}, limit)
			}
		}
	}
	return best, nil
}
