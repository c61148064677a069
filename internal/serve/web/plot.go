package web

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These bound a plot.
const (
	maxPlotLabels = 50   // to choose from
	maxPoints     = 2000 // in the line
	maxDots       = 100  // with more points, only the lowest and the highest get one
	stepLabel     = "step"
)

// A plot is one numeric label over a model's steps. Its coordinates are percentages.
type plot struct {
	Label           string
	Labels          []string
	Over            string // what the horizontal axis counts
	Line            string
	Dots            []point
	Lowest, Highest point
	XTicks, YTicks  []plotTick
	NotFinite       int
}

type point struct {
	Ref, Text   string // the label as it is written
	X, Y        string
	step, value float64
}

type plotTick struct{ At, Text string }

// labelNumber reads a label as `mstore ls --sort` does.
func labelNumber(label string) (float64, bool) {
	x, err := strconv.ParseFloat(strings.Replace(strings.ToLower(strings.TrimSpace(label)), "-nan", "nan", 1), 64)
	return x, err == nil && !strings.Contains(label, "_")
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// numericLabels returns the keys that have a finite number in several versions, with the step last.
func numericLabels(versions []*versionRow) []string {
	counts := map[string]int{}
	for _, v := range versions {
		for key, value := range v.Labels {
			if x, ok := labelNumber(value); ok && isFinite(x) {
				counts[key]++
			}
		}
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n < 2 })
	keys := slices.Sorted(maps.Keys(counts))
	if i := slices.Index(keys, stepLabel); i >= 0 {
		keys = append(slices.Delete(keys, i, i+1), stepLabel)
	}
	return keys
}

var numberedTag = regexp.MustCompile(`^[A-Za-z_-]*(\d{1,15})$`)

// stepsOf returns each version's label "step", or else the number in its tag, or else its place among the versions.
func stepsOf(versions []*versionRow) (steps []float64, over string) {
	inTag := func(v *versionRow) string {
		for _, tag := range v.Tags {
			if m := numberedTag.FindStringSubmatch(tag); m != nil {
				return m[1]
			}
		}
		return ""
	}
	for _, stepOf := range []func(*versionRow) string{func(v *versionRow) string { return v.Labels[stepLabel] }, inTag} {
		steps = nil
		for _, v := range versions {
			if x, ok := labelNumber(stepOf(v)); ok && isFinite(x) {
				steps = append(steps, x)
			}
		}
		if len(steps) == len(versions) && slices.Min(steps) < slices.Max(steps) {
			return steps, "step"
		}
	}
	steps = nil
	for _, v := range versions {
		steps = append(steps, float64(1+versions[0].age-v.age))
	}
	return steps, "version, in the order of adding"
}

// newPlot takes the versions with the newest first. It returns nil if they have no numeric label.
func newPlot(versions []*versionRow, asked string) *plot {
	labels := numericLabels(versions)
	if len(labels) == 0 {
		return nil
	}
	p := &plot{Label: labels[max(slices.Index(labels, "loss"), 0)], Labels: labels[:min(len(labels), maxPlotLabels)]}
	if slices.Contains(labels, asked) {
		p.Label = asked
	}
	var drawn []*versionRow
	var points []point
	for _, v := range slices.Backward(versions) {
		if x, ok := labelNumber(v.Labels[p.Label]); ok && isFinite(x) {
			drawn, points = append(drawn, v), append(points, point{Ref: v.Ref(), Text: clip(v.Labels[p.Label], 30), value: x})
		} else if ok {
			p.NotFinite++
		}
	}
	steps, over := stepsOf(drawn)
	for i := range points {
		points[i].step = steps[i]
	}
	slices.SortStableFunc(points, func(a, b point) int { return cmp.Compare(a.step, b.step) })
	p.Over = over
	p.draw(thin(points))
	return p
}

func compareValues(a, b point) int { return cmp.Compare(a.value, b.value) }

// thin keeps the ends of a long line, and the lowest and highest of each stretch, so that no spike is lost.
func thin(points []point) []point {
	if len(points) <= maxPoints {
		return points
	}
	kept := []point{points[0]}
	for stretch := range slices.Chunk(points, 2*len(points)/maxPoints+1) {
		low, high := slices.MinFunc(stretch, compareValues), slices.MaxFunc(stretch, compareValues)
		if high.step < low.step {
			low, high = high, low
		}
		kept = append(kept, low, high)
	}
	return append(kept, points[len(points)-1])
}

func (p *plot) draw(points []point) {
	across := axis{points[0].step, points[len(points)-1].step}
	down := axis{slices.MaxFunc(points, compareValues).value, slices.MinFunc(points, compareValues).value}
	var line strings.Builder
	for i := range points {
		at := &points[i]
		at.X, at.Y = across.place(at.step), down.place(at.value)
		fmt.Fprintf(&line, "%s,%s ", at.X, at.Y)
	}
	p.Line, p.XTicks, p.YTicks = line.String(), across.ticks(), down.ticks()
	p.Lowest, p.Highest = slices.MinFunc(points, compareValues), slices.MaxFunc(points, compareValues)
	p.Dots = points
	if len(points) > maxDots {
		p.Dots = []point{p.Lowest, p.Highest}
	}
}

// An axis runs from 0% to 100%. Its sums are of halves, which cannot overflow.
type axis struct{ from, to float64 }

func (a axis) place(x float64) string {
	if a.to/2 == a.from/2 {
		return "50"
	}
	return fmt.Sprintf("%.2f", math.Abs((x/2-a.from/2)/(a.to/2-a.from/2))*100)
}

// ticks returns up to five round numbers on the axis, or else its start.
func (a axis) ticks() (ticks []plotTick) {
	low, high := min(a.from, a.to), max(a.from, a.to)
	least := (high/2 - low/2) / 2.4
	gap := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if gap*factor >= least {
			gap *= factor
			break
		}
	}
	for i := range 5 {
		if x := (math.Ceil(low/gap) + float64(i)) * gap; low <= x && x <= high {
			ticks = append(ticks, plotTick{a.place(x), strconv.FormatFloat(x, 'g', 7, 64)})
		}
	}
	if ticks == nil {
		return []plotTick{{a.place(low), strconv.FormatFloat(low, 'g', 7, 64)}}
	}
	return ticks
}
