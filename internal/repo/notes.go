package repo

import (
	"cmp"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict/lowrank"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// probes is how many tensors vote. The odd tensor of a full fine-tune looks low-rank too.
const probes = 3

// A suspect is a matrix whose first chunk the Writer has stored as a delta.
type suspect struct {
	first *index.Copy
	cols  int
}

// Notes returns advice on what the Writer has committed: whether it looks like a
// merged LoRA. It costs a few milliseconds, and cannot fail. No Put may run beside it.
func (w *Writer) Notes() []string {
	suspects := w.suspects()
	// The smallest are the quickest to read back. Ties go by ID, which is as good as chance.
	slices.SortFunc(suspects, func(a, b suspect) int { return cmp.Or(a.first.Size-b.first.Size, a.first.ID.Compare(b.first.ID)) })
	var s source.Scratch
	var ayes, noes int
	voters := suspects[:min(len(suspects), probes)]
	for _, t := range voters {
		if w.looksLowRank(&s, t) {
			ayes++
		} else {
			noes++
		}
		if 2*ayes > len(voters) {
			return []string{"this looks like a merged LoRA: `mstore optimize` can store it in far less space"}
		} else if 2*noes >= len(voters) {
			break
		}
	}
	return nil
}

func (w *Writer) looksLowRank(s *source.Scratch, t suspect) bool {
	base, _, err := w.restore(s, t.first.Base(), s.Base)
	if s.Base = base.Data; err != nil {
		return false
	}
	plain, err := w.apply(s, []index.Copy{*t.first}, codec.Chunk{Type: base.Type, Data: append(s.Plain[:0], base.Data...)})
	s.Plain = plain.Data
	return err == nil && lowrank.Probe(t.cols, []lowrank.Pair{{Plain: plain, Base: base}}) == lowrank.Likely
}

func (w *Writer) suspects() (all []suspect) {
	const (
		minRows    = 64 // fewer hide the usual ranks
		maxTensors = 1024
	)
	var seen int
	for key, c := range w.written {
		if key.Kind != pack.Node || c == nil || len(c.Data) == 0 || merkle.Kind(c.Data[0]) != merkle.KindTensor {
			continue
		}
		n, err := merkle.DecodeNode(c.Data)
		if err != nil || len(n.Head) == 0 {
			continue // a page of a long tensor
		}
		if seen++; seen > maxTensors {
			break
		}
		t, err := merkle.LoadTensor(ownNodes{w}, key.ID)
		if err != nil || len(t.Chunks) == 0 {
			continue
		}
		first, cols := w.written[pack.Key{Kind: pack.Chunk, ID: t.Chunks[0].ID}], lowrank.Columns(codec.TypeOf(t.DType), t.Shape)
		if first != nil && cols > 0 && t.Shape[0] >= minRows && LinkWork(&first.Entry) == denseWork && first.Method != codec.LowRank {
			all = append(all, suspect{first, cols})
		}
	}
	return all
}

// ownNodes reads the Writer's own nodes from memory.
type ownNodes struct{ *Writer }

func (w ownNodes) Node(id merkle.ID) (*merkle.Node, error) {
	if c := w.written[pack.Key{Kind: pack.Node, ID: id}]; c != nil {
		return merkle.DecodeNode(c.Data)
	}
	return w.Writer.Node(id)
}
