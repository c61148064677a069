package store

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/text"
)

// Note says in a few words what the tensor's Stats do not, such as "BF16 → F32".
func (t *TensorDiff) Note() string {
	if t.A == nil || t.B == nil {
		return string(t.Status)
	}
	var notes []string
	if t.Stats != nil && t.Stats.NonFinite > 0 {
		notes = append(notes, text.Count(int(t.Stats.NonFinite), "value")+" to or from NaN or infinity")
	}
	if t.A.Name != t.B.Name {
		notes = append(notes, "was "+t.A.Name)
	}
	if t.A.DType != t.B.DType {
		notes = append(notes, t.A.DType+" → "+t.B.DType)
	}
	if !slices.Equal(t.A.Shape, t.B.Shape) {
		notes = append(notes, fmt.Sprint(t.A.Shape, " → ", t.B.Shape))
	}
	if t.Skipped != "" {
		notes = append(notes, t.Skipped)
	}
	return strings.Join(notes, "; ")
}

// Ranked returns the tensors that differ or were renamed, the most notable
// first: those that gained or lost a NaN or an infinity, then by relative norm,
// then by changed bytes.
func (d *ValueDiff) Ranked() (ranked []*TensorDiff) {
	type key struct {
		nonFinite, bytes int64
		norm             float64
		index            int
	}
	var keys []key
	for i := range d.Tensors {
		if t := &d.Tensors[i]; t.Status != TensorUnchanged || t.A.Name != t.B.Name {
			k := key{bytes: t.ChangedBytes, index: i}
			if t.Stats != nil {
				k.nonFinite, k.norm = t.Stats.NonFinite, t.Stats.RelativeNorm()
			}
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, func(a, b key) int {
		return cmp.Or(cmp.Compare(b.nonFinite, a.nonFinite), cmp.Compare(b.norm, a.norm), cmp.Compare(b.bytes, a.bytes), a.index-b.index)
	})
	for _, k := range keys {
		ranked = append(ranked, &d.Tensors[k.index])
	}
	return ranked
}
