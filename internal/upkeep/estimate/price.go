package estimate

import (
	"bytes"
	"errors"
	"io"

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

// An item is a chunk that may be picked for the sample.
type item struct {
	merkle.Chunk
	tensor *tensor // or nil
	index  int     // within the tensor
	data   io.ReaderAt
	weight float64 // the bytes that it stands for
	outcome
}

// An outcome is how a chunk would be stored. Its ratios are shares of the chunk's size.
type outcome struct {
	method codec.Method
	ratio  float64 // 0 if the target has it
	near   float64 // against the nearest relative, where a skip delta reaches further back
}

// price finds the outcome of each item.
func (a *addition) price(items []*item) error {
	var tensors []*tensor
	for _, it := range items {
		if it.tensor != nil {
			tensors = append(tensors, it.tensor)
		}
	}
	if err := a.plan(tensors); err != nil {
		return err
	}
	return work.Each(a.ctx, len(items), func(s *chunk.Scratch, i int) error {
		it := items[i]
		plain, err := it.read(s.Plain)
		s.Plain = plain.Data
		if err != nil {
			return err
		}
		if held, err := a.holds(s, it, plain); held || err != nil {
			return err
		}
		if it.outcome, err = a.encode(s, it, plain); err != nil {
			return err
		}
		return a.tryRecipe(s, it, plain)
	})
}

// read takes buf over.
func (it *item) read(buf []byte) (codec.Chunk, error) {
	if it.tensor != nil {
		return it.tensor.ReadChunk(it.index, buf)
	}
	c := codec.Chunk{Data: work.Sized(buf, it.Size)}
	_, err := io.ReadFull(io.NewSectionReader(it.data, 0, int64(it.Size)), c.Data)
	return c, err
}

// holds reports whether a tensor's chunk would be found stored already.
func (a *addition) holds(s *chunk.Scratch, it *item, plain codec.Chunk) (bool, error) {
	if it.tensor == nil {
		return false, nil
	}
	twin := it.tensor.twin
	if files, madeUp := a.to.(*unwritten); !madeUp {
		if held, err := a.to.Holds(merkle.KindChunk, merkle.Sum(plain.Data)); held || err != nil {
			return held, err
		}
	} else if earlier := files.chunks[it.ID].tensor; earlier != nil {
		twin = earlier
	}
	if twin == nil {
		return false, nil
	}
	other, err := twin.ReadChunk(it.index, s.Base)
	s.Base = other.Data
	return bytes.Equal(other.Data, plain.Data), err
}

// encode codes a chunk as a store's writer would without a recipe.
func (a *addition) encode(s *chunk.Scratch, it *item, plain codec.Chunk) (o outcome, err error) {
	var chain []index.Copy
	if it.tensor != nil {
		chain, err = a.chain(it.tensor.base.Chunk(it.index))
	}
	if err == nil {
		o, err = a.encodeAgainst(s, plain, chain)
	}
	if err != nil || !chunk.UsesBase(o.method) {
		return o, err
	}
	back, _ := repo.Skip(chain, len(s.Encoded), it.Size)
	if back == 0 {
		return o, nil
	}
	far, err := a.encodeAgainst(s, plain, chain[back:])
	far.near = o.near
	return far, err
}

// chain returns nil for the zero ID, and for a chunk that cannot be read.
func (a *addition) chain(id merkle.ID) ([]index.Copy, error) {
	if held, err := a.to.Holds(merkle.KindChunk, id); !held {
		return nil, err
	}
	return a.to.Chain(id)
}

// encodeAgainst codes plain into s.Encoded, against chain[0] if there is one.
func (a *addition) encodeAgainst(s *chunk.Scratch, plain codec.Chunk, chain []index.Copy) (o outcome, err error) {
	var base codec.Chunk
	if len(chain) > 0 {
		base, err = a.to.ReadUnchecked(s, chain[0].ID, s.Base)
		s.Base = base.Data
		if errors.Is(err, fault.ErrCorrupt) {
			base = codec.Chunk{}
		} else if err != nil {
			return o, err
		}
	}
	s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, base)
	return outcomeOf(plain, s.Encoded, 1), nil
}

// outcomeOf describes a payload that has so many needs, if it has any.
func outcomeOf(plain codec.Chunk, payload []byte, needs int) outcome {
	e := pack.ChunkEntry(merkle.ID{}, plain, payload, make([]chunk.Need, needs)...)
	ratio := float64(e.Footprint()) / float64(e.Size)
	return outcome{method: e.Method, ratio: ratio, near: ratio}
}

// tryRecipe replaces the item's outcome if a writer would keep the prediction instead.
func (a *addition) tryRecipe(s *chunk.Scratch, it *item, plain codec.Chunk) error {
	t := it.tensor
	if t == nil || t.Plan == nil {
		return nil
	}
	for _, id := range t.Plan.Bases(it.index) {
		chain, err := a.chain(id)
		if chain == nil || !repo.HasRoom(t.Plan.Method, chain) {
			return err
		}
	}
	payload, bases, err := source.NewBases(a.to).Predict(s, t.Plan, it.index, t.Start(it.index), plain)
	if payload == nil {
		return err
	}
	predicted, size := outcomeOf(plain, payload, len(bases)+1), float64(it.Size)
	if chunk.WorthARecipe(int64(predicted.ratio*size), int64(it.near*size)) {
		s.Encoded = s.Coder.Encode(s.Encoded[:0], codec.Chunk{Data: t.Plan.Recipe}, codec.Chunk{})
		predicted.ratio += float64(len(s.Encoded)) / float64(t.Size)
		it.outcome = predicted
	}
	return nil
}
