package index

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"mstore/internal/lib/varbuf"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A transaction frees about a page for each copy that it adds, and every later
// writer has to load the list of free pages. So many copies take several.
const (
	copiesPerStep = 4096
	bandsPerCopy  = 8 // that take as much of a step
)

// Add records packs, all or none. Those already known are skipped.
func (x *Index) Add(packs []Contents) error { return x.Advance(packs, 0, 0) }

// Complete returns the state of the store that the index was last known to match, as given to Advance.
func (x *Index) Complete() (state uint64, err error) {
	err = x.view(func(t *tx) error {
		state = t.packs.sequence
		return nil
	})
	return state, err
}

// Advance is [Index.Add] for the packs that took the store from one state to another.
// If the index matched the first, it now matches the second.
func (x *Index) Advance(packs []Contents, from, to uint64) error {
	var left *addition
	return x.update(func(t *tx) (err error) {
		if left == nil {
			if left, err = t.unknown(packs); err != nil {
				return err
			}
		}
		// Copies stay unseen until the last step, which names their packs. A sketch that is
		// filed before then is at worst one of a tensor that the store does not hold.
		room := copiesPerStep * bandsPerCopy
		err = errors.Join(
			putSome(&t.copies, &left.copies, &room, bandsPerCopy, packedCopy.item),
			putSome(&t.families, &left.members, &room, bandsPerCopy, member.item),
			putSome(&t.bands, &left.bands, &room, 1, func(key bandKey) item { return item{key: key[:]} }),
		)
		t.unfinished = len(left.copies)+len(left.members)+len(left.bands) > 0
		if err != nil || t.unfinished {
			return err
		}
		if t.packs.sequence == from && to != 0 {
			if err := t.packs.writer.SetSequence(to); err != nil {
				return err
			}
		}
		return errors.Join(t.packs.put(left.names), t.files.put(left.files))
	})
}

// putSome moves from the start of left into b as many entries as there is room for, each of which takes size.
func putSome[T any](b *bucket, left *[]T, room *int, size int, itemOf func(T) item) error {
	items := make([]item, min(len(*left), *room/size))
	for i := range items {
		items[i] = itemOf((*left)[i])
	}
	*left, *room = (*left)[len(items):], *room-size*len(items)
	return b.put(items)
}

// An addition is what some packs bring to each bucket. The long lists become
// items a step at a time, and are sorted, so that no two steps write the same pages.
type addition struct {
	names, files []item
	copies       []packedCopy
	members      []member
	bands        []bandKey
}

// A packedCopy is a copy, and the pack that lists it.
type packedCopy struct {
	*Copy
	in *pack.Name
}

func (c packedCopy) item() item {
	key := binary.BigEndian.AppendUint32(append(objectKey(c.Key), c.in[:]...), uint32(c.Offset))
	return item{key, varbuf.AppendString(c.AppendFields(make([]byte, 0, 64+len(c.Data))), c.Data)}
}

// compare orders objects as their items' keys are ordered.
func (c packedCopy) compare(other packedCopy) int {
	return cmp.Or(cmp.Compare(c.Kind, other.Kind), c.ID.Compare(other.ID))
}

// unknown returns what packs have that the index lacks.
func (t *tx) unknown(packs []Contents) (_ *addition, err error) {
	a := new(addition)
	for i, p := range packs {
		if known, err := t.pack(p.Name[:]); err != nil {
			return nil, err
		} else if known.Size == 0 || known.Unsketched && !p.Unsketched {
			a.add(&packs[i])
		}
	}
	a.members, a.bands, err = t.findFamilies(a.copies)
	slices.SortFunc(a.copies, packedCopy.compare)
	return a, err
}

func (a *addition) add(p *Contents) {
	info := PackInfo{Size: p.Size, Unsketched: p.Unsketched}
	for i, c := range p.Copies {
		if c.Kind == pack.Chunk {
			info.ChunksEnd = max(info.ChunksEnd, c.Offset+int64(c.Stored))
		}
		a.copies = append(a.copies, packedCopy{&p.Copies[i], &p.Name})
		if sum := fileSum(c); sum != nil {
			a.files = append(a.files, item{sum, p.Copies[i].ID[:]})
		}
	}
	a.names = append(a.names, item{p.Name[:], info.encode()})
}

// fileSum returns the SHA-256 of the file whose top node c is, or nil.
func fileSum(c Copy) []byte {
	if c.Kind == pack.Node && len(c.Data) > 0 && merkle.Kind(c.Data[0]) == merkle.KindFile {
		if n, err := merkle.DecodeNode(c.Data); err == nil && len(n.Head) > 0 {
			return n.Head
		}
	}
	return nil
}
