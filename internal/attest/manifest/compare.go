package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/text"
)

// A Problem is one difference, placed as closely as the claim allows.
type Problem struct {
	File, Tensor string
	Chunk        *int // within the tensor; against a sidecar, within the file
	Reason       string
}

// String returns the problem on one line.
func (p Problem) String() string {
	parts := slices.DeleteFunc([]string{p.File, p.Tensor}, func(s string) bool { return s == "" })
	if p.Chunk != nil {
		parts = append(parts, fmt.Sprint("chunk ", *p.Chunk))
	}
	return text.Line(strings.Join(append(parts, p.Reason), ": "))
}

// A Report is the outcome of holding files to a claim.
type Report struct {
	Problems []Problem
	Notes    []string
}

func (r *Report) problem(file, tensor, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{File: file, Tensor: tensor, Reason: fmt.Sprintf(format, args...)})
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// Compare returns the Inventory together with all that differs in got, which
// was scanned from the Match's Listing with its needs.
func (m *Match) Compare(got *Reading) Report {
	r := Report{slices.Clone(m.Inventory.Problems), slices.Clone(m.Inventory.Notes)}
	wantTensors, gotTensors := byFile(m.Tensors), byFile(got.Tensors)
	if m.Scheme > got.Scheme && m.Scheme == got.listing.OwnScheme() {
		r.note("%s uses scheme %d and this version keeps to scheme %d, so its files were checked, and not its root or tensors", m.Called, m.Scheme, got.Scheme)
		for _, want := range m.pairs {
			m.compareFile(&r, want, got, nil, gotTensors[want.name])
		}
		return r
	}
	whole := len(m.pairs) == len(m.Files) && len(m.pairs) == len(got.Files) // the files are just those claimed, by the same names
	for _, want := range m.pairs {
		whole = whole && want.Path == want.name
		m.compareFile(&r, want, got, wantTensors[want.Path], gotTensors[want.name])
	}
	sameWeights := len(m.Weights) > 0 && slices.EqualFunc(m.Weights, got.Weights, func(a, b Set) bool { return a.Root == b.Root })
	switch differ := len(r.Problems) > 0; {
	case !differ && whole && !m.Root.IsZero():
		m.compareRest(&r, got)
	case differ && sameWeights:
		r.note("the files differ, but the weights in them have the digests that %s has", m.Called)
	}
	slices.SortStableFunc(r.Problems, func(a, b Problem) int { return cmp.Compare(a.File, b.File) })
	return r
}

// compareFile reports at least one problem if the file's SHA-256 is not the one claimed.
func (m *Match) compareFile(r *Report, want pair, got *Reading, wantTensors, gotTensors []Tensor) {
	f, _ := got.File(want.name)
	before := len(r.Problems)
	if want.Size != UnknownSize && want.Size != f.Size {
		r.problem(f.Path, "", "changed: it has %d bytes instead of %d", f.Size, want.Size)
	}
	if m.sidecar != nil && got.Sidecar != nil {
		r.compareSidecar(m.sidecar, got.Sidecar, f.Path, gotTensors)
	}
	if want.SHA256 == f.SHA256 {
		return
	}
	switch damage := got.listing.Damage(f.Path); {
	case damage != "":
		r.problem(f.Path, firstCutOff(wantTensors, f.Size), "changed: %s", damage)
	case len(wantTensors) > 0 && len(gotTensors) == 0:
		r.problem(f.Path, firstCutOff(wantTensors, f.Size), "changed: its tensors can no longer be found")
	case len(wantTensors) > 0:
		if !r.compareTensors(f.Path, wantTensors, gotTensors) {
			r.problem(f.Path, "", "changed outside its tensors, such as in the header")
		}
	case len(r.Problems) == before:
		r.problem(f.Path, "", "changed")
	}
}

// compareRest runs when the files are just those claimed. Then the claim must
// not say anything else of them than what their bytes give.
func (m *Match) compareRest(r *Report, got *Reading) {
	if m.Root != got.Root {
		r.problem("", "", "the files are as listed, but their root is %s, and %s says %s", got.Root, m.Called, m.Root)
	}
	if m.Root == got.Root && m.Scheme != got.Scheme {
		r.problem("", "", "the files are as listed, but their root has scheme %d, and %s says %d", got.Scheme, m.Called, m.Scheme)
	}
	if !slices.Equal(m.Weights, got.Weights) {
		r.problem("", "", "the files are as listed, but %s has other weights digests", m.Called)
	}
	for i, want := range m.Tensors[:min(len(m.Tensors), len(got.Tensors))] {
		t := got.Tensors[i]
		if want.Set != t.Set || want.Name != t.Name || want.File != t.File || want.Offset != t.Offset || difference(want, t) != nil {
			r.problem(t.File, t.Name, "the file is as listed, but %s describes this tensor wrongly", m.Called)
			return
		}
	}
	if len(m.Tensors) != len(got.Tensors) {
		r.problem("", "", "the files are as listed, but they have %s, and %s has %d", text.Count(len(got.Tensors), "tensor"), m.Called, len(m.Tensors))
	}
}

func byFile(tensors []Tensor) map[string][]Tensor {
	files := map[string][]Tensor{}
	for _, t := range tensors {
		files[t.File] = append(files[t.File], t)
	}
	return files
}

// firstCutOff names the first tensor that does not fit in a file of the given size, if any.
func firstCutOff(tensors []Tensor, size int64) string {
	if i := slices.IndexFunc(tensors, func(t Tensor) bool { return t.Offset+t.Length > size }); i >= 0 {
		return tensors[i].Name
	}
	return ""
}

// compareTensors pairs a file's tensors by name, and reports whether any differ.
func (r *Report) compareTensors(file string, want, got []Tensor) bool {
	before, unmatched := len(r.Problems), make(map[string]*Tensor, len(got))
	for i := range got {
		unmatched[got[i].Name] = &got[i]
	}
	for _, w := range want {
		if g := unmatched[w.Name]; g == nil {
			r.problem(file, w.Name, "missing from the file")
		} else if p := difference(w, *g); p != nil {
			p.File, p.Tensor = file, w.Name
			r.Problems = append(r.Problems, *p)
		}
		delete(unmatched, w.Name)
	}
	for _, g := range got {
		if unmatched[g.Name] != nil {
			r.problem(file, g.Name, "extra in the file")
		}
	}
	return len(r.Problems) > before
}

// difference says how a tensor differs, down to its first changed chunk if the claim has chunks.
func difference(want, got Tensor) *Problem {
	switch {
	case want.DType != got.DType || !slices.Equal(want.Shape, got.Shape):
		return &Problem{Reason: fmt.Sprintf("changed: it is %s %v instead of %s %v", got.DType, got.Shape, want.DType, want.Shape)}
	case want.Length != got.Length:
		return &Problem{Reason: fmt.Sprintf("changed: it has %d bytes instead of %d", got.Length, want.Length)}
	case want.tree == nil && want.SHA256 == got.SHA256, want.tree != nil && want.tree.ID == got.tree.ID:
		return nil
	}
	p := &Problem{Reason: "changed"}
	if want.tree != nil {
		var changed []int
		for i, c := range got.tree.Chunks {
			if i >= len(want.tree.Chunks) || c != want.tree.Chunks[i] {
				changed = append(changed, i)
			}
		}
		if len(changed) > 0 {
			p.Chunk = &changed[0]
		}
		if len(changed) > 1 {
			p.Reason = fmt.Sprintf("changed; %d of its %d chunks differ", len(changed), len(got.tree.Chunks))
		}
	}
	return p
}
