// Package modeltest makes small models, and relatives of them, for tests and benchmarks.
package modeltest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// A Tensor holds its values at full precision, whatever it is saved as.
type Tensor struct {
	Name   string
	Shape  []int
	Values []float32
}

// A Model is a list of tensors. No method modifies its receiver.
type Model []Tensor

// New returns a model like a small transformer. Each layer has a norm, and a
// matrix of the given rows by 512. An embedding has twice as many rows, so it
// spans two chunks once rows is above 512.
func New(seed uint64, layers, rows int) Model {
	rng := rand.New(rand.NewPCG(seed, 0))
	tensor := func(name string, mean float64, shape ...int) Tensor {
		n := 1
		for _, dim := range shape {
			n *= dim
		}
		t := Tensor{name, shape, make([]float32, n)}
		for i := range t.Values {
			t.Values[i] = float32(mean + 0.02*rng.NormFloat64())
		}
		return t
	}
	m := Model{tensor("embed.weight", 0, 2*rows, 512)}
	for i := range layers {
		m = append(m, tensor(fmt.Sprintf("layers.%d.mlp.weight", i), 0, rows, 512), tensor(fmt.Sprintf("layers.%d.norm.weight", i), 1, 512))
	}
	return m
}

// Tune returns the model with noise added to every value of the named tensors,
// or of all. A sigma of 2e-4 is like a fine-tune, and 2e-7 like one training step.
func (m Model) Tune(seed uint64, sigma float64, names ...string) Model {
	rng := rand.New(rand.NewPCG(seed, 1))
	tuned := slices.Clone(m)
	for i, t := range tuned {
		if len(names) > 0 && !slices.Contains(names, t.Name) {
			continue
		}
		tuned[i].Values = make([]float32, len(t.Values))
		for j, v := range t.Values {
			tuned[i].Values[j] = v + float32(sigma*rng.NormFloat64())
		}
	}
	return tuned
}

// Rounded returns the model with every value rounded to BF16.
func (m Model) Rounded() Model {
	rounded := slices.Clone(m)
	for i, t := range rounded {
		rounded[i].Values = make([]float32, len(t.Values))
		for j, v := range t.Values {
			rounded[i].Values[j] = math.Float32frombits(uint32(bf16(v)) << 16)
		}
	}
	return rounded
}

// Renamed returns the model with a prefix on every name.
func (m Model) Renamed(prefix string) Model {
	renamed := slices.Clone(m)
	for i := range renamed {
		renamed[i].Name = prefix + renamed[i].Name
	}
	return renamed
}

func bf16(v float32) uint16 {
	bits := math.Float32bits(v)
	return uint16((bits + 0x7FFF + bits>>16&1) >> 16)
}

// Safetensors returns the model as a file of "BF16" or "F32" tensors.
func (m Model) Safetensors(dtype string) []byte {
	type entry struct {
		DType   string `json:"dtype"`
		Shape   []int  `json:"shape"`
		Offsets [2]int `json:"data_offsets"`
	}
	entries := map[string]entry{}
	var data []byte
	for _, t := range m {
		start := len(data)
		for _, v := range t.Values {
			if dtype == "BF16" {
				data = binary.LittleEndian.AppendUint16(data, bf16(v))
			} else {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
			}
		}
		entries[t.Name] = entry{dtype, t.Shape, [2]int{start, len(data)}}
	}
	header, _ := json.Marshal(entries) // strings and integers always marshal
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)
}

// Save writes model.safetensors and a config.json into dir.
func (m Model) Save(dir, dtype string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"model_type": "test"}`+"\n"), 0o666); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "model.safetensors"), m.Safetensors(dtype), 0o666)
}
