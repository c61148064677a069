package web

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"mstore/internal/lib/text"
	"mstore/internal/values"
	"mstore/merkle"
	"mstore/store"
)

// These bound a heat map. What exceeds them is merged, never left out.
const (
	maxPanels    = 16
	maxKinds     = 40
	maxColumns   = 128
	maxCells     = 6000
	maxUnlayered = 48
)

// A heatMap has a panel for each stack of numbered layers, and a cell for each tensor outside them.
type heatMap struct {
	Panels    []panel
	Unlayered []*cell
	Scales    []scale
	Marks     map[string]bool // those in use, for the legend

	cells []*cell // by ID
}

// A panel has a column for each layer, and a row for each kind of tensor in them.
type panel struct {
	Name  string
	Ticks []tick
	Rows  []row
}

type tick struct{ Text, Class string }

type row struct {
	Kind  string
	Cells []*cell // nil where the layers have no such tensor
}

// A stack is the tensors whose names agree up to their layer's number.
type stack struct {
	prefix  string // up to the number, with the set
	members []member
	layers  []string
	kinds   []string
}

type member struct {
	*store.TensorDiff
	layer, kind string
}

func isNumber(s string) bool { return s != "" && strings.TrimLeft(s, "0123456789") == "" }

// newHeatMap lays d out. Unless measured, it goes by the bytes of changed chunks.
func newHeatMap(d *store.ValueDiff, measured bool) *heatMap {
	stacks, unlayered := sortIntoStacks(d)
	h := &heatMap{Marks: map[string]bool{}}
	if len(stacks) > maxPanels {
		slices.SortStableFunc(stacks, func(a, b *stack) int { return len(b.members) - len(a.members) })
		for _, s := range stacks[maxPanels:] {
			for _, m := range s.members {
				unlayered = append(unlayered, m.TensorDiff)
			}
		}
		stacks = stacks[:maxPanels]
		slices.SortFunc(stacks, func(a, b *stack) int { return values.CompareNames(a.prefix, b.prefix) })
	}
	rows := 1
	for _, s := range stacks {
		s.findAxes()
		rows += len(s.kinds)
	}
	for _, s := range stacks {
		h.Panels = append(h.Panels, s.panel(min(maxCells/rows, maxColumns)))
	}
	h.Unlayered = unlayeredCells(unlayered)
	h.numberCells()
	h.colour(measured)
	return h
}

func sortIntoStacks(d *store.ValueDiff) (stacks []*stack, unlayered []*store.TensorDiff) {
	byPrefix := map[[2]string]*stack{}
	for i := range d.Tensors {
		t := &d.Tensors[i]
		layer := merkle.Layer(t.Name)
		cut := strings.LastIndexByte(layer, '.') + 1
		if !isNumber(layer[cut:]) {
			unlayered = append(unlayered, t)
			continue
		}
		key := [2]string{t.Set, layer[:cut]}
		s := byPrefix[key]
		if s == nil {
			s = &stack{prefix: strings.TrimSuffix(t.FullName(), t.Name[cut:])}
			byPrefix[key], stacks = s, append(stacks, s)
		}
		s.members = append(s.members, member{t, layer[cut:], t.Name[len(layer):]})
	}
	return stacks, unlayered
}

const otherKinds = ".*"

// findAxes lists the layers and kinds. Too many kinds are merged: first those that
// differ only in a number, as experts do, and then the rarest.
func (s *stack) findAxes() {
	layers, kinds := map[string]bool{}, map[string]int{}
	for _, m := range s.members {
		layers[m.layer] = true
		kinds[m.kind]++
	}
	merge := func(into func(kind string) string) {
		renamed, merged := map[string]string{}, map[string]int{}
		for kind, n := range kinds {
			renamed[kind] = into(kind)
			merged[renamed[kind]] += n
		}
		for i := range s.members {
			s.members[i].kind = renamed[s.members[i].kind]
		}
		kinds = merged
	}
	if len(kinds) > maxKinds {
		merge(func(kind string) string {
			parts := strings.Split(kind, ".")
			for i, part := range parts {
				if isNumber(part) {
					parts[i] = "*"
				}
			}
			return strings.Join(parts, ".")
		})
	}
	if len(kinds) > maxKinds {
		common := slices.SortedFunc(maps.Keys(kinds), func(a, b string) int { return cmp.Or(kinds[b]-kinds[a], strings.Compare(a, b)) })
		merge(func(kind string) string {
			if slices.Contains(common[:maxKinds-1], kind) {
				return kind
			}
			return otherKinds
		})
	}
	s.layers = slices.SortedFunc(maps.Keys(layers), values.CompareNames)
	s.kinds = slices.SortedFunc(maps.Keys(kinds), values.CompareNames)
}

func positions(names []string) map[string]int {
	at := make(map[string]int, len(names))
	for i, name := range names {
		at[name] = i
	}
	return at
}

// panel gives neighbouring layers one column if there are more than most.
func (s *stack) panel(most int) panel {
	span := (len(s.layers) + most - 1) / most
	columns := slices.Collect(slices.Chunk(s.layers, span))
	p := panel{Name: cmp.Or(strings.TrimRight(s.prefix, ".:"), "layers"), Ticks: ticks(columns)}
	for _, kind := range s.kinds {
		label := cmp.Or(strings.TrimPrefix(kind, "."), "(whole layer)")
		p.Rows = append(p.Rows, row{label, make([]*cell, len(columns))})
	}
	layerAt, kindAt := positions(s.layers), positions(s.kinds)
	for _, m := range s.members {
		column := layerAt[m.layer] / span
		slot := &p.Rows[kindAt[m.kind]].Cells[column]
		if *slot == nil {
			*slot = new(cell)
		}
		c := *slot
		c.include(m.TensorDiff)
		if c.Count() == 2 { // it can no longer go by its first tensor's name
			c.Name = s.prefix + m.layer + m.kind
			if layers := columns[column]; len(layers) > 1 {
				c.Name = s.prefix + layers[0] + "–" + layers[len(layers)-1] + m.kind
			}
		}
	}
	return p
}

// ticks labels as many columns as there is room for. A narrow screen shows only the major ones.
func ticks(columns [][]string) []tick {
	// every returns the power of two of columns between labels, if the labels may take so many characters in all.
	every := func(room int) int {
		n := 1
		for n*room < len(columns)*max(2, len(columns[len(columns)-1][0])) {
			n *= 2
		}
		return n
	}
	out := make([]tick, len(columns))
	for i, layers := range columns {
		if i%every(64) == 0 {
			out[i] = tick{clip(layers[0], 8), "minor"}
		}
		if i%every(24) == 0 {
			out[i].Class = "major"
		}
	}
	return out
}

// unlayeredCells gives each tensor a cell. Of too many, those that changed least share the last.
func unlayeredCells(tensors []*store.TensorDiff) (cells []*cell) {
	if len(tensors) > maxUnlayered {
		weight := func(t *store.TensorDiff) float64 {
			if t.Stats == nil {
				return float64(min(t.ChangedBytes, 1))
			}
			return t.Stats.RelativeNorm()
		}
		slices.SortStableFunc(tensors, func(a, b *store.TensorDiff) int { return cmp.Compare(weight(b), weight(a)) })
	}
	for _, t := range tensors {
		if len(cells) < maxUnlayered {
			cells = append(cells, new(cell))
		}
		cells[len(cells)-1].include(t)
	}
	if len(tensors) > maxUnlayered {
		last := cells[maxUnlayered-1]
		last.Name = text.Count(last.Count(), "more tensor")
	}
	return cells
}

func (h *heatMap) numberCells() {
	all := slices.Clone(h.Unlayered)
	for _, p := range h.Panels {
		for _, r := range p.Rows {
			all = append(all, r.Cells...)
		}
	}
	h.cells = slices.DeleteFunc(all, func(c *cell) bool { return c == nil })
	for i, c := range h.cells {
		c.ID = i
	}
}
