package repo

import (
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// This file is the way by which chunks enter a store. Put encodes a chunk, PutEncoded
// checks one that was encoded elsewhere, and both hand it to store. predicted.go adds recipes to either.

// In a chunk smaller than this, a delta cannot pay for naming its base.
const minDeltaSize = 128

// Reserve reports whether the chunk is new. If so the caller must put it, and
// nobody else will be told to.
func (w *Writer) Reserve(id merkle.ID) (bool, error) {
	if held, err := w.Holds(merkle.KindChunk, id); held || err != nil {
		return false, err
	}
	return w.reserveKey(pack.ChunkKey(id)), nil
}

// reserveKey reports whether the caller is the first to mean to put an object.
func (w *Writer) reserveKey(key pack.Key) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, taken := w.written[key]
	if !taken {
		w.written[key] = nil
	}
	return !taken
}

// Put stores a chunk, as a delta against base if that is non-zero, readable and
// worthwhile. It reports whether it was. The caller may reuse plain at once.
func (w *Writer) Put(s *chunk.Scratch, id merkle.ID, plain codec.Chunk, base merkle.ID) (delta bool, err error) {
	payload, chain, err := w.encode(s, plain, base)
	if err != nil {
		return false, err
	}
	return w.store(s, id, plain, payload, chain)
}

// encode returns a verified payload in s.Encoded, and the chain of the base that it was offered.
func (w *Writer) encode(s *chunk.Scratch, plain codec.Chunk, base merkle.ID) (payload []byte, chain []index.Copy, err error) {
	var from codec.Chunk
	if !base.IsZero() && len(plain.Data) >= minDeltaSize {
		from, chain, err = w.restore(s, base, s.Base)
		s.Base = from.Data
		if isUnusable(err) {
			from, chain = codec.Chunk{}, nil
		} else if err != nil {
			return nil, nil, err
		}
	}
	payload, err = s.Encode(plain, from)
	return payload, chain, err
}

// PutEncoded stores a chunk that was encoded elsewhere, after decoding it and
// checking it against its ID. It returns the plain bytes, which live in s.Plain.
// ErrCorrupt means that the chunk is wrong, or that its base cannot be read here.
func (w *Writer) PutEncoded(s *chunk.Scratch, c *chunk.Encoded) (plain codec.Chunk, err error) {
	var from codec.Chunk
	var chain []index.Copy
	method := codec.MethodOf(c.Payload)
	if chunk.HasRecipe(method) {
		return w.putReceived(s, c)
	}
	if chunk.UsesBase(method) {
		from, chain, err = w.restore(s, c.Base, s.Base)
		s.Base = from.Data
		if err != nil {
			return plain, err
		}
	}
	plain, err = s.Decode(c, from.Data)
	if err != nil {
		return plain, err
	}
	if fresh, err := w.Reserve(c.ID); !fresh {
		return plain, err
	}
	_, err = w.store(s, c.ID, plain, c.Payload, chain)
	return plain, err
}

// store writes a verified payload, made against chain[0] if against anything.
// Where policy wants a base further down that chain, it codes plain again.
func (w *Writer) store(s *chunk.Scratch, id merkle.ID, plain codec.Chunk, payload []byte, chain []index.Copy) (delta bool, err error) {
	var back int
	var level uint8
	var previous merkle.ID // the base of a sparse step in a distant store
	if chunk.UsesBase(codec.MethodOf(payload)) {
		back, level = Skip(chain, len(payload), len(plain.Data))
		if w.repo.Distant() && chunk.DeltaWork(len(payload), len(plain.Data)) < chunk.DenseWork {
			previous = chain[0].ID
		}
	}
	if back > 0 {
		// S3 cannot code a delta for a reader, and most readers hold the version before.
		if !previous.IsZero() {
			if err := w.PutSpare(entryFor(id, plain, payload, chain, 0), payload); err != nil {
				return false, err
			}
		}
		chain = chain[back:]
		from, err := w.decodeFromNearby(s, chain, s.Base)
		s.Base = from.Data
		if errors.Is(err, fault.ErrCorrupt) {
			from = codec.Chunk{}
		} else if err != nil {
			return false, err
		}
		payload, err = s.Encode(plain, from)
		if err != nil {
			return false, err
		}
	}
	e := entryFor(id, plain, payload, chain, level)
	err = w.PutCopy(e, payload)
	if err == nil && !previous.IsZero() && w.repo.Format() >= 2 {
		err = w.putCatchUp(s, &e, plain, previous)
	}
	return e.Depth > 0, err
}

// entryFor describes a payload that was made against chain[0], if against anything.
func entryFor(id merkle.ID, plain codec.Chunk, payload []byte, chain []index.Copy, level uint8) pack.Entry {
	if !chunk.UsesBase(codec.MethodOf(payload)) {
		return pack.ChunkEntry(id, plain, payload)
	}
	e := pack.ChunkEntry(id, plain, payload, chain[0].AsNeed())
	e.Skip = level
	return e
}

// PutSketch stores a tensor's sketch, unless it is nil or the tensor has one.
func (w *Writer) PutSketch(tensor merkle.ID, s *sketch.Sketch) error {
	stored, err := w.find(pack.SketchKey(tensor))
	if s == nil || stored != nil || err != nil {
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
	if c == nil || w.whySkipped(c.Place()) != nil {
		return nil
	}
	return c
}
