package tandem

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"mstore/merkle"
)

func TestEveryKernelGivesThePlainSums(t *testing.T) {
	const seed = 1
	for _, k := range kernels {
		t.Run(fmt.Sprint("width=", k.width), func(t *testing.T) {
			source := rand.NewChaCha8([32]byte{seed})
			random := rand.New(source)
			for trial := range 300 {
				lanes, want := make([]*Lane, 1+trial%(k.width+1)), map[*Lane]merkle.ID{}
				for i := range lanes {
					lead := random.IntN(2) * random.IntN(130) // so that they stand anywhere in their blocks
					data := make([]byte, lead+random.IntN(6)*minLen+random.IntN(2)*random.IntN(200))
					_, _ = source.Read(data)
					lanes[i] = &Lane{merkle.NewHash(), data[lead:]}
					lanes[i].Hash.Write(data[:lead])
					want[lanes[i]] = sha256.Sum256(data)
				}
				for len(lanes) > 0 {
					k.advance(lanes)
					var unfinished []*Lane
					for _, l := range lanes {
						if len(l.Rest) > 0 {
							unfinished = append(unfinished, l)
						} else if got := merkle.ID(l.Hash.Sum(nil)); got != want[l] {
							t.Fatalf("seed %d, trial %d: a sum is %s, want %s", seed, trial, got, want[l])
						}
					}
					if len(unfinished) == len(lanes) {
						t.Fatalf("seed %d, trial %d: no lane finished", seed, trial)
					}
					lanes = unfinished
				}
			}
		})
	}
}

func BenchmarkAdvance(b *testing.B) {
	for _, k := range kernels {
		b.Run(fmt.Sprint("width=", k.width), func(b *testing.B) {
			const each = 1 << 20
			data, lanes := make([]byte, k.width*each), make([]*Lane, k.width)
			_, _ = rand.NewChaCha8([32]byte{}).Read(data)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				for i := range lanes {
					lanes[i] = &Lane{merkle.NewHash(), data[i*each:][:each]}
				}
				k.advance(lanes)
			}
		})
	}
}
