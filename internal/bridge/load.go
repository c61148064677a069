package bridge

import (
	"slices"
	gosync "sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/source"
	"mstore/merkle"
)

// A slot is the room for one chunk in a region. It holds a whole, checked chunk at all times, or
// none. So whatever a failed load leaves behind is still a sound base.
type slot struct {
	offset int64
	mu     gosync.Mutex
	id     merkle.ID // zero while it is empty
	dtype  codec.Type
	data   []byte
}

func (s *slot) fill(r source.Request, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	copy(s.data, data)
	s.id, s.dtype = r.ID, r.Type
}

// loaded is the slots of a region, by tensor.
type loaded map[string][]*slot

// heldChunks is a Source of the chunks that slots had when it was made, for as long as they keep them.
type heldChunks struct {
	source.Empty
	slots map[merkle.ID][]*slot
}

func (l loaded) held() *heldChunks {
	h := &heldChunks{slots: map[merkle.ID][]*slot{}}
	for _, slots := range l {
		for _, s := range slots {
			if !s.id.IsZero() {
				h.slots[s.id] = append(h.slots[s.id], s)
			}
		}
	}
	return h
}

func (h *heldChunks) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	return kind == merkle.KindChunk && h.slots[id] != nil, nil
}

// Read hashes nothing: each chunk was checked on its way in, and the parent only reads the region.
func (h *heldChunks) Read(scratch *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	for _, s := range h.slots[id] {
		s.mu.Lock()
		kept, dtype := s.id == id, s.dtype
		if kept {
			buf = append(buf[:0], s.data...)
		}
		s.mu.Unlock()
		if kept {
			return codec.Chunk{Type: dtype, Data: buf}, nil
		}
	}
	return h.Empty.Read(scratch, id, buf)
}

func (h *heldChunks) ReadUnchecked(scratch *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return h.Read(scratch, id, buf)
}

type loadArgs struct {
	Ref        string           `json:"ref"`
	Set        string           `json:"set"`
	Region     uint64           `json:"region"`
	Offsets    map[string]int64 `json:"offsets"`     // in the region, by tensor
	BaseRegion uint64           `json:"base_region"` // which may be Region
}

// load writes tensors into a region, and moves only what differs from the base region.
func (c *call) load(args loadArgs) (any, error) {
	v, err := c.shownVersion(args.Ref)
	if err != nil {
		return nil, err
	}
	var moved int64
	err = c.regions.with(args.Region, args.BaseRegion, func(r, base *region) error {
		tensors, err := v.tensors(args.Set, args.Offsets)
		if err != nil {
			return err
		}
		slots, err := r.slotsFor(tensors, args.Offsets)
		if err != nil {
			return err
		}
		r.saved, r.loaded = nil, slots // which empties the base too, if it is this region in another layout
		moved, err = c.fill(v, tensors, slots, base.loaded)
		return err
	})
	return map[string]int64{"moved_bytes": moved}, err
}

// tensors returns those of a weight set that have an offset, in the set's order.
func (v *version) tensors(set string, offsets map[string]int64) (found []merkle.Named, err error) {
	for _, s := range v.tree.Sets {
		for _, t := range s.Tensors {
			if _, wanted := offsets[t.Name]; wanted && s.Name == set {
				found = append(found, t)
			}
		}
	}
	if len(found) != len(offsets) {
		return nil, fault.Errorf(fault.ErrNotFound, "the weight set %q of %s lacks %d of the tensors", set, v.Called, len(offsets)-len(found))
	}
	return found, nil
}

// slotsFor lays tensors out in the region. It keeps the slots that are there if all are in the right places.
func (r *region) slotsFor(tensors []merkle.Named, offsets map[string]int64) (loaded, error) {
	slots, unchanged := loaded{}, len(tensors) == len(r.loaded)
	for _, t := range tensors {
		offset := offsets[t.Name]
		slots[t.Name] = nil
		for _, c := range t.Chunks {
			data, err := r.slice(extent{offset, int64(c.Size)})
			if err != nil {
				return nil, err
			}
			slots[t.Name] = append(slots[t.Name], &slot{offset: offset, data: data})
			offset += int64(c.Size)
		}
		samePlace := func(a, b *slot) bool { return a.offset == b.offset && len(a.data) == len(b.data) }
		unchanged = unchanged && slices.EqualFunc(slots[t.Name], r.loaded[t.Name], samePlace)
	}
	if unchanged {
		return r.loaded, nil
	}
	return slots, nil
}

// A need is a chunk that some slots lack.
type need struct {
	source.Request
	slots []*slot
}

// needsOf pairs each lacking chunk with the one at the same place of the base's tensor of that name.
func needsOf(tensors []merkle.Named, slots, base loaded) (needs []*need) {
	byID := map[merkle.ID]*need{}
	for _, t := range tensors {
		for i, c := range t.Chunks {
			s := slots[t.Name][i]
			if s.id == c.ID {
				continue
			}
			if byID[c.ID] == nil {
				n := &need{Request: source.Request{Chunk: c, Type: codec.TypeOf(t.DType)}}
				if i < len(base[t.Name]) {
					n.Base = base[t.Name][i].id
				}
				byID[c.ID], needs = n, append(needs, n)
			}
			byID[c.ID].slots = append(byID[c.ID].slots, s)
		}
	}
	return needs
}

func (n *need) meet(data []byte) error {
	for _, s := range n.slots {
		if len(data) != len(s.data) {
			return fault.Errorf(fault.ErrCorrupt, "the tree gives chunk %s %d bytes, and it has %d", n.ID.Short(), len(s.data), len(data))
		}
		s.fill(n.Request, data)
	}
	return nil
}

func (c *call) fill(v *version, tensors []merkle.Named, slots, base loaded) (moved int64, err error) {
	held, lacking := base.held(), map[merkle.ID]*need{}
	var requests []source.Request
	var size int64
	var buf []byte
	for _, n := range needsOf(tensors, slots, base) {
		if held.slots[n.ID] != nil {
			here, err := held.Read(nil, n.ID, buf)
			buf = here.Data
			if err == nil && n.meet(buf) == nil {
				continue
			}
		}
		lacking[n.ID], requests, size = n, append(requests, n.Request), size+int64(n.Size)
	}
	meter := c.progress.Start("loading", size)
	return v.fetch(c.ctx, requests, held, func(id merkle.ID, data []byte) error {
		meter.Add(int64(len(data)))
		return lacking[id].meet(data)
	})
}
