package repo

import (
	"mstore/internal/chunk/sketch"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// Sketch implements source.Source.
func (v *View) Sketch(tensor merkle.ID) (*sketch.Sketch, error) {
	copies, err := v.copies(pack.SketchKey(tensor))
	if ok, err := present(err); !ok {
		return nil, err
	}
	s := new(sketch.Sketch)
	if s.Decode(copies[0].Data) != nil {
		return nil, nil
	}
	return s, nil
}

// Similar implements source.Source. A relative pays for its depth, since every
// link in a chain slows each restore.
func (v *View) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	var matches []sketch.Match
	err = v.repo.withIndex(v.ctx, func(x *index.Index) (err error) {
		matches, err = x.Similar(q, 2*limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, m := range matches {
		chain, err := v.firstChain(m.Tensor)
		if isUnusable(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		m.Cost += depthCharge(m.Cost, chain)
		best = sketch.Keep(best, m, limit)
	}
	return best, nil
}

// firstChain returns the chain of a tensor's first chunk.
func (v *View) firstChain(id merkle.ID) ([]index.Copy, error) {
	for {
		copies, err := v.copies(pack.NodeKey(id))
		if err != nil {
			return nil, err
		}
		n, err := merkle.DecodeNode(copies[0].Data)
		if err != nil || n.Kind != merkle.KindTensor || len(n.Entries) == 0 {
			return nil, missing(pack.NodeKey(id))
		}
		id = n.Entries[0].ID
		if n.Height == 0 {
			return v.chain(id)
		}
	}
}
