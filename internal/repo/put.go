package repo

import (
	"errors"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// In a chunk smaller than this, a delta cannot pay for naming its base.
const minDeltaSize = 128

// Reserve reports whether the chunk is new. If so the caller must put it, and
// nobody else will be told to.
func (w *Writer) Reserve(id merkle.ID) (bool, error) {
	if held, err := w.Holds(merkle.KindChunk, id); held || err != nil {
		return false, err
	}
	key := pack.Key{Kind: pack.Chunk, ID: id}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, taken := w.written[key]; taken {
		return false, nil
	}
	w.written[key] = nil
	return true, nil
}

// Put stores a chunk, as a delta against base if that is non-zero, readable and
// worthwhile. It reports whether it was. The caller may reuse plain at once.
func (w *Writer) Put(s *source.Scratch, id merkle.ID, plain codec.Chunk, base merkle.ID) (delta bool, err error) {
	var from codec.Chunk
	var chain []index.Copy
	if !base.IsZero() && len(plain.Data) >= minDeltaSize {
		from, chain, err = w.restore(s, base, s.Base)
		if s.Base = from.Data; errors.Is(err, fault.ErrCorrupt) {
			from, chain = codec.Chunk{}, nil
		} else if err != nil {
			return false, err
		}
	}
	payload, err := s.Encode(plain, from)
	if err != nil {
		return false, err
	}
	return w.store(s, id, plain, payload, chain)
}

// PutEncoded stores a chunk that was encoded elsewhere, after decoding it and
// checking it against its ID. It returns the plain bytes, which live in s.Plain.
// ErrCorrupt means that the chunk is wrong, or that its base cannot be read here.
func (w *Writer) PutEncoded(s *source.Scratch, c *source.Encoded) (plain codec.Chunk, err error) {
	var from codec.Chunk
	var chain []index.Copy
	if codec.MethodOf(c.Payload).UsesBase() {
		from, chain, err = w.restore(s, c.Base, s.Base)
		if s.Base = from.Data; err != nil {
			return plain, err
		}
	}
	if plain, err = s.Decode(c, from.Data); err != nil {
		return plain, err
	}
	if fresh, err := w.Reserve(c.ID); !fresh {
		return plain, err
	}
	switch {
	case codec.MethodOf(c.Payload) != codec.LowRank:
		_, err = w.store(s, c.ID, plain, c.Payload, chain)
	case hasRoom(chain): // a skip would lose the fit
		if err = w.putFactors(s, c.Factors); err == nil {
			err = w.write(mainLane, withFactors(entryFor(c.ID, plain, c.Payload, chain, 0), c.Factors.ID), c.Payload)
		}
	default:
		_, err = w.Put(s, c.ID, plain, c.Base)
	}
	return plain, err
}

// putFactors codes them anew: if s had them already, nothing has checked this payload.
func (w *Writer) putFactors(s *source.Scratch, f *source.Encoded) error {
	plain, err := s.FactorsFrom(f)
	if err != nil {
		return err
	}
	fresh, err := w.Reserve(f.ID)
	if fresh {
		_, err = w.Put(s, f.ID, codec.Chunk{Data: plain}, merkle.ID{})
	}
	return err
}

// store writes a verified payload, made against chain[0] if against anything.
// Where policy wants a base further down that chain, it codes plain again.
func (w *Writer) store(s *source.Scratch, id merkle.ID, plain codec.Chunk, payload []byte, chain []index.Copy) (delta bool, err error) {
	var back int
	var level uint8
	if codec.MethodOf(payload).UsesBase() {
		back, level = skip(chain, len(payload), len(plain.Data))
	}
	if back > 0 {
		// S3 cannot code a delta for a reader, and most readers hold the version before.
		if w.repo.Distant() && linkWork(len(payload), len(plain.Data)) < denseWork {
			if err := w.write(spareLane, entryFor(id, plain, payload, chain, 0), payload); err != nil {
				return false, err
			}
		}
		chain = chain[back:]
		from, err := w.decode(s, chain, s.Base)
		if s.Base = from.Data; errors.Is(err, fault.ErrCorrupt) {
			from = codec.Chunk{}
		} else if err != nil {
			return false, err
		}
		if payload, err = s.Encode(plain, from); err != nil {
			return false, err
		}
	}
	e := entryFor(id, plain, payload, chain, level)
	return e.Depth > 0, w.write(mainLane, e, payload)
}

func entryFor(id merkle.ID, plain codec.Chunk, payload []byte, chain []index.Copy, level uint8) pack.Entry {
	e := pack.Entry{Key: pack.Key{Kind: pack.Chunk, ID: id}, Size: len(plain.Data), Type: plain.Type, Method: codec.MethodOf(payload)}
	if e.Method.UsesBase() {
		e.Depth, e.Skip, e.Needs = chain[0].Depth+1, level, []pack.Key{chain[0].Key}
	}
	return e
}

// PutSketch stores a tensor's sketch, unless it is nil or the tensor has one.
func (w *Writer) PutSketch(tensor merkle.ID, s *sketch.Sketch) error {
	if c, err := w.find(pack.Key{Kind: pack.Sketch, ID: tensor}); s == nil || c != nil || err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sketches[tensor] = s
	return nil
}

// find returns a usable copy of a node or sketch, the Writer's own included, or nil.
func (w *Writer) find(key pack.Key) (*index.Copy, error) {
	if own := w.own(key); own != nil {
		return own, nil
	}
	copies, err := w.copies(key)
	if ok, err := present(err); !ok {
		return nil, err
	}
	return &copies[0], nil
}

// own returns the Writer's copy of an object, if it has a usable one.
func (w *Writer) own(key pack.Key) *index.Copy {
	w.mu.Lock()
	c := w.written[key]
	w.mu.Unlock()
	if c != nil {
		if _, why := w.usable([]index.Copy{*c}); why != nil {
			return nil
		}
	}
	return c
}
