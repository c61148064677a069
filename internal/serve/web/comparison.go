package web

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"mstore/internal/values"
	"mstore/merkle"
	"mstore/store"
)

// A comparison is what is known of two roots, ready to draw.
type comparison struct {
	Measured         bool // the values have been compared, and not only the hashes
	Total            store.TensorSum
	Renamed, Resized int      // tensors
	Map              *heatMap // nil if there are no tensors
	UnchangedLayers  int
	Files            []fileChange

	TotalBytes, ChangedBytes int64
	ranked                   []*store.TensorDiff
	layers                   []layerRow // those that differ
	tensors                  int        // how many were compared
	toRead                   int64      // about how many bytes comparing the values reads
}

type fileChange struct{ Path, Status string }

type layerRow struct {
	store.LayerDiff
	Bar     string // its relative norm, to the scale of the largest in its weight set
	resized int
}

// Note counts what the layer's figures leave out.
func (l layerRow) Note() string {
	var notes []string
	for i, n := range []int{l.Added, l.Removed, l.resized, l.Skipped, int(l.Stats.NonFinite)} {
		if n > 0 {
			notes = append(notes, fmt.Sprint(n, " ", []string{"added", "removed", "resized", "not compared", "not finite"}[i]))
		}
	}
	return strings.Join(notes, ", ")
}

// isResized reports whether a tensor has values on one side that the figures leave out.
func isResized(t *store.TensorDiff) bool {
	if t.A == nil || t.B == nil || t.Skipped != "" {
		return false
	}
	before, _ := values.Count(t.A.Shape)
	after, _ := values.Count(t.B.Shape)
	return before != after
}

func newComparison(hashes *merkle.Diff, d *store.ValueDiff, measured bool) *comparison {
	c := &comparison{Measured: measured, Total: d.Total, ranked: d.Ranked(), tensors: len(d.Tensors)}
	if len(d.Tensors) > 0 {
		c.Map = newHeatMap(d, measured)
	}
	resized := map[[2]string]int{} // by set and layer
	for i := range d.Tensors {
		t := &d.Tensors[i]
		if t.B != nil {
			c.TotalBytes, c.ChangedBytes = c.TotalBytes+t.B.Size, c.ChangedBytes+t.ChangedBytes
		}
		if t.Status == store.TensorChanged && t.Skipped == "" {
			c.toRead += t.A.Size + t.ChangedBytes
		}
		if t.A != nil && t.B != nil && t.A.Name != t.B.Name {
			c.Renamed++
		}
		if isResized(t) {
			c.Resized++
			resized[[2]string{t.Set, merkle.Layer(t.Name)}]++
		}
	}
	if measured {
		c.layers = layerRows(d.Layers, resized)
		c.UnchangedLayers = len(d.Layers) - len(c.layers)
	}
	for i, paths := range [][]string{hashes.ChangedFiles, hashes.AddedFiles, hashes.RemovedFiles} {
		for _, path := range paths {
			c.Files = append(c.Files, fileChange{path, []string{"changed", "added", "removed"}[i]})
		}
	}
	return c
}

func layerRows(layers []store.LayerDiff, resized map[[2]string]int) (rows []layerRow) {
	const full = 1000
	largest := map[string]float64{}
	for _, l := range layers {
		if norm := l.Stats.RelativeNorm(); isFinite(norm) {
			largest[l.Set] = max(largest[l.Set], norm)
		}
	}
	for _, l := range layers {
		if l.Changed+l.Added+l.Removed == 0 {
			continue
		}
		row := layerRow{l, "0", resized[[2]string{l.Set, l.Name}]}
		if norm := l.Stats.RelativeNorm(); norm > 0 {
			row.Bar = percent(int64(math.Ceil(full*min(norm/largest[l.Set], 1))), full)
		}
		rows = append(rows, row)
	}
	return rows
}

// statOrders returns an order for each measure. As in a terminal, what is not finite counts
// most, and what was not compared least.
func statOrders[T any](statsOf func(T) *store.ValueStats) map[string]func(a, b T) int {
	orders := map[string]func(a, b T) int{}
	for key, figure := range statFigures() {
		orders[key] = func(a, b T) int {
			var none store.ValueStats
			x, y := cmp.Or(statsOf(a), &none), cmp.Or(statsOf(b), &none)
			return cmp.Or(cmp.Compare(x.NonFinite, y.NonFinite), cmp.Compare(figure(*x), figure(*y)))
		}
	}
	return orders
}

func tensorTable(measure string) table[*store.TensorDiff] {
	orders := statOrders(func(t *store.TensorDiff) *store.ValueStats { return t.Stats })
	orders["name"] = func(a, b *store.TensorDiff) int {
		return cmp.Or(strings.Compare(a.Set, b.Set), values.CompareNames(a.Name, b.Name))
	}
	return table[*store.TensorDiff]{name: "tensors", text: (*store.TensorDiff).FullName, orders: orders, sort: "-" + measure}
}

func layerTable() table[layerRow] {
	orders := statOrders(func(l layerRow) *store.ValueStats { return &l.Stats })
	orders["name"] = func(a, b layerRow) int {
		return cmp.Or(strings.Compare(a.Set, b.Set), values.CompareNames(a.Name, b.Name))
	}
	return table[layerRow]{name: "layers", text: func(l layerRow) string { return l.FullName() }, orders: orders, sort: "name"}
}
