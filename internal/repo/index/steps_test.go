package index

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"mstore/internal/chunk/sketch"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

func TestSketchesOfSeveralStepsAreAllFound(t *testing.T) {
	x, rng := filled(t), rand.New(rand.NewPCG(1, 1))
	p := Contents{Name: pack.Name{9}, Size: 1 << 30}
	sketches := map[merkle.ID]*sketch.Sketch{}
	for i := range copiesPerStep + 100 {
		s, id := &sketch.Sketch{Class: rng.Uint64(), Float: true, Values: make([]float32, 32)}, merkle.Sum(fmt.Append(nil, i))
		for j := range s.Values {
			s.Values[j] = rng.Float32()
		}
		sketches[id] = s
		p.Copies = append(p.Copies, Copy{Pack: p.Name, Entry: pack.Entry{Key: pack.SketchKey(id)}, Data: s.Encode()})
	}
	if err := x.Add([]Contents{p}); err != nil {
		t.Fatal(err)
	}
	for id, s := range sketches {
		if best, err := x.Similar(s.Query(), 1); err != nil || len(best) == 0 || best[0].Tensor != id {
			t.Fatalf("tensor %s finds %v (%v)", id.Short(), best, err)
		}
	}
}
