package sample

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestSampleGrowsWithTheSpread(t *testing.T) {
	for _, c := range []struct {
		spread      float64
		least, most int
	}{{0, 16, 16}, {0.2, 32, 256}, {1, Max, Max}} {
		random := rand.New(rand.NewPCG(1, 2))
		sizes, ratios, want := make([]float64, 10000), make([]float64, 10000), 0.0
		for i := range sizes {
			sizes[i], ratios[i] = 1+100*random.Float64(), 0.5+c.spread*(random.Float64()-0.5)
			want += sizes[i] * ratios[i]
		}
		measured := map[int]float64{}
		picks, stretch, err := Take(Request{
			Sizes: sizes, First: 16,
			Measure: func(items []int) error {
				for _, i := range items {
					measured[i] += ratios[i]
				}
				return nil
			},
			Ratio:  func(i int) float64 { return measured[i] },
			Enough: func(sum, stdErr float64) bool { return stdErr <= 0.015*sum },
		})
		got := 0.0
		for _, i := range picks {
			got += stretch * measured[i]
		}
		if err != nil || len(measured) < c.least || len(measured) > c.most || math.Abs(got/want-1) > 0.06 {
			t.Errorf("spread %v: %d items gave %.0f for %.0f: %v", c.spread, len(measured), got, want, err)
		}
	}
}
