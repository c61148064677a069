package repo

import (
	"cmp"
	"slices"

	"mstore/internal/codec"
	"mstore/internal/index"
	"mstore/internal/lowrank"
	"mstore/internal/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A probe takes about as long as adding a megabyte, so this keeps them well under 1% of an add.
const (
	bytesPerProbe = 256 << 20
	maxProbes     = 4
)

// A suspect is a matrix whose first chunk the Writer has stored as a delta.
type suspect struct {
	first *index.Copy
	cols  int
}

// Notes returns advice on what the Writer has committed: whether it looks like a
// merged LoRA. It costs a millisecond or two, and cannot fail. No Put may run beside it.
func (w *Writer) Notes() []string {
	suspects, size := w.suspects()
	// The smallest are the quickest to read back. Ties go by ID, which is as good as chance.
	slices.SortFunc(suspects, func(a, b suspect) int { return cmp.Or(a.first.Size-b.first.Size, a.first.ID.Compare(b.first.ID)) })
	var s source.Scratch
	for _, t := range suspects[:min(len(suspects), 1+size/bytesPerProbe, maxProbes)] {
		plain, _, err := w.restore(&s, t.first.ID, nil)
		if err != nil {
			return nil
		}
		base, _, err := w.restore(&s, t.first.Base(), nil)
		if err == nil && lowrank.Probe(t.cols, []lowrank.Pair{{Plain: plain, Base: base}}) == lowrank.Likely {
			return []string{"this looks like a merged LoRA: `mstore optimize` can store it in far less space"}
		}
	}
	return nil
}

// suspects also returns the size of their tensors.
func (w *Writer) suspects() (all []suspect, size int) {
	const minRows = 64 // fewer hide the usual ranks
	for key, c := range w.written {
		if key.Kind != pack.Node || c == nil || len(c.Data) == 0 || merkle.Kind(c.Data[0]) != merkle.KindTensor {
			continue
		}
		n, err := merkle.DecodeNode(c.Data)
		if err != nil || len(n.Head) == 0 {
			continue // a page of a long tensor
		}
		t, err := merkle.LoadTensor(ownNodes{w}, key.ID)
		if err != nil || len(t.Chunks) == 0 {
			continue
		}
		first, cols := w.written[pack.Key{Kind: pack.Chunk, ID: t.Chunks[0].ID}], lowrank.Columns(codec.TypeOf(t.DType), t.Shape)
		if first != nil && cols > 0 && t.Shape[0] >= minRows && LinkWork(&first.Entry) == denseWork && first.Method != codec.LowRank {
			all, size = append(all, suspect{first, cols}), size+int(t.Size)
		}
	}
	return all, size
}

// ownNodes reads the Writer's own nodes from memory.
type ownNodes struct{ *Writer }

func (w ownNodes) Node(id merkle.ID) (*merkle.Node, error) {
	if c := w.written[pack.Key{Kind: pack.Node, ID: id}]; c != nil {
		return merkle.DecodeNode(c.Data)
	}
	return w.Writer.Node(id)
}
