package store

import (
	"math"
	"testing"
)

func TestScoreNeverGuesses(t *testing.T) {
	highest := bestRule{"score", 1}
	for value, want := range map[string]float64{"0.5": 0.5, " 1e1\n": 10, "+.5": 0.5, "0x1p-2": 0.25, "-inf": math.Inf(-1)} {
		if got, rankable := highest.score(value); !rankable || got != want {
			t.Errorf("%q is %v, rankable %v; want %v", value, got, rankable, want)
		}
	}
	for _, value := range []string{"NaN", "nan", "-nan"} {
		if got, rankable := highest.score(value); !rankable || !math.IsNaN(got) {
			t.Errorf("%q is %v, rankable %v; want NaN", value, got, rankable)
		}
	}
	for _, value := range []string{"", "0,32", "0_32", "tensor(0.31)", "93%", "0x10", "1e999", "inf", "+Infinity"} {
		if got, rankable := highest.score(value); rankable {
			t.Errorf("%q was read as %v", value, got)
		}
	}
}
