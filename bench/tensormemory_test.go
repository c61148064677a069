//go:build linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// BenchmarkTensorMemory reports the peak resident memory for each of 20,000 tensors, over that for a version of one. It
// includes garbage and the mapped index. So it is also taken with the collector held to 5 kB for each tensor.
func BenchmarkTensorMemory(b *testing.B) {
	const tensors = 20_000
	rng, model := rand.New(rand.NewPCG(1, 1)), make(modeltest.Model, tensors)
	for i := range model {
		model[i] = modeltest.Tensor{Name: fmt.Sprintf("model.layers.%d.mlp.experts.%d.down_proj.weight", i/500, i%500), Shape: []int{32, 64}}
		for range 32 * 64 {
			model[i].Values = append(model[i].Values, float32(0.02*rng.NormFloat64()))
		}
	}
	files := model.Dir(b)
	_, least := measured(b, "A=", "add", model[:1].Dir(b), "m", "--store", b.TempDir())
	for name, env := range map[string]string{"default": "A=", "limited": fmt.Sprint("GOMEMLIMIT=", 5000*tensors)} {
		b.Run(name, func(b *testing.B) {
			here, far := b.TempDir(), b.TempDir()
			for _, args := range [][]string{{"add", files, "m"}, {"checkout", "m", filepath.Join(b.TempDir(), "out")}, {"push", far, "m"}} {
				took, memory := measured(b, env, append(args, "--store", here)...)
				b.ReportMetric((memory-least)*(1<<20)/1000/tensors, args[0]+"-kB/tensor")
				b.ReportMetric(took, args[0]+"-s")
			}
		})
	}
}
