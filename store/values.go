package store

import (
	"encoding/json"
	"fmt"
	"math"

	"mstore/internal/chunk"
	"mstore/internal/lib/work"
	"mstore/internal/source"
	"mstore/internal/values"
	"mstore/merkle"
)

// ValueStats say how values B differ from values A, as numbers: 0 equals -0, NaN
// equals NaN, and a value that was only widened equals itself.
type ValueStats struct {
	Compared  int64   `json:"compared"`
	Changed   int64   `json:"changed"`
	NonFinite int64   `json:"non_finite"` // of Changed: those from or to a NaN or an infinity, which the rest leave out
	MaxChange float64 `json:"max_change"` // the largest |b-a|
	DeltaNorm float64 `json:"delta_norm"` // the Euclidean norm of B-A
	BaseNorm  float64 `json:"base_norm"`  // that of A, over the tensors in which a value changed
}

func (s *ValueStats) add(t ValueStats) { (*values.Stats)(s).Add(values.Stats(t)) }

// ChangedShare returns the share of the values that changed, from 0 to 1.
func (s ValueStats) ChangedShare() float64 { return float64(s.Changed) / float64(max(s.Compared, 1)) }

// RelativeNorm returns DeltaNorm over BaseNorm. It is +Inf for a change from all zeros.
func (s ValueStats) RelativeNorm() float64 {
	if s.DeltaNorm == 0 {
		return 0
	}
	return s.DeltaNorm / s.BaseNorm
}

// MarshalJSON adds changed_share, and relative_norm, which is null where it is infinite.
func (s ValueStats) MarshalJSON() ([]byte, error) {
	type fields ValueStats
	relative := new(s.RelativeNorm())
	if math.IsInf(*relative, 0) {
		relative = nil
	}
	return json.Marshal(struct {
		Share    float64  `json:"changed_share"`
		Relative *float64 `json:"relative_norm"`
		fields
	}{s.ChangedShare(), relative, fields(s)})
}

// A TensorStatus says what became of a tensor.
type TensorStatus string

// The statuses. They go by dtype, shape and bytes, so a tensor that was only
// widened has changed although none of its values has.
const (
	TensorUnchanged TensorStatus = "unchanged"
	TensorChanged   TensorStatus = "changed"
	TensorAdded     TensorStatus = "added"
	TensorRemoved   TensorStatus = "removed"
)

// A TensorSide is a tensor as one of two versions has it.
type TensorSide struct {
	Name  string   `json:"name"`
	DType string   `json:"dtype"`
	Shape []uint64 `json:"shape"`
	Size  int64    `json:"size"`
}

// A TensorDiff says how one tensor differs.
type TensorDiff struct {
	Set          string       `json:"set,omitempty"` // empty unless there are several weight sets
	Name         string       `json:"name"`          // in B, or else in A
	Status       TensorStatus `json:"status"`
	A            *TensorSide  `json:"a,omitempty"`
	B            *TensorSide  `json:"b,omitempty"`
	ChangedBytes int64        `json:"changed_bytes"`     // of B's chunks that differ
	Stats        *ValueStats  `json:"stats,omitempty"`   // nil where values were not compared
	Skipped      string       `json:"skipped,omitempty"` // why a changed tensor's values cannot be compared
}

// FullName returns the name as [Diff] writes it: "set:name" where there are several sets.
func (t *TensorDiff) FullName() string { return qualified(t.Set, t.Name) }

func qualified(set, name string) string {
	if set == "" {
		return name
	}
	return set + ":" + name
}

// A TensorSum sums up some tensors. The zero value is that of none.
type TensorSum struct {
	Changed   int        `json:"changed_tensor_count"`
	Unchanged int        `json:"unchanged_tensor_count"`
	Added     int        `json:"added_tensor_count"`
	Removed   int        `json:"removed_tensor_count"`
	Skipped   int        `json:"skipped_tensor_count"` // of Changed
	Stats     ValueStats `json:"stats"`
}

// Add takes in one more tensor.
func (s *TensorSum) Add(t *TensorDiff) {
	switch t.Status {
	case TensorChanged:
		s.Changed++
	case TensorUnchanged:
		s.Unchanged++
	case TensorAdded:
		s.Added++
	case TensorRemoved:
		s.Removed++
	}
	if t.Skipped != "" {
		s.Skipped++
	} else if t.Stats != nil {
		s.Stats.add(*t.Stats)
	}
}

// A LayerDiff sums up the tensors of one layer.
type LayerDiff struct {
	Set  string `json:"set,omitempty"` // empty unless there are several weight sets
	Name string `json:"name"`
	TensorSum
}

// FullName returns the name as [Diff] writes it.
func (l *LayerDiff) FullName() string { return qualified(l.Set, l.Name) }

// A ValueDiff says how far the values of version B are from those of version A.
// Its lists are in the order of names, with layers.2 before layers.10.
type ValueDiff struct {
	Total   TensorSum    `json:"total"`
	Layers  []LayerDiff  `json:"layers"`
	Tensors []TensorDiff `json:"tensors"`
}

// ValueOptions say how [DiffValues] works.
type ValueOptions struct {
	HashesOnly bool // read no chunk, and leave changed tensors without Stats
	Progress   Progress
}

// DiffValues compares the numbers in two versions' tensors, in any two dtypes. It
// reads only the tensors that differ, a chunk at a time on every core.
//
// Unlike [Diff], it follows a tensor that was renamed: one whose name gained or
// lost a prefix, or whose bytes are the same. Where rows were added or dropped at
// the end, it compares those that both have.
func DiffValues(a, b *Version, opts ValueOptions) (*ValueDiff, error) {
	versions, trees := [2]*Version{a, b}, [2]*merkle.Version{}
	err := work.Each(b.opened().Context, len(trees), func(_ *struct{}, i int) (err error) {
		trees[i], err = versions[i].Tree()
		return err
	})
	if err != nil {
		return nil, err
	}
	pairs := values.Match(trees[0], trees[1])
	d := &ValueDiff{Layers: []LayerDiff{}, Tensors: make([]TensorDiff, len(pairs))}
	var plan []*comparison
	planned := map[[2]merkle.ID]*comparison{} // tied tensors are read once
	for i, p := range pairs {
		t := &d.Tensors[i]
		*t = describePair(p)
		if t.Status != TensorChanged || t.Skipped != "" || opts.HashesOnly {
			continue
		}
		key := [2]merkle.ID{p.A.ID, p.B.ID}
		if planned[key] == nil {
			planned[key] = &comparison{Pair: p}
			plan = append(plan, planned[key])
		}
		t.Stats = &planned[key].stats
	}
	if err := measure(versions, plan, opts.Progress); err != nil {
		return nil, err
	}
	d.sumUp()
	return d, nil
}

func (d *ValueDiff) sumUp() {
	layers := map[[2]string]int{}
	for i := range d.Tensors {
		t := &d.Tensors[i]
		if t.Stats != nil {
			t.Stats = new(*t.Stats) // a copy, because the pointer would keep both trees alive
		}
		key := [2]string{t.Set, merkle.Layer(t.Name)}
		if _, seen := layers[key]; !seen {
			d.Layers = append(d.Layers, LayerDiff{Set: key[0], Name: key[1]})
			layers[key] = len(d.Layers) - 1
		}
		d.Layers[layers[key]].Add(t)
		d.Total.Add(t)
	}
}

// describePair says all that the trees tell.
func describePair(p values.Pair) TensorDiff {
	side := func(t merkle.Named) *TensorSide {
		if t.Tensor == nil {
			return nil
		}
		return &TensorSide{t.Name, t.DType, t.Shape, t.Size}
	}
	t := TensorDiff{Set: p.Set, Name: p.Name(), A: side(p.A), B: side(p.B)}
	switch {
	case t.A == nil:
		t.Status, t.ChangedBytes = TensorAdded, t.B.Size
	case t.B == nil:
		t.Status = TensorRemoved
	case p.A.ID == p.B.ID:
		n, _ := values.Count(t.B.Shape)
		t.Status, t.Stats = TensorUnchanged, &ValueStats{Compared: max(n, 0)}
	default:
		t.Status, t.Skipped = TensorChanged, whyIncomparable(p)
		for i, c := range p.B.Chunks {
			if i >= len(p.A.Chunks) || c.ID != p.A.Chunks[i].ID {
				t.ChangedBytes += int64(c.Size)
			}
		}
	}
	return t
}

func whyIncomparable(p values.Pair) string {
	for _, t := range []merkle.Named{p.A, p.B} {
		if _, ok := values.FormatOf(t.DType, t.Shape, t.Size); !ok {
			return "cannot read " + t.DType + " values"
		}
	}
	if !values.Aligned(p.A.Shape, p.B.Shape) {
		return "the shapes do not line up"
	}
	return ""
}

// A comparison is two tensors whose chunks hold the same positions, since every
// readable dtype is cut after the same number of values.
type comparison struct {
	values.Pair
	stats ValueStats
}

func measure(versions [2]*Version, plan []*comparison, progress Progress) error {
	type job struct {
		*comparison
		chunk int
		found values.Stats
	}
	var jobs []job
	var total int64
	for _, c := range plan {
		for i := range min(len(c.A.Chunks), len(c.B.Chunks)) {
			jobs, total = append(jobs, job{comparison: c, chunk: i}), total+int64(c.B.Chunks[i].Size)
		}
	}
	type worker struct {
		chunk.Scratch
		values.Comparer
		data [2][]byte
	}
	meter := work.Progress(progress).Start("comparing", total)
	err := work.Each(versions[1].opened().Context, len(jobs), func(w *worker, i int) error {
		j := &jobs[i]
		var formats [2]values.Format
		for side, t := range []merkle.Named{j.A, j.B} {
			formats[side], _ = values.FormatOf(t.DType, t.Shape, t.Size)
			c, v := t.Chunks[j.chunk], versions[side].opened()
			if side == 1 && c == j.A.Chunks[j.chunk] {
				w.data[1] = append(w.data[1][:0], w.data[0]...)
				continue
			}
			data, err := source.Reader{Source: v.Source}.Chunk(&w.Scratch, c, w.data[side])
			w.data[side] = data
			if err != nil {
				return fmt.Errorf("%s: %q: %w", v.Called, t.Name, err)
			}
		}
		j.found = w.Compare(formats[0], w.data[0], formats[1], w.data[1])
		meter.Add(int64(j.B.Chunks[j.chunk].Size))
		return nil
	})
	// Summing in order makes the last digit independent of the number of cores.
	for _, j := range jobs {
		j.stats.add(ValueStats(j.found))
	}
	for _, c := range plan {
		if c.stats.Changed == 0 {
			c.stats.BaseNorm = 0 // as for a tensor that is not read at all
		}
	}
	return err
}
