package repo

import (
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file stores chunks that a predictor has coded.

// BaseCache implements source.Source. All Views of a Repo share one.
func (v *View) BaseCache() *chunk.BaseCache { return &v.repo.bases }

// Predicted returns the usable copies of a chunk that have a recipe, the smallest first.
func (v *View) Predicted(id merkle.ID) (predicted []index.Copy, err error) {
	copies, err := v.copies(pack.ChunkKey(id))
	if ok, err := present(err); !ok {
		return nil, err
	}
	for _, c := range copies {
		if !chunk.HasRecipe(c.Method) {
			continue
		}
		if _, err := v.OtherNeeds(&c.Entry); err == nil {
			predicted = append(predicted, c)
		} else if !isUnusable(err) {
			return nil, err
		}
	}
	slices.SortStableFunc(predicted, func(a, b index.Copy) int { return a.Stored - b.Stored })
	return predicted, nil
}

// PutPlanned is [Writer.Put] for chunk index of a tensor that has a plan. start is as in
// [predict.Input]. The prediction is kept if it is clearly smaller than what Put would store.
func (w *Writer) PutPlanned(s *chunk.Scratch, id merkle.ID, plain codec.Chunk, base merkle.ID, plan *predict.Plan, index int, start int64) (delta bool, err error) {
	e, payload, err := w.Predict(s, id, plain, plan, index, start)
	if err != nil {
		return false, err
	}
	if payload == nil {
		return w.Put(s, id, plain, base)
	}
	// Without a base, hardly any chunk shrinks so far, and the trial is spared.
	if !base.IsZero() || e.Footprint() > int64(len(plain.Data)/8) {
		payload = slices.Clone(payload)
		ordinary, chain, err := w.encode(s, plain, base)
		if err != nil {
			return false, err
		}
		rival := entryFor(id, plain, ordinary, chain, 0)
		if !chunk.WorthARecipe(e.Footprint(), rival.Footprint()) {
			return w.store(s, id, plain, ordinary, chain)
		}
	}
	return true, w.PutPredicted(s, e, payload, plan.Recipe)
}

// Predict codes a chunk by a plan, into s.Encoded. The payload is nil if the plan does
// not cover the chunk, or if restoring it would be more work than policy allows.
func (v *View) Predict(s *chunk.Scratch, id merkle.ID, plain codec.Chunk, plan *predict.Plan, index int, start int64) (pack.Entry, []byte, error) {
	needs, err := v.admitBases(plan.Method, plan.Bases(index))
	if needs == nil {
		return pack.Entry{}, nil, err
	}
	payload, _, err := source.NewBases(v).Predict(s, plan, index, start, plain)
	if payload == nil {
		return pack.Entry{}, nil, err
	}
	return pack.ChunkEntry(id, plain, payload, append(needs, chunk.Need{ID: merkle.Sum(plan.Recipe)})...), payload, nil
}

// admitBases returns nil unless the store has all of a predicted chunk's bases, and policy allows one more link on top.
func (v *View) admitBases(m codec.Method, bases []merkle.ID) (needs []chunk.Need, err error) {
	copies := 0
	for _, id := range bases {
		chain, err := v.chain(id)
		if ok, err := present(err); !ok || !HasRoom(m, chain) {
			return nil, err
		}
		whole, err := v.withOtherNeeds(chain)
		copies += len(whole)
		if ok, err := present(err); !ok || copies > maxCopiesToRestore {
			return nil, err
		}
		needs = append(needs, chain[0].AsNeed())
	}
	return needs, nil
}

// PutPredicted stores a verified payload, and its recipe unless the store has that.
func (w *Writer) PutPredicted(s *chunk.Scratch, e pack.Entry, payload, recipe []byte) error {
	if err := w.PutCopy(e, payload); err != nil {
		return err
	}
	id := e.Recipe()
	if _, err := w.chainBelow(id, 1, nil); !isUnusable(err) || !w.reserveKey(pack.ChunkKey(id)) {
		_, err = present(err)
		return err
	}
	_, err := w.Put(s, id, codec.Chunk{Data: recipe}, merkle.ID{})
	return err
}

// putReceived is [Writer.PutEncoded] for a predicted chunk.
func (w *Writer) putReceived(s *chunk.Scratch, c *chunk.Encoded) (codec.Chunk, error) {
	plain, err := source.NewBases(w).Decode(s, c)
	if err != nil {
		return plain, err
	}
	if fresh, err := w.Reserve(c.ID); !fresh {
		return plain, err
	}
	method := codec.MethodOf(c.Payload)
	needs, err := w.admitBases(method, c.Bases())
	if err != nil {
		return plain, err
	}
	if needs == nil || !w.methods.Allow(method) {
		_, err = w.Put(s, c.ID, plain, c.Base)
		return plain, err
	}
	// The recipe is coded anew: if s had its bytes already, nothing has checked this payload of it.
	recipe, err := s.DecodeRecipe(c.Recipe)
	if err != nil {
		return plain, err
	}
	e := pack.ChunkEntry(c.ID, plain, c.Payload, append(needs, chunk.Need{ID: c.Recipe.ID})...)
	return plain, w.PutPredicted(s, e, c.Payload, recipe)
}
