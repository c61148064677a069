package web

import (
	"fmt"
	"math"
	"strings"

	"mstore/internal/lib/text"
	"mstore/store"
)

// levels is the number of colours, beside the one for no change. A policy that
// forbids style attributes leaves classes as the way to give a cell its colour.
const levels = 32

// The keys of the measures, in addresses and in the classes of cells.
const (
	byNorm    = "n"
	byShare   = "s"
	byLargest = "m"
)

func statFigures() map[string]func(store.ValueStats) float64 {
	return map[string]func(store.ValueStats) float64{
		byNorm: store.ValueStats.RelativeNorm, byShare: store.ValueStats.ChangedShare,
		byLargest: func(s store.ValueStats) float64 { return s.MaxChange },
	}
}

// A scale turns one figure of a cell into a level.
type scale struct {
	Key         string
	Name, About string
	Ticks       [3]string

	of        func(*cell) float64
	low, high float64 // the ends, if it is logarithmic; otherwise they are 0 and 1
}

// levelRules returns the style rules that make the classes of levels into variables.
func levelRules() string {
	var rules strings.Builder
	for _, key := range byNorm + byShare + byLargest {
		for level := 1; level <= levels; level++ {
			fmt.Fprintf(&rules, ".%c%d{--%[1]c:%.3[3]f}", key, level, float64(level)/levels)
		}
	}
	return rules.String()
}

func shareScale(key, name, about string, of func(*cell) float64) scale {
	return scale{Key: key, Name: name, About: about, Ticks: [3]string{">0%", "50%", "100%"}, of: of}
}

// logScale spans the figures that the cells have, but from one to six powers of
// ten: less would make a picture of noise, and more would flatten the top.
func logScale(key, name, about string, cells []*cell, of func(*cell) float64) scale {
	s := scale{Key: key, Name: name, About: about + ", on a log scale", of: of, low: math.Inf(1)}
	for _, c := range cells {
		if x := of(c); x > 0 && !math.IsInf(x, 1) {
			s.low, s.high = min(s.low, x), max(s.high, x)
		}
	}
	if s.high < 1e-300 {
		s.high = 1
	}
	below := ""
	if s.low < s.high/1e6 {
		below = "≤ "
	}
	s.low = min(max(s.low, s.high/1e6), s.high/10)
	s.Ticks = [3]string{below + text.Number(s.low), text.Number(math.Sqrt(s.low) * math.Sqrt(s.high)), text.Number(s.high)}
	return s
}

// level is 0 only for no change at all.
func (s scale) level(c *cell) int {
	x := s.of(c)
	if x == 0 {
		return 0
	} else if s.high > 0 {
		x = math.Log(x/s.low) / math.Log(s.high/s.low)
	}
	return 1 + int(math.Round(min(max(x, 0), 1)*(levels-1)))
}

// colour chooses the scales, and gives each cell its level on all of them.
func (h *heatMap) colour(measured bool) {
	cells := h.cells
	h.Scales = []scale{shareScale(byNorm, "Changed chunks", "The share of bytes that are in chunks whose hashes differ", func(c *cell) float64 {
		if c.Changed == 0 {
			return 0
		}
		return float64(c.changedBytes) / float64(max(c.size, 1))
	})}
	figure := func(key string) func(*cell) float64 {
		of := statFigures()[key]
		return func(c *cell) float64 { return of(c.Stats) }
	}
	if measured {
		h.Scales = []scale{
			logScale(byNorm, "Relative norm", "‖B − A‖ / ‖A‖", cells, figure(byNorm)),
			shareScale(byShare, "Values changed", "The share of values that are not equal", figure(byShare)),
			logScale(byLargest, "Largest change", "The largest |b − a|", cells, figure(byLargest)),
		}
	}
	for _, c := range cells {
		c.Class, h.Marks[c.mark()] = strings.TrimSpace("cell "+c.mark()), true
		for _, s := range h.Scales {
			if level := s.level(c); level > 0 {
				c.Class += fmt.Sprint(" ", s.Key, level)
			}
		}
	}
}
