package modeltest

import (
	"math/rand/v2"
	"slices"
)

// Merged returns the model, rounded to BF16, with a LoRA of the given rank merged into every matrix.
func (m Model) Merged(seed uint64, rank int) Model {
	rng := rand.New(rand.NewPCG(seed, 2))
	merged := m.Rounded()
	for _, t := range merged {
		if len(t.Shape) != 2 {
			continue
		}
		v := make([]float32, t.Shape[1])
		for range rank {
			for j := range v {
				v[j] = float32(3e-4 * rng.NormFloat64())
			}
			for row := range slices.Chunk(t.Values, len(v)) {
				u := float32(rng.NormFloat64())
				for j := range row {
					row[j] += u * v[j]
				}
			}
		}
	}
	return merged
}
