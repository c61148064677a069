package web

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"mstore/merkle"
	"mstore/store"
)

// changed returns a diff in which tensor i has moved by norms[i], or else by 0.01.
func changed(names []string, norms ...float64) *store.ValueDiff {
	d := new(store.ValueDiff)
	for i, name := range names {
		norm := 0.01
		if i < len(norms) {
			norm = norms[i]
		}
		side := &store.TensorSide{Name: name, DType: "F32", Size: 4}
		stats := &store.ValueStats{Compared: 1, Changed: int64(math.Ceil(min(norm, 1))), MaxChange: norm, DeltaNorm: norm, BaseNorm: 1}
		d.Tensors = append(d.Tensors, store.TensorDiff{Name: name, Status: store.TensorChanged, A: side, B: side, ChangedBytes: 4, Stats: stats})
	}
	return d
}

func TestHeatMapLayout(t *testing.T) {
	d := changed(strings.Fields("enc.2.q enc.10.q enc.10.k dec.0.q head.w"), 1, 0.001, 0, 0.03, 1)
	d.Tensors[4].Stats.BaseNorm = 0
	h := newHeatMap(d, true)
	var got []string
	for _, p := range h.Panels {
		for _, r := range p.Rows {
			for i, c := range r.Cells {
				if c != nil {
					got = append(got, fmt.Sprint(p.Name, "/", p.Ticks[i].Text, "/", r.Kind, ": ", c.Class))
				}
			}
		}
	}
	want := []string{"enc/10/k: cell equal", "enc/2/q: cell n32 s32 m32", "enc/10/q: cell n1 s32 m1", "dec/0/q: cell n16 s32 m16"}
	if !slices.Equal(got, want) || len(h.Unlayered) != 1 || h.Unlayered[0].Class != "cell n32 s32 m32" {
		t.Errorf("got %q and %+v", got, h.Unlayered[0])
	}
	if ticks := h.Scales[0].Ticks; ticks != [3]string{"0.00100", "0.0316", "1.00"} {
		t.Errorf("the legend says %q", ticks)
	}
}

func TestHeatMapIsBoundedAndLosesNoTensor(t *testing.T) {
	for shape, name := range map[string]func(i int) string{
		"experts":     func(i int) string { return fmt.Sprintf("l.%d.experts.%d.w%d", i%61, i/183, i/61%3) },
		"many layers": func(i int) string { return fmt.Sprintf("l.%d.w", i) },
		"many kinds":  func(i int) string { return fmt.Sprintf("l.%d.w%d", i%7, i) },
		"many stacks": func(i int) string { return fmt.Sprintf("s%d.%d.w", i/2, i%2) },
		"no numbers":  func(i int) string { return fmt.Sprintf("w%d", i) },
		"everything":  func(i int) string { return fmt.Sprintf("s%d.%d.w%d", i%20, i/800, i/20%40) },
		"odd":         func(i int) string { return fmt.Sprintf([]string{"%d", ".%d", "%d.", "..%d..", "0%d.0"}[i%5], i) },
	} {
		names := make([]string, 12_000)
		for i := range names {
			names[i] = name(i)
		}
		d := changed(names)
		cells, drawn := newHeatMap(d, true).cells, 0
		for _, c := range cells {
			drawn += c.Count()
		}
		inFile := map[int]bool{}
		rows := newComparison(new(merkle.Diff), d, true).rowsForFile()
		for _, row := range rows {
			inFile[row.Cell] = inFile[row.Cell] || slices.Contains(cells[row.Cell].members, row.TensorDiff)
		}
		if slices.ContainsFunc(cells, func(c *cell) bool { return !inFile[c.ID] }) || len(rows) > fileRows+maxCells+maxUnlayered {
			t.Errorf("%s: a file has %d rows, for %d of %d cells", shape, len(rows), len(inFile), len(cells))
		}
		if drawn != len(names) || len(cells) > maxCells+maxUnlayered {
			t.Errorf("%s: %d cells hold %d tensors", shape, len(cells), drawn)
		}
	}
}

func FuzzDiffFile(f *testing.F) {
	f.Add("a.0.b a.1.b <i>.2 7 . \xff", 1e-320, math.MaxFloat64)
	f.Fuzz(func(t *testing.T, names string, x, y float64) {
		page, err := DiffFile(Side{names, merkle.ID{1}}, Side{names, merkle.ID{2}}, new(merkle.Diff), changed(strings.Fields(names), math.Abs(x), math.Abs(y)))
		if err != nil || strings.Count(string(page), "<script") != 1 {
			t.Fatal(err, string(page))
		}
	})
}

// related makes versions from "ref<base" and "ref".
func related(specs ...string) (versions []*versionUsage) {
	byRef := map[string]*versionUsage{}
	get := func(ref string) *versionUsage {
		if byRef[ref] == nil {
			byRef[ref] = &versionUsage{Model: modelOf(ref), Ref: ref}
			versions = append(versions, byRef[ref])
		}
		return byRef[ref]
	}
	for _, spec := range specs {
		refs := strings.Split(spec, "<")
		v := get(refs[0])
		for i, ref := range refs[1:] {
			v.Bases, get(ref).Dependents = append(v.Bases, base{get(ref), int64(10 - i)}), append(get(ref).Dependents, v)
		}
	}
	return versions
}

func outline(n *node) string {
	s := n.Name
	if n.Count() > 1 {
		s += fmt.Sprint("*", n.Count())
	}
	for _, c := range n.Children {
		s += "(" + outline(c) + ")"
	}
	return s
}

func TestGraph(t *testing.T) {
	run := []string{"run:0<base"}
	for i := 1; i < 1000; i++ {
		run = append(run, fmt.Sprintf("run:%d<run:%d", i, i&(i-1)))
	}
	for want, specs := range map[string][]string{
		"":                            {"a", "b"},
		"a(b(c))(d) x(y)":             {"y<x", "b<a", "c<b<a", "d<a", "alone"},
		"b(a)":                        {"a<b", "b<a"},
		"base(run*1000)":              run,
		"base(run:0(run*999)(tuned))": append(slices.Clone(run), "tuned<run:0"),
	} {
		var got []string
		for _, f := range newGraph(related(specs...), nil).Families {
			got = append(got, outline(f))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestGraphIsBoundedAndCountsTheRest(t *testing.T) {
	var specs []string
	for i := 5; i < 1000; i++ {
		specs = append(specs, fmt.Sprintf("m%d<m%d", i, i%5+i/500*(i-480)))
	}
	for i := range 30 { // and a chain
		specs = append(specs, fmt.Sprintf("c%d<c%d", i+1, i))
	}
	for _, versions := range [][]*versionUsage{related(specs[:995]...), related(specs[995:]...)} {
		g := newGraph(versions, nil)
		drawn, rest := 0, g.Omitted
		for queue := slices.Clone(g.Families); len(queue) > 0; queue = append(queue[1:], queue[0].Children...) {
			drawn, rest = drawn+1, rest+queue[0].More
		}
		if drawn > maxNodes || drawn+rest != len(versions) || g.Families[0].Depth() > maxDepth+1 {
			t.Errorf("%d drawn and %d counted, of %d, to a depth of %d", drawn, rest, len(versions), g.Families[0].Depth())
		}
	}
}
