package index

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"mstore/internal/chunk/sketch"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// Sketches of related tensors form a family, and lie side by side in the file.
// A search finds a few families through the bands, then reads just those.
const (
	familiesPerKey = 4    // the newest under each key are searched
	maxMembers     = 1024 // the newest of a family are compared, and its founder
)

// bandKeys returns the prefixes under which families are filed for some of a sketch's keys.
func bandKeys(hashes []uint64) (keys [][]byte) {
	for _, key := range hashes {
		keys = append(keys, binary.BigEndian.AppendUint64(make([]byte, 0, 16), key))
	}
	return keys
}

// newest yields up to limit entries that start with prefix and end in a serial number, the highest first.
func newest(b *bucket, prefix []byte, limit int) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		n := 0
		for key, value := range b.downFrom(binary.BigEndian.AppendUint64(slices.Clip(prefix), math.MaxUint64)) {
			n++
			if n > limit || !bytes.HasPrefix(key, prefix) || !yield(key, value) {
				return
			}
		}
	}
}

// familiesOf returns the families filed under keys, the newest first.
func (t *tx) familiesOf(keys [][]byte) (families [][]byte) {
	for _, prefix := range keys {
		for key := range newest(&t.bands, prefix, familiesPerKey) {
			families = append(families, key[len(prefix):])
		}
	}
	slices.SortFunc(families, func(a, b []byte) int { return bytes.Compare(b, a) })
	return slices.CompactFunc(families, bytes.Equal)
}

// members yields the matches for q among a family's newest, then for its
// founder. It skips what it cannot read: the worst outcome is a poorer base.
func (t *tx) members(q *sketch.Query, family []byte, limit int) iter.Seq[sketch.Match] {
	return func(yield func(sketch.Match) bool) {
		var s sketch.Sketch
		visit := func(value []byte) bool {
			const idSize, sumSize = len(merkle.ID{}), 4
			if len(value) < idSize+sumSize || s.Decode(value[idSize:len(value)-sumSize]) != nil {
				return true
			}
			return yield(sketch.Match{Tensor: merkle.ID(value), Cost: q.Cost(&s)})
		}
		for _, value := range newest(&t.families, family, limit) {
			if !visit(value) {
				return
			}
		}
		visit(t.families.get(slices.Concat(family, family)))
	}
}

// Similar returns up to limit relatives of q's tensor, the closest first.
// The store may no longer hold them.
func (x *Index) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	err = x.view(func(t *tx) error {
		for _, family := range t.familiesOf(bandKeys(q.Keys())) {
			for m := range t.members(q, family, maxMembers) {
				if q.Related(m.Cost) {
					best = sketch.Keep(best, m, limit)
				}
			}
		}
		return nil
	})
	return best, err
}

// A bandKey is one of a sketch's keys, and its family.
type bandKey [16]byte

// A member is a sketch on its way into a family.
type member struct {
	key    [16]byte // the family, and its own serial number
	sketch *Copy
}

func (m member) item() item { return item{m.key[:], slices.Concat(m.sketch.ID[:], m.sketch.Data)} }

// findFamilies returns, sorted, what puts each sketch among the copies in the family of its closest relative, or founds one.
func (t *tx) findFamilies(copies []packedCopy) (members []member, bands []bandKey, _ error) {
	var s sketch.Sketch
	for _, c := range copies {
		if c.Kind != pack.Sketch || s.Decode(c.Data) != nil {
			continue
		}
		serial, err := t.families.writer.NextSequence()
		if err != nil {
			return nil, nil, err
		}
		own := binary.BigEndian.AppendUint64(nil, serial)
		q := s.Query()
		family, cheapest := own, q.Alone()-1
		for _, f := range t.familiesOf(bandKeys(q.Keys())) {
			for m := range t.members(q, f, 1) {
				if m.Cost < cheapest {
					family, cheapest = f, m.Cost
				}
			}
		}
		members = append(members, member{[16]byte(slices.Concat(family, own)), c.Copy})
		for _, key := range bandKeys(s.Keys()) {
			key = append(key, family...)
			if t.bands.get(key) == nil {
				bands = append(bands, bandKey(key))
			}
		}
	}
	slices.SortFunc(members, func(a, b member) int { return bytes.Compare(a.key[:], b.key[:]) })
	slices.SortFunc(bands, func(a, b bandKey) int { return bytes.Compare(a[:], b[:]) })
	return members, bands, nil
}
