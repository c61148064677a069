package sync

import (
	"context"
	"errors"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file lets a store keep a chunk as a delta although it had to travel alone, because only
// the store has its base. The store names its relatives in the reply to match. The client hands
// one back with each such chunk, since the store sees no tree before the commit.

// A relativeChunk is a chunk of one of the receiver's tensors. The zero value means none.
type relativeChunk struct {
	tensor merkle.ID
	index  int
}

// match also says whether the store wants its relatives handed back. A bucket would have to download them.
func (p *storePeer) match(ctx context.Context, req matchRequest) (matchReply, error) {
	reply, err := p.baseFinder.match(ctx, req)
	reply.Rebases = !p.receiver.repo.Distant()
	return reply, err
}

// noteRelatives gives each lacking chunk of the tensors its place in the receiver's closest relative.
func (p *plan) noteRelatives(tensors []*lackingTensor) {
	p.relatives = map[merkle.ID]relativeChunk{}
	for _, n := range tensors {
		for i, c := range n.tensor.Chunks {
			if len(n.Relatives) > 0 && p.lacking[c.ID] {
				p.relatives[c.ID] = relativeChunk{n.Relatives[0], i}
			}
		}
	}
}

// A rebaser stores the chunks of one request. It is safe for concurrent use.
type rebaser struct {
	src  source.Source // what the client may see, and so the only place for a base
	last atomic.Pointer[merkle.Tensor]
}

// put is [repo.Writer.PutEncoded], but codes a chunk anew if it came alone and has a base here.
func (r *rebaser) put(w *repo.Writer, s *chunk.Scratch, c *dataFrame) (codec.Chunk, error) {
	base, err := r.baseOf(c)
	if err != nil {
		return codec.Chunk{}, err
	}
	if base.IsZero() {
		return w.PutEncoded(s, &c.Encoded)
	}
	plain, err := s.Decode(&c.Encoded)
	if err != nil {
		return plain, err
	}
	if fresh, err := w.Reserve(c.ID); !fresh {
		return plain, err
	}
	_, err = w.Put(s, c.ID, plain, base)
	return plain, err
}

// baseOf returns the zero ID unless the chunk came alone, and names a relative that is here.
func (r *rebaser) baseOf(c *dataFrame) (merkle.ID, error) {
	if c.relative.tensor.IsZero() || chunk.UsesBase(codec.MethodOf(c.Payload)) {
		return merkle.ID{}, nil
	}
	t, err := r.load(c.relative.tensor)
	if t == nil {
		return merkle.ID{}, err
	}
	base := source.Base{Tensor: t}.Chunk(c.relative.index)
	if held, err := r.src.Holds(merkle.KindChunk, base); !held {
		return merkle.ID{}, err
	}
	return base, nil
}

// load returns nil for what is absent, damaged or no tensor.
func (r *rebaser) load(id merkle.ID) (*merkle.Tensor, error) {
	if t := r.last.Load(); t != nil && t.ID == id {
		return t, nil
	}
	if held, err := r.src.Holds(merkle.KindTensor, id); !held {
		return nil, err
	}
	t, err := merkle.LoadTensor(r.src, id)
	if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, merkle.ErrInvalid) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	r.last.Store(t)
	return t, nil
}
