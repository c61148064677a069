package derive

import (
	"io"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/work"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Tensor is one of the version's that plans are sought for.
type Tensor struct {
	predict.Target
	ID   merkle.ID // zero if it has not been hashed
	Need Need
	Base merkle.ID // with MayGain, the tensor that it has as a base, if that is known

	sketch *sketch.Sketch // if it is at hand
}

// A Need says how much a tensor could gain from a plan.
type Need int

// The needs, in rising order.
const (
	NoNeed    Need = iota // it is stored already, is tiny, or has a base that leaves little
	MayGain               // it has a relative as its base, as a fine-tune's tensors do
	HasNoBase             // it has no base, or one that is of no use
)

// minPlanned is the size below which a recipe cannot pay for naming its bases.
const minPlanned = 512

// NeedOf judges a tensor by the base that the ordinary search has found for it.
func NeedOf(t *Tensor, q *sketch.Query, base source.Base) Need {
	const sparse = 0.5 // bits per value
	switch {
	case t.Size < minPlanned:
		return NoNeed
	case base.Tensor == nil || elements(base.Tensor.Shape) < elements(t.Shape):
		return HasNoBase
	case q == nil || base.Cost < sparse && q.Related(base.Cost):
		return NoNeed
	case !q.Related(base.Cost) || !codec.TypeOf(t.DType).IsFloat(): // two quantised relatives share little
		return HasNoBase
	}
	return MayGain
}

// WorthASearch reports whether enough bytes of a version's tensors have found no base for an
// add to look for a source. A fine-tune with a new head does not get there.
func WorthASearch(withoutBase, versionSize int64) bool {
	const enough, enoughShare = 256 << 10, 512
	return withoutBase > 0 && withoutBase >= min(enough, versionSize/enoughShare)
}

func elements(shape []uint64) uint64 {
	n := uint64(1)
	for _, dim := range shape {
		n *= dim
	}
	return n
}

func (t *Tensor) chunkSize() int64 { return int64(merkle.ChunkSize(t.Shape, t.Size)) }

func (t *Tensor) chunks() int { return int((t.Size + t.chunkSize() - 1) / t.chunkSize()) }

// Start returns where chunk i starts, as in [predict.Input].
func (t *Tensor) Start(i int) int64 {
	return int64(i) * t.chunkSize() / int64(codec.TypeOf(t.DType).Width())
}

// ReadChunk returns chunk i. It takes buf over.
func (t *Tensor) ReadChunk(i int, buf []byte) (codec.Chunk, error) {
	offset := int64(i) * t.chunkSize()
	c := codec.Chunk{Type: codec.TypeOf(t.DType), Data: work.Sized(buf, int(min(t.chunkSize(), t.Size-offset)))}
	_, err := io.ReadFull(io.NewSectionReader(t.Data, offset, int64(len(c.Data))), c.Data)
	return c, err
}

// Label returns what the tensor's sketch says beside its values.
func (t *Tensor) Label() sketch.Label { return sketch.LabelOf(t.Name, t.DType, t.Shape) }

// Sketch returns the tensor's sketch, or nil if it is too small. It reads the first chunk into s.Plain if it must.
func (t *Tensor) Sketch(s *chunk.Scratch) (*sketch.Sketch, error) {
	if t.sketch != nil || !sketch.Worthwhile(codec.TypeOf(t.DType), int(min(t.Size, t.chunkSize()))) {
		return t.sketch, nil
	}
	first, err := t.ReadChunk(0, s.Plain)
	s.Plain = first.Data
	if err == nil {
		t.sketch = sketch.New(t.Label(), first)
	}
	return t.sketch, err
}

// TargetsOf returns the tensors of a version that src has, each once, with no Need.
func TargetsOf(src source.Source, v *merkle.Version) (targets []*Tensor) {
	seen, reader := map[merkle.ID]bool{}, &chunkReader{src: src}
	for _, set := range v.Sets {
		for _, t := range set.Tensors {
			if seen[t.ID] {
				continue
			}
			seen[t.ID] = true
			stored, _ := src.Sketch(t.ID) // it only spares reading
			target := predict.Target{Set: set.Name, Name: t.Name, DType: t.DType, Shape: t.Shape, Size: t.Size, Data: storedTensor{reader, t.Tensor}}
			targets = append(targets, &Tensor{Target: target, ID: t.ID, sketch: stored})
		}
	}
	return targets
}

// A storedTensor reads a tensor's bytes from its chunks.
type storedTensor struct {
	reader *chunkReader
	*merkle.Tensor
}

func (t storedTensor) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		at := offset + int64(n)
		if at < 0 || at >= t.Size {
			return n, io.EOF
		}
		size := int64(t.Chunks[0].Size)
		var copied int
		copied, err = t.reader.readAt(p[n:], t.Chunks[at/size].ID, int(at%size))
		n += copied
	}
	return n, err
}

// A chunkReader serves small reads from the chunks that it has decoded last.
type chunkReader struct {
	src       source.Source
	scratches sync.Pool
}

func (r *chunkReader) readAt(p []byte, id merkle.ID, offset int) (n int, err error) {
	s, _ := r.scratches.Get().(*chunk.Scratch)
	if s == nil {
		s = new(chunk.Scratch)
	}
	defer r.scratches.Put(s)
	load := func(id merkle.ID, buf []byte) (codec.Chunk, error) { return r.src.ReadUnchecked(s, id, buf) }
	err = r.src.BaseCache().With(s, []merkle.ID{id}, load, func(chunks []codec.Chunk) error {
		if offset >= len(chunks[0].Data) {
			return io.ErrUnexpectedEOF
		}
		n = copy(p, chunks[0].Data[offset:])
		return nil
	})
	return n, err
}
