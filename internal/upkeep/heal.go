package upkeep

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Supplier has good bytes for a repair. It leaves out what it lacks.
type Supplier interface {
	Nodes(ctx context.Context, ids []merkle.ID) ([]*merkle.Node, error)
	// Chunks calls keep from many goroutines, with bytes that it has checked against their ID.
	Chunks(ctx context.Context, wants []Want, keep func(*chunk.Scratch, merkle.ID, codec.Chunk) error) error
}

// A Want is a chunk to fetch. Its size is 0 if nothing says what it is.
type Want struct {
	merkle.Chunk
	Type codec.Type
}

// LocalSupplier is the [Supplier] that a source makes.
type LocalSupplier struct{ source.Source }

// Nodes implements [Supplier].
func (d LocalSupplier) Nodes(_ context.Context, ids []merkle.ID) (nodes []*merkle.Node, err error) {
	for _, id := range ids {
		if held, err := d.Holds(merkle.KindVersion, id); err != nil {
			return nil, err
		} else if n, err := d.Node(id); held && err == nil {
			nodes = append(nodes, n)
		}
	}
	return nodes, nil
}

// Chunks implements [Supplier].
func (d LocalSupplier) Chunks(ctx context.Context, wants []Want, keep func(*chunk.Scratch, merkle.ID, codec.Chunk) error) error {
	return work.Each(ctx, len(wants), func(s *chunk.Scratch, i int) error {
		if held, err := d.Holds(merkle.KindChunk, wants[i].ID); !held {
			return err
		}
		c, err := d.Read(s, wants[i].ID, s.Plain)
		s.Plain = c.Data
		if errors.Is(err, fault.ErrCorrupt) {
			return nil
		} else if err != nil {
			return err
		}
		return keep(s, wants[i].ID, c)
	})
}

// A healer replaces what versions need and the store has lost. It works from the
// bottom up, since one good base may heal many deltas.
type healer struct {
	*repairer
	damagedCopies map[pack.Key][]index.Copy // damaged copies
	flattened     map[object]bool
	asked         map[object]int64 // with the size that was known then
}

func (p *repairer) heal(damagedCopies []index.Copy) error {
	h := healer{p, map[pack.Key][]index.Copy{}, map[object]bool{}, map[object]int64{}}
	for _, c := range damagedCopies {
		h.damagedCopies[c.Key] = append(h.damagedCopies[c.Key], c)
	}
	for {
		lost, tooDeep := h.next()
		if len(lost)+len(tooDeep) == 0 {
			return nil
		}
		err := p.writing(func(w *repo.Writer) error {
			if err := h.flatten(w, tooDeep); err != nil {
				return err
			}
			return h.replace(w, lost)
		})
		if err != nil {
			return err
		}
	}
}

// next returns the lowest objects that are worth a try: those with no whole copy,
// and those whose whole copies lie deeper than a delta against them.
func (h healer) next() (lost, tooDeep []object) {
	c := chooser{h.inventory, func(s *storedPack) bool { return s.damage != nil }}
	open, queue := map[object]bool{}, h.choose(c.barred)
	for _, o := range queue {
		open[o] = true
	}
	for i := 0; i < len(queue); i++ {
		for copied := range queue[i].copies {
			for need, below := range copied.needs {
				if !copied.is(bad) && c.hasWhole(need, chunk.AnyDepth) && !c.hasWhole(need, below) && !h.flattened[need] {
					h.flattened[need], tooDeep = true, append(tooDeep, need)
				}
			}
		}
		for _, need := range h.needs(queue[i]) {
			if !open[need] && !c.hasWhole(need, chunk.AnyDepth) {
				open[need], queue = true, append(queue, need)
			}
		}
	}
	if len(tooDeep) > 0 {
		return nil, tooDeep
	}
	queue = slices.DeleteFunc(queue, h.tried)
	lost = slices.DeleteFunc(slices.Clone(queue), func(o object) bool {
		return slices.ContainsFunc(h.needs(o), func(need object) bool { return open[need] && !h.tried(need) })
	})
	nodes := slices.DeleteFunc(slices.Clone(queue), func(o object) bool { return o.Kind != pack.Node })
	if len(nodes) > 0 {
		lost = nodes // trees first: they say what else to ask for
	} else if len(lost) == 0 {
		lost = queue // each waits for another
	}
	for _, o := range lost {
		h.asked[o] = o.size()
	}
	return lost, nil
}

// tried is false again once a tree has told a chunk's size, without which a remote cannot be asked.
func (h healer) tried(o object) bool {
	size, ok := h.asked[o]
	return ok && size == o.size()
}

// needs returns what any copy of o needs, damaged or not.
func (h healer) needs(o object) (needs []object) {
	for copied := range o.copies {
		for need := range copied.needs {
			needs = append(needs, need)
		}
	}
	for _, damaged := range h.damagedCopies[o.Key] {
		for _, id := range damaged.Needs {
			needs = append(needs, h.object(pack.ChunkKey(id)))
		}
	}
	return needs
}

// flatten stores chunks again, each alone.
func (h healer) flatten(w *repo.Writer, chunks []object) error {
	var wants []Want
	for _, o := range chunks {
		wants = append(wants, Want{Chunk: merkle.Chunk{ID: o.ID}})
	}
	return LocalSupplier{h.repo.View(h.ctx)}.Chunks(h.ctx, wants, func(s *chunk.Scratch, id merkle.ID, plain codec.Chunk) error {
		_, err := w.Put(s, id, plain, merkle.ID{})
		return err
	})
}

// replace corrects a flipped bit where that is all, and asks the supplier for the rest.
func (h healer) replace(w *repo.Writer, lost []object) error {
	corrected := make([]bool, len(lost))
	err := work.Each(h.ctx, len(lost), func(s *chunk.Scratch, i int) (err error) {
		for _, damaged := range h.damagedCopies[lost[i].Key] {
			corrected[i], err = h.correct(w, s, damaged)
			if corrected[i] || err != nil {
				break
			}
		}
		return err
	})
	var nodes []merkle.ID
	chunks := map[merkle.ID]object{}
	for i, o := range lost {
		switch {
		case corrected[i]:
			h.Corrected++
		case o.Kind == pack.Node:
			nodes = append(nodes, o.ID)
		default:
			chunks[o.ID] = o
		}
	}
	if err != nil || h.supplier == nil {
		return err
	}
	if err := h.fetchNodes(w, nodes); err != nil {
		return err
	}
	return h.fetchChunks(w, chunks)
}

func (h healer) correct(w *repo.Writer, s *chunk.Scratch, c index.Copy) (bool, error) {
	data, _, err := h.repo.ReadCopy(h.ctx, &c, nil)
	if !errors.Is(err, fault.ErrCorrupt) || !pack.FlipBack(data, pack.Checksum(data), c.CRC) {
		return false, nil
	}
	var sound bool
	if c.Kind == pack.Node {
		n, err := merkle.DecodeNode(data)
		sound = err == nil && n.ID() == c.ID
	} else if sound, err = w.Decodes(s, &c.Entry, data); err != nil && !errors.Is(err, fault.ErrCorrupt) {
		return false, err
	}
	if !sound {
		return false, nil
	}
	return true, w.PutCopy(c.Entry, data)
}

func (h healer) fetchNodes(w *repo.Writer, ids []merkle.ID) error {
	nodes, err := h.supplier.Nodes(h.ctx, ids)
	for _, n := range nodes {
		if err := w.PutCopy(pack.Entry{Key: pack.NodeKey(n.ID())}, n.Encode()); err != nil {
			return err
		}
		h.Fetched++
	}
	return err
}

// fetchChunks stores each against the base that it had, where that is known.
func (h healer) fetchChunks(w *repo.Writer, chunks map[merkle.ID]object) error {
	if len(chunks) == 0 {
		return nil
	}
	var wants []Want
	var total int64
	types, bases := h.typesOf(chunks), map[merkle.ID]merkle.ID{}
	for id, o := range chunks {
		want := Want{merkle.Chunk{ID: id, Size: int(o.size())}, types[id]}
		known := h.damagedCopies[o.Key]
		for copied := range o.copies {
			known = append(known, copied.copy())
		}
		if len(known) > 0 {
			want.Size, want.Type, bases[id] = known[0].Size, known[0].Type, known[0].Base()
		}
		wants, total = append(wants, want), total+int64(want.Size)
	}
	var fetched atomic.Int64
	meter := h.progress.Start("fetching", total)
	err := h.supplier.Chunks(h.ctx, wants, func(s *chunk.Scratch, id merkle.ID, plain codec.Chunk) error {
		meter.Add(int64(len(plain.Data)))
		fetched.Add(1)
		_, err := w.Put(s, id, plain, bases[id])
		return err
	})
	h.Fetched += int(fetched.Load())
	return err
}

// typesOf looks in the trees for the types of chunks that have left no trace in a table.
func (h healer) typesOf(chunks map[merkle.ID]object) map[merkle.ID]codec.Type {
	types := map[merkle.ID]codec.Type{}
	if !slices.ContainsFunc(slices.Collect(maps.Values(chunks)), func(o object) bool { return o.live && o.newest == 0 }) {
		return types
	}
	wanted := func(o object) bool { return o.Kind == pack.Chunk && chunks[o.ID] == o }
	view := h.repo.View(h.ctx)
	for o := range h.objects {
		// A long tensor lists its chunks in pages.
		if !o.live || !o.chosen().exists() || !some(o.children, func(child object) bool { return wanted(child) || some(child.children, wanted) }) {
			continue
		}
		if t, err := merkle.LoadTensor(view, o.ID); err == nil {
			for _, c := range t.Chunks {
				types[c.ID] = codec.TypeOf(t.DType)
			}
		}
	}
	return types
}
