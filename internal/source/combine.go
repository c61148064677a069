package source

import (
	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/merkle"
)

// A Union is a [Source] with all that its members have. It must have at least one.
type Union []Source

// holder returns the first member that has an object, or else the last, to say so.
func (u Union) holder(kind merkle.Kind, id merkle.ID) Source {
	for _, src := range u[:len(u)-1] {
		if ok, err := src.Holds(kind, id); ok || err != nil {
			return src
		}
	}
	return u[len(u)-1]
}

// Node implements [merkle.Nodes].
func (u Union) Node(id merkle.ID) (*merkle.Node, error) {
	return u.holder(merkle.KindVersion, id).Node(id)
}

// Holds implements [Source].
func (u Union) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	return u.holder(kind, id).Holds(kind, id)
}

// Read implements [Source].
func (u Union) Read(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return u.holder(merkle.KindChunk, id).Read(s, id, buf)
}

// ReadUnchecked implements [Source].
func (u Union) ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return u.holder(merkle.KindChunk, id).ReadUnchecked(s, id, buf)
}

// BaseCache implements [Source].
func (u Union) BaseCache() *chunk.BaseCache { return u[0].BaseCache() }

// Sketch implements [Source].
func (u Union) Sketch(tensor merkle.ID) (*sketch.Sketch, error) {
	return u.holder(merkle.KindTensor, tensor).Sketch(tensor)
}

// Similar implements [Source].
func (u Union) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	for _, src := range u {
		matches, err := src.Similar(q, limit)
		if err != nil {
			return nil, err
		}
		for _, m := range matches {
			best = sketch.Keep(best, m, limit)
		}
	}
	return best, nil
}

// A Subset is a [Source] that admits to only some of another's versions. It
// stands in for a receiver that cannot be asked.
type Subset struct {
	Source
	table  *sketch.Table
	nodes  map[merkle.ID]bool
	chunks map[merkle.ID]bool
}

// NewSubset returns a Subset of src with no versions.
func NewSubset(src Source) *Subset {
	return &Subset{src, sketch.NewTable(), map[merkle.ID]bool{}, map[merkle.ID]bool{}}
}

// Admit adds the tree under a node. It must not run beside any other method.
func (s *Subset) Admit(id merkle.ID) error {
	if s.nodes[id] {
		return nil
	}
	s.nodes[id] = true
	n, err := s.Node(id)
	if err != nil {
		return err
	}
	for _, e := range n.Entries {
		if e.Kind == merkle.KindChunk {
			s.chunks[e.ID] = true
		} else if err := s.Admit(e.ID); err != nil {
			return err
		}
	}
	if n.Kind != merkle.KindTensor {
		return nil
	}
	sk, err := s.Sketch(id)
	s.table.Insert(id, sk)
	return err
}

// Holds implements [Source].
func (s *Subset) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		return s.chunks[id], nil
	}
	return s.nodes[id], nil
}

// Similar implements [Source].
func (s *Subset) Similar(q *sketch.Query, limit int) ([]sketch.Match, error) {
	return s.table.Similar(q, limit)
}
