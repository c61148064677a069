// Package sample estimates what many items shrink to, from a few of them.
package sample

import (
	"math"
	"math/bits"
	"slices"
)

// Max is the size of the largest sample.
const Max = 512

// A Request describes items that are lined up so that like is beside like.
type Request struct {
	Sizes []float64
	First int // the size of the first round's sample, a power of two
	// Measure makes Ratio known for some items. Each is named once, in rising order.
	Measure func(items []int) error
	// Ratio returns what an item shrinks to, as a share of its size.
	Ratio func(item int) float64
	// Enough is given the estimated sum of all items and its standard error, after each round.
	Enough func(sum, stdErr float64) bool
}

// Take measures the items at evenly spaced bytes, in rounds that double. Each pick stands for
// stretch bytes around it, and the differences between neighbours tell how far the sum can be trusted.
func Take(req Request) (picks []int, stretch float64, err error) {
	ends, total := make([]float64, len(req.Sizes)), 0.0
	for i, size := range req.Sizes {
		total += size
		ends[i] = total
	}
	measured := map[int]bool{}
	for n := req.First; ; n *= 2 {
		// Every round keeps the points of the one before, and each lies well inside its stretch.
		offset := float64(1+bits.Len(uint(n))%2) / 3
		picks, stretch = make([]int, n), total/float64(n)
		var fresh []int
		for i := range picks {
			at, _ := slices.BinarySearch(ends, (float64(i)+offset)*stretch)
			picks[i] = min(at, len(ends)-1)
			if !measured[picks[i]] {
				measured[picks[i]], fresh = true, append(fresh, picks[i])
			}
		}
		if err := req.Measure(fresh); err != nil {
			return nil, 0, err
		}
		var sum, squares float64
		for i, item := range picks {
			sum += stretch * req.Ratio(item)
			if i > 0 {
				squares += math.Pow(stretch*(req.Ratio(item)-req.Ratio(picks[i-1])), 2) / 2
			}
		}
		if n >= Max || req.Enough(sum, math.Sqrt(squares)) {
			return picks, stretch, nil
		}
	}
}
