package index

import (
	"encoding/binary"
	"slices"

	"mstore/internal/lib/varbuf"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A transaction frees about a page for each copy that it adds, and every later
// writer has to load the list of free pages. So many copies take several.
const copiesPerStep = 4096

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
		// Copies stay unseen until the last step, which names their packs.
		step := left.copies[:min(len(left.copies), copiesPerStep)]
		left.copies = left.copies[len(step):]
		t.unfinished = len(left.copies) > 0
		if t.unfinished {
			return t.copies.put(step)
		}
		if t.packs.sequence == from && to != 0 {
			if err := t.packs.writer.SetSequence(to); err != nil {
				return err
			}
		}
		for b, items := range map[*bucket][]item{&t.packs: left.names, &t.copies: step, &t.files: left.files} {
			if err := b.put(items); err != nil {
				return err
			}
		}
		return t.fileSketches(left.sketches)
	})
}

// An addition is what some packs bring to each bucket.
type addition struct {
	names, files []item
	copies       []item // sorted, so that no two steps write the same pages
	sketches     []Copy
}

// unknown returns what packs have that the index lacks.
func (t *tx) unknown(packs []Contents) (*addition, error) {
	a := new(addition)
	for _, p := range packs {
		if known, err := t.pack(p.Name[:]); err != nil {
			return nil, err
		} else if known.Size == 0 || known.Unsketched && !p.Unsketched {
			a.add(p)
		}
	}
	slices.SortFunc(a.copies, item.compare)
	return a, nil
}

func (a *addition) add(p Contents) {
	info := PackInfo{Size: p.Size, Unsketched: p.Unsketched}
	for _, c := range p.Copies {
		if c.Kind == pack.Chunk {
			info.ChunksEnd = max(info.ChunksEnd, c.Offset+int64(c.Stored))
		}
		key := binary.BigEndian.AppendUint32(append(objectKey(c.Key), p.Name[:]...), uint32(c.Offset))
		a.copies = append(a.copies, item{key, varbuf.AppendString(c.AppendFields(make([]byte, 0, 64+len(c.Data))), c.Data)})
		if c.Kind == pack.Sketch {
			a.sketches = append(a.sketches, c)
		} else if sum := fileSum(c); sum != nil {
			a.files = append(a.files, item{sum, c.ID[:]})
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
