package view

import (
	"fmt"

	"mstore/merkle"
)

// A Sample is a logical tensor that a [Matcher] is to explain.
type Sample struct {
	Name string
	// Shape is in C order. If only the number of elements is known, it is one dimension.
	Shape []uint64
	// Read fills dst with the values from element start on. Any range within the tensor may be asked for.
	Read func(dst []float32, start int64) error
	// Group is 0 if Read gives the values themselves. Otherwise each aligned run of Group values, at
	// least 16, is right only up to its own offset and its own scale, of either sign.
	Group int
	// Noise is about the error of the values over their spread: up to 0.35 for two bits a value.
	Noise float32
}

// A Match is a view, with the source's tensors that it reads. It is safe for concurrent use.
type Match struct {
	View    *View
	tensors []*merkle.Tensor // one for each of the view's sources
	read    func(merkle.Chunk) ([]byte, error)
}

// Bases returns the chunks under the elements from start up to end, in the order in which a [Window] wants
// them. It returns nil if there are none, or more than [predict.MaxBases] and [predict.MaxBaseBytes] allow.
func (m *Match) Bases(start, end int64) []merkle.ID {
	var list baseList
	if !list.collect(m.View, start, end) {
		return nil
	}
	var ids []merkle.ID
	for _, ref := range list.refs {
		ids = append(ids, m.tensors[ref.source].Chunks[ref.index].ID)
	}
	return ids
}

// Floats fills dst with the view's values from element start on. It reads the source through the Matcher's cache.
func (m *Match) Floats(dst []float32, start int64) error {
	t := m.View.typ
	if start < 0 || start+int64(len(dst)) > m.View.Len() || !t.IsFloat() {
		return fmt.Errorf("a view of %d %s values has no %d floats at %d", m.View.Len(), t, len(dst), start)
	}
	var failure error
	g := gatherer{chunk: func(ref chunkRef) []byte {
		chunk := m.tensors[ref.source].Chunks[ref.index]
		data, err := m.read(chunk)
		if err != nil {
			failure = err
			return make([]byte, chunk.Size)
		}
		return data
	}}
	data := make([]byte, len(dst)*t.Width())
	g.gather(data, m.View, start)
	toFloats(dst, data, t)
	return failure
}
