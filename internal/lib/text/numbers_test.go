package text

import (
	"math"
	"testing"
)

func TestNumber(t *testing.T) {
	for x, want := range map[float64]string{0: "0", 0.012: "0.0120", 1: "1.00", 448: "448", 999.7: "1.00e3", 3.0517e-5: "3.05e-5", math.Inf(1): "∞"} {
		if got := Number(x); got != want {
			t.Errorf("%g: got %s, want %s", x, got, want)
		}
	}
}

func TestExactShare(t *testing.T) {
	for part, want := range map[int64]string{0: "0%", 1: "<0.01%", 500_000: "50.0%", 999_999: ">99.99%", 1_000_000: "100%"} {
		if got := ExactShare(part, 1_000_000); got != want {
			t.Errorf("%d: got %s, want %s", part, got, want)
		}
	}
}
