package view

import (
	"slices"
	"sync"

	"mstore/internal/chunk/codec"
	"mstore/merkle"
)

// minRun is the fewest neighbouring values that can be recognised.
const minRun = 16

// A matrix is a shape in two dimensions. A flat one has a single row.
type matrix struct{ rows, cols int64 }

// matrixOf keeps the last dimension for the columns, and more if that is very short. Of a block type, count is in bytes.
func matrixOf(shape []uint64, count int64) matrix {
	rows := int64(1)
	for _, dim := range shape[:max(len(shape)-1, 0)] {
		if dim == 0 || dim > uint64(count/rows/minRun) || count/rows%int64(dim) != 0 {
			break
		}
		rows *= int64(dim)
	}
	return matrix{rows, count / rows}
}

func (m matrix) flat() bool { return m.rows == 1 }

// A tensor is one of the source's, with what searches have learnt about it.
type tensor struct {
	*merkle.Tensor
	source
	matrix
	name name

	mu    sync.Mutex
	heads [][]float32 // for each of its steps, the values from its start on
	seeds [][]uint64  // for each of its steps; see seedAt
}

// steps returns the distances at which a copy may take its values: along a row, and down a column.
func (t *tensor) steps() []int64 {
	if t.rows < minRun {
		return []int64{1}
	}
	return []int64{1, t.cols}
}

// A place is where a run of values starts in a tensor.
type place struct {
	*tensor
	offset, step int64
}

// room returns how long a run may be.
func (p place) room() int64 {
	if p.offset < 0 || p.offset >= p.len {
		return 0
	}
	return (p.len-1-p.offset)/p.step + 1
}

// after returns the place n values further along the run.
func (p place) after(n int64) place { return p.moved(n * p.step) }

func (p place) moved(elements int64) place { return place{p.tensor, p.offset + elements, p.step} }

// lineStride returns the distance to the next row, or for a run down a column, to the next column.
func (p place) lineStride() int64 {
	if p.step == 1 {
		return p.cols
	}
	return 1
}

// values fills dst with a run's first values, as toNumbers gives them.
func (m *Matcher) values(dst []float32, p place) error {
	width := int64(p.typ.Width())
	for len(dst) > 0 {
		data, err := m.read(p.Chunks[p.offset/p.chunkLen])
		if err != nil {
			return err
		}
		data = data[p.offset%p.chunkLen*width:]
		n := min(int64(len(dst)), (int64(len(data))/width-1)/p.step+1)
		if p.step == 1 {
			toNumbers(dst[:n], data, p.typ)
		} else {
			for i := range n {
				toNumbers(dst[i:i+1], data[i*p.step*width:], p.typ)
			}
		}
		dst, p = dst[n:], p.after(n)
	}
	return nil
}

// headsOf returns t.heads, which is nil if the allowance does not cover reading them.
func (m *Matcher) headsOf(t *tensor) ([][]float32, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.heads != nil || !m.spend(int64(t.Chunks[0].Size)) {
		return t.heads, nil
	}
	var heads [][]float32
	for _, step := range t.steps() {
		p := place{t, 0, step}
		// The first chunk will do, unless it has very few rows.
		head := make([]float32, min(p.room(), windowLen, max(t.chunkLen/step, 2*minRun)))
		if err := m.values(head, p); err != nil {
			return nil, err
		}
		heads = append(heads, head)
	}
	t.heads = heads
	return heads, nil
}

// A tensorList holds a source's tensors, and finds them by parts of their names.
type tensorList struct {
	all                []*tensor
	byNumbers, byWords map[string][]*tensor // the latter in the order of their numbers
	byLayer            map[string][]*tensor
	seedStride         int64
}

func listTensors(v *merkle.Version) *tensorList {
	l := &tensorList{byNumbers: map[string][]*tensor{}, byWords: map[string][]*tensor{}, byLayer: map[string][]*tensor{}}
	seen := map[merkle.ID]bool{}
	var total int64
	for _, set := range v.Sets {
		for _, named := range set.Tensors {
			t := newTensor(named)
			if t == nil || seen[t.ID] {
				continue
			}
			seen[t.ID], total = true, total+t.len
			l.all = append(l.all, t)
			l.byNumbers[t.name.numbers] = append(l.byNumbers[t.name.numbers], t)
			l.byWords[t.name.words] = append(l.byWords[t.name.words], t)
			l.byLayer[t.name.layer()] = append(l.byLayer[t.name.layer()], t)
		}
	}
	for _, alike := range l.byWords {
		slices.SortStableFunc(alike, byNumbers)
	}
	l.seedStride = max(minSeedStride, total/maxSeeds)
	return l
}

// newTensor returns nil for one that no view can use.
func newTensor(named merkle.Named) *tensor {
	typ := codec.TypeOf(named.DType)
	width, chunkSize := int64(typ.Width()), int64(merkle.ChunkSize(named.Shape, named.Size))
	count := named.Size / width
	if count < minRun || count > maxLen || named.Size%width != 0 || chunkSize%width != 0 {
		return nil
	}
	return &tensor{Tensor: named.Tensor, source: source{typ, count, chunkSize / width}, matrix: matrixOf(named.Shape, count), name: splitName(named.Name)}
}
