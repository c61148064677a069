package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"mstore/store"
)

// labelled makes versions, the oldest first, from "tag key=value ...".
func labelled(specs ...string) (rows []*versionRow) {
	for i, spec := range slices.Backward(specs) {
		words := strings.Split(spec, " ")
		info := store.Info{Tags: words[:1], Labels: map[string]string{}}
		for _, pair := range words[1:] {
			key, value, _ := strings.Cut(pair, "=")
			info.Labels[key] = value
		}
		rows = append(rows, &versionRow{resolvedVersion: resolvedVersion{info, "m"}, age: len(specs) - 1 - i})
	}
	return rows
}

func TestPlot(t *testing.T) {
	for want, specs := range map[string][]string{
		"": {"a loss=1 id=1_0", "b loss=high id=2_0"},
		"loss 0.00,0.00 25.00,50.00 100.00,100.00 0": {"step-100 loss=3 acc=1", "step-200 loss=2 acc=2", "step-500 loss=1"},
		"x 0.00,100.00 10.00,0.00 100.00,50.00 0":    {"v1 x=0 step=0", "v2 x=1 step=10", "v3 x=2 step=1"},
		"x 0.00,50 100.00,50 2":                      {"a x=5", "b x=-nan", "c x=inf", "d x=5"},
		"x 0.00,0.00 100.00,100.00 0":                {"a x=1.7e308", "b x=-1.7e308"},
	} {
		got := ""
		if p := newPlot(labelled(specs...), "absent"); p != nil {
			got = fmt.Sprint(p.Label, " ", p.Line, p.NotFinite)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", specs, got, want)
		}
	}
	if got := fmt.Sprint(axis{0.31, 1.02}.ticks()); got != "[{12.68 0.4} {40.85 0.6} {69.01 0.8} {97.18 1}]" {
		t.Errorf("the ticks are %s", got)
	}
}

func TestLongPlotKeepsItsSpikes(t *testing.T) {
	specs := make([]string, 5*maxPoints)
	for i := range specs {
		specs[i] = fmt.Sprintf("step-%d loss=%d", i, 10+i%7)
	}
	specs[4321], specs[4322] = "step-4321 loss=99", "step-4322 loss=1"
	p := newPlot(labelled(specs...), "")
	if n := strings.Count(p.Line, ","); n > maxPoints+2 || p.Highest.Ref != "m:step-4321" || p.Lowest.Ref != "m:step-4322" {
		t.Errorf("%d points, from %+v to %+v", n, p.Lowest, p.Highest)
	}
}

func FuzzPlot(f *testing.F) {
	f.Add("5e-324", "0", "1e308", "-1e308")
	f.Fuzz(func(t *testing.T, x, y, from, to string) {
		if p := newPlot(labelled("a x="+x+" step="+from, "b x="+y+" step="+to), "x"); p != nil {
			if drawn := fmt.Sprint(p.Line, p.XTicks, p.YTicks); strings.Contains(drawn, "NaN") || strings.Contains(drawn, "Inf") {
				t.Error(drawn)
			}
		}
	})
}
