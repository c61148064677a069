package modeltest

import (
	"slices"
	"strings"
)

// Transposed returns the model with each layer's matrix transposed.
func (m Model) Transposed() Model {
	out := slices.Clone(m)
	for i, t := range m {
		if len(t.Shape) != 2 || !strings.HasPrefix(t.Name, "layers.") {
			continue
		}
		rows, cols := t.Shape[0], t.Shape[1]
		out[i] = Tensor{t.Name, []int{cols, rows}, make([]float32, len(t.Values))}
		for j, v := range t.Values {
			out[i].Values[j%cols*rows+j/cols] = v
		}
	}
	return out
}

// Flat returns all the model's values end to end, in one tensor.
func (m Model) Flat() Model {
	var values []float32
	for _, t := range m {
		values = append(values, t.Values...)
	}
	return Model{{"flat", []int{len(values)}, values}}
}
