package store_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	ct "mstore/internal/testkit/containertest"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// sparseStep returns F32 weights, and the same with one in a hundred changed.
func sparseStep() (before, after string) {
	random := rand.New(rand.NewPCG(1, 1))
	var a, b []byte
	for range 1 << 18 {
		bits := math.Float32bits(float32(random.NormFloat64()))
		a = binary.LittleEndian.AppendUint32(a, bits)
		if random.IntN(100) == 0 {
			bits++
		}
		b = binary.LittleEndian.AppendUint32(b, bits)
	}
	return string(a), string(b)
}

func TestContainersCostWhatSafetensorsDoes(t *testing.T) {
	type files map[string]string
	before, after := sparseStep()
	// costs returns the share of its size that a copy takes, and then a step.
	costs := func(save func(data string) files) (copied, step float64) {
		s := newTestStore(t)
		add := func(ref string, content files) float64 {
			dir, out := t.TempDir(), t.TempDir()
			for name, data := range content {
				s.check(os.WriteFile(filepath.Join(dir, name), []byte(data), 0o666))
			}
			added, err := s.Add(t.Context(), dir, ref, store.AddOptions{ReadOptions: store.ReadOptions{AllowDamaged: true}})
			s.check(err)
			_, err = s.open(ref).Checkout(out, store.CheckoutOptions{})
			s.check(err)
			modeltest.WantSame(t, out, dir)
			return float64(added.StoredBytes) / float64(added.LogicalBytes)
		}
		add("source", files{"model.safetensors": ct.Safetensors("source", before)})
		return add("m", save(before)), add("m", save(after))
	}
	_, want := costs(func(data string) files { return files{"m.safetensors": ct.Safetensors("w", data)} })
	for name, save := range map[string]func(string) files{
		"npy":  func(data string) files { return files{"w.npy": ct.NPY(data)} },
		"npz":  func(data string) files { return files{"m.npz": ct.NPZ("w.npy", ct.NPY(data))} },
		"onnx": func(data string) files { return files{"m.onnx": ct.ONNX(ct.Inline("w", data))} },
		"external": func(data string) files {
			return files{"m.onnx": ct.ONNX(ct.External("w", "d", 1, len(data))), "d": "-" + data}
		},
		"flax": func(data string) files {
			return files{"m": ct.FlaxMap("w", ct.FlaxArray("float32", data, len(data)/4))}
		},
		"tar":     func(data string) files { return files{"m.nemo": ct.Tar("w", ct.Safetensors("w", data))} },
		"trailer": func(data string) files { return files{"m.safetensors": ct.Safetensors("w", data) + "trailer"} },
	} {
		if copied, step := costs(save); copied > 0.005 || step > want+0.002 {
			t.Errorf("%s: a copy takes %.4f of its size, and a step %.4f against %.4f", name, copied, step, want)
		}
	}
}
