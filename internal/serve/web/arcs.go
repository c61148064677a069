package web

import (
	"fmt"
	"slices"
)

// rowHeight is that of a row in a model's table, in pixels.
const rowHeight = 40

// arcs shows what is based on what beside a table of versions: a dot on each row, and an arc to its main base.
type arcs struct {
	Height int
	Paths  []edge
	Dots   []dot
}

type dot struct {
	Y     int
	Alone bool
}

// newArcs takes the rows' versions, of which any may be nil.
func newArcs(rows []*versionUsage) arcs {
	const x, reach = 44, 52
	a := arcs{Height: len(rows) * rowHeight}
	for i, v := range rows {
		if v == nil {
			continue
		}
		y := i*rowHeight + rowHeight/2
		a.Dots = append(a.Dots, dot{y, len(v.Bases) == 0})
		if len(v.Bases) == 0 {
			continue
		}
		j := slices.Index(rows, v.Bases[0].versionUsage)
		if j < 0 {
			a.Paths = append(a.Paths, edge{Path: fmt.Sprintf("M%d %dq-12 0-22 14", x, y), Minor: true})
			continue
		}
		far := max(i-j, j-i)
		bulge, to := x-reach*(far-1)/(far+2), j*rowHeight+rowHeight/2
		a.Paths = append(a.Paths, edge{Path: fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x, y, bulge, y, bulge, to, x, to)})
	}
	return a
}
