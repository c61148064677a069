package web

import (
	"mstore/merkle"
	"mstore/store"
)

// fileRows bounds each list in a file, which cannot turn pages.
const fileRows = 5000

func firstRows[T any](rows []T) listing[T] {
	n := min(len(rows), fileRows)
	return listing[T]{rows[:n], pager{First: 1, Last: n, Total: len(rows), All: len(rows)}}
}

// DiffFile returns the difference of a and b as a page that needs nothing else.
func DiffFile(a, b Side, hashes *merkle.Diff, d *store.ValueDiff) ([]byte, error) {
	c := newComparison(hashes, d, true)
	page := diffPage{A: a, B: b, comparison: *c, Ready: true, Measure: byNorm, Layers: firstRows(c.layers), FileList: firstRows(c.Files)}
	if c.Map != nil {
		page.Tensors = listing[tensorDiffRow]{c.rowsForFile(), firstRows(c.ranked).pager}
	}
	return render("diff", frame{Title: a.Name + " → " + b.Name}, page)
}

// rowsForFile returns the tensors that changed most. Hidden after them come more of each
// cell's, so that a click on any cell has some to show.
func (c *comparison) rowsForFile() (rows []tensorDiffRow) {
	tensors, cellOf := tensorTable(byNorm), map[*store.TensorDiff]int{}
	rowOf := map[*store.TensorDiff]int{}
	var kept []*store.TensorDiff
	keep := func(t *store.TensorDiff, hidden bool) {
		if _, has := rowOf[t]; !has {
			rowOf[t], kept = len(rows), append(kept, t)
			rows = append(rows, tensorDiffRow{TensorDiff: t, Cell: cellOf[t], Hidden: hidden})
		}
	}
	for _, cell := range c.Map.cells {
		for _, t := range cell.members {
			cellOf[t] = cell.ID
		}
	}
	for _, t := range firstRows(c.ranked).Rows {
		keep(t, false)
	}
	share := max(1, fileRows/len(c.Map.cells))
	if c.tensors <= fileRows {
		share = c.tensors
	}
	for _, cell := range c.Map.cells {
		for _, t := range tensors.sorted(cell.members, "-"+byNorm)[:min(share, len(cell.members))] {
			keep(t, true)
		}
	}
	for _, s := range c.Map.Scales {
		for place, t := range tensors.sorted(kept, "-"+s.Key) {
			rows[rowOf[t]].Places = append(rows[rowOf[t]].Places, place)
		}
	}
	return rows
}
