package repo

import (
	"math"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// A drift gives the share of a chunk that a delta over k steps takes. The curves
// are fitted to generated runs, in which a step changes 1.2% of the values.
type drift func(k int) float64

func drifts() map[string]drift {
	power := func(exponent, ceiling float64) drift {
		return func(k int) float64 { return 1 / (1/(0.006*math.Pow(float64(k), exponent)) + 1/ceiling) }
	}
	return map[string]drift{"random walk": power(0.35, 0.6), "momentum": power(0.68, 0.15), "steady": power(0.72, 0.45)}
}

// series runs the policy over the steps of one chunk. It returns the bytes stored
// against the sum of the single deltas, and the most work that a restore takes.
func series(steps int, share drift) (cost float64, mostWork int) {
	const size = 1 << 20
	bytes := func(k int) int { return int(size * share(k)) }
	chain, stepOf := []index.Copy{{Entry: pack.Entry{Stored: size * 2 / 3, Coding: chunk.Coding{Size: size}}}}, []int{0}
	for step := 1; step <= steps; step++ {
		back, level := Skip(chain, bytes(1), size)
		link := pack.Entry{Stored: bytes(step - stepOf[back]), Coding: chunk.Coding{Size: size, Depth: chain[back].Depth + 1, Skip: level}}
		chain, stepOf = append([]index.Copy{{Entry: link}}, chain[back:]...), append([]int{step}, stepOf[back:]...)
		cost, mostWork = cost+float64(link.Stored)/float64(steps*bytes(1)), max(mostWork, chainWork(chain))
	}
	return cost, mostWork
}

func TestSkipsBoundWorkAndSize(t *testing.T) {
	for name, share := range drifts() {
		if cost, _ := series(1000, share); cost > 2.2 {
			t.Errorf("%s: 1,000 steps take %.2f times their single deltas", name, cost)
		}
		if _, work := series(5000, share); work > WorkLimit {
			t.Errorf("%s: a restore takes %d", name, work)
		}
	}
}

// A pack's table may say anything under a sound checksum.
func TestEmptyChunkIsADenseLink(t *testing.T) {
	if work := (&pack.Entry{Stored: 1, Coding: chunk.Coding{Depth: 1}}).Work(); work != chunk.DenseWork {
		t.Errorf("its work is %d", work)
	}
}
