package repo

import (
	"cmp"
	"fmt"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// voters is how many tensors decide on a piece of advice. The odd tensor of a full fine-tune has a recipe too.
const voters = 3

// Notes returns advice on what the Writer has committed: whether a predictor would store it
// in far less space. That is tried, on a few small tensors. It cannot fail. No Put may run beside it.
func (w *Writer) Notes() (notes []string) {
	tensors := w.denseMatrices()
	// The smallest are the quickest to try. Ties go by ID, which is as good as chance.
	slices.SortFunc(tensors, func(a, b *merkle.Tensor) int { return cmp.Or(cmp.Compare(a.Size, b.Size), a.ID.Compare(b.ID)) })
	tensors = tensors[:min(len(tensors), voters)]
	trial := &recipeTrial{writer: w}
	for _, p := range chunk.Predictors() {
		if p.NewFinder != nil && trial.halvesMost(p, tensors) {
			notes = append(notes, fmt.Sprintf("this looks like %s: `mstore optimize` can store it in far less space", p.Finds))
		}
	}
	return notes
}

// A recipeTrial tries predictors on what a Writer has stored. It is a [predict.Store].
type recipeTrial struct {
	writer  *Writer
	scratch chunk.Scratch
}

func (t *recipeTrial) Stored(id merkle.ID) (predict.Stored, error) {
	chain, err := t.writer.chain(id)
	if err != nil {
		return predict.Stored{}, err
	}
	return chain[0].ForFinder(chain[0].Stored), nil
}

func (t *recipeTrial) Read(id merkle.ID, buf []byte) (codec.Chunk, error) {
	c, _, err := t.writer.restore(&t.scratch, id, buf)
	return c, err
}

func (t *recipeTrial) halvesMost(p predict.Predictor, tensors []*merkle.Tensor) bool {
	finder := p.NewFinder()
	var ayes, noes int
	for _, tensor := range tensors {
		if t.halves(p, finder, tensor) {
			ayes++
		} else {
			noes++
		}
		if 2*ayes > len(tensors) || 2*noes >= len(tensors) {
			break
		}
	}
	return 2*ayes > len(tensors)
}

// halves reports whether a recipe for the tensor's first chunks, with its share of the recipe, halves the first one.
func (t *recipeTrial) halves(p predict.Predictor, finder predict.Finder, tensor *merkle.Tensor) bool {
	const maxChunks = 4
	target := predict.Tensor{Tensor: tensor, Obvious: true}
	for i := range min(len(tensor.Chunks), maxChunks) {
		target.Own = append(target.Own, i)
	}
	proposals, _ := finder.Find(t.writer.ctx, target, t)
	return slices.ContainsFunc(proposals, func(proposal predict.Proposal) bool {
		first := proposal.Chunks[0]
		now, errStored := t.Stored(tensor.Chunks[first.Index].ID)
		in, errRead := t.scratch.ReadInput(target, first, t.Read)
		if errStored != nil || errRead != nil {
			return false
		}
		payload, _ := t.scratch.Predict(p.Method, in, proposal.Recipe)
		return payload != nil && len(payload)+len(proposal.Recipe)/len(tensor.Chunks) < now.Bytes/2
	})
}

// denseMatrices returns some of the matrices whose first chunk the Writer has stored as a dense delta.
func (w *Writer) denseMatrices() (matrices []*merkle.Tensor) {
	const (
		minRows    = 64 // fewer show no pattern
		minColumns = 16
		maxTensors = 1024
	)
	seen := 0
	for key, c := range w.written {
		if !isTensorNode(c) {
			continue
		}
		seen++
		if seen > maxTensors {
			break
		}
		t, err := merkle.LoadTensor(ownNodes{w}, key.ID)
		if err != nil || len(t.Chunks) == 0 || len(t.Shape) < 2 || t.Shape[0] < minRows {
			continue
		}
		dtype, first := codec.TypeOf(t.DType), w.written[pack.ChunkKey(t.Chunks[0].ID)]
		wide := dtype.IsFloat() && uint64(t.Size)/t.Shape[0] >= uint64(minColumns*dtype.Width())
		if wide && first != nil && first.Work() == chunk.DenseWork && !chunk.HasRecipe(first.Method) {
			matrices = append(matrices, t)
		}
	}
	return matrices
}

// isTensorNode reports whether c is the top node of a tensor, and not a page of a long one.
func isTensorNode(c *index.Copy) bool {
	if c == nil || c.Kind != pack.Node || len(c.Data) == 0 || merkle.Kind(c.Data[0]) != merkle.KindTensor {
		return false
	}
	n, err := merkle.DecodeNode(c.Data)
	return err == nil && len(n.Head) > 0
}

// ownNodes reads the Writer's own nodes from memory.
type ownNodes struct{ *Writer }

func (w ownNodes) Node(id merkle.ID) (*merkle.Node, error) {
	if c := w.written[pack.NodeKey(id)]; c != nil {
		return merkle.DecodeNode(c.Data)
	}
	return w.Writer.Node(id)
}
