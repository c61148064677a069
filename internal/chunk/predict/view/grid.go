package view

import "slices"

// A grid is a band in the making: a row of runs, and the axes along which it has been seen to repeat.
type grid struct {
	*search
	runs        []run    // the first row
	axes        [][]axis // of each run, the outermost first
	rows, width int64
}

func newGrid(s *search, runs []run) *grid {
	g := &grid{search: s, runs: slices.Clone(runs), rows: 1}
	for _, r := range runs {
		g.axes, g.width = append(g.axes, []axis{{r.length, r.step}}), g.width+r.length
	}
	return g
}

func (g *grid) depth() int { return len(g.axes[0]) }

// runAt returns run i as it is in one of the rows.
func (g *grid) runAt(i int, row int64) run {
	r := g.runs[i]
	r.at += row * g.width
	for _, a := range slices.Backward(g.axes[i][:g.depth()-1]) {
		r.offset += row % a.count * a.stride
		row /= a.count
	}
	return r
}

// repeat adds an axis along which all rows so far recur, if there is one. next is
// where the first run recurs, if the caller knows.
func (g *grid) repeat(next place) bool {
	size := g.rows * g.width
	limit := (g.len - g.runs[0].at) / size
	strides := make([]int64, len(g.runs))
	for i, r := range g.runs {
		if limit < 2 {
			return false
		}
		if i > 0 || next.tensor == nil {
			next = g.recurrence(i, r.at+size, strides[max(i-1, 0)])
		}
		strides[i] = next.offset - r.offset
		if next.tensor == nil || strides[i] < 0 {
			return false
		}
		if last := g.runAt(i, g.rows-1); strides[i] > 0 {
			limit = min(limit, (r.len-1-last.after(r.length-1).offset)/strides[i]+1)
		}
	}
	count, _ := bounds(1, limit, 1, func(n int64) bool { return g.repeatHolds(n-1, strides) })
	if count < 2 {
		return false
	}
	for i := range g.axes {
		g.axes[i] = slices.Insert(g.axes[i], 0, axis{count, strides[i]})
	}
	g.rows *= count
	return true
}

// recurrence returns the place in run i's tensor that the sample has at at, if that is near. stride is a guess at the distance.
func (g *grid) recurrence(i int, at, stride int64) place {
	l, first, last := g.newLocator(at), g.runs[i], g.runAt(i, g.rows-1)
	found := stride > 0 && l.try(first.moved(stride)) || l.tryNext(last) || l.tryNext(first)
	// A tensor that the grid has used up is not worth a search.
	if !found && g.rows*last.length < last.len {
		l.tryNearby(last.place)
	}
	if !l.accept() {
		return place{}
	}
	return l.best
}

// repeatHolds tests a few rows of the nth repeat of the grid.
func (g *grid) repeatHolds(n int64, strides []int64) bool {
	for _, row := range slices.Compact([]int64{0, g.rows / 3, g.rows - 1}) {
		for i := range g.runs {
			r := g.runAt(i, row)
			if !g.holds(r.at+n*g.rows*g.width, r.moved(n*strides[i]), r.length) {
				return false
			}
		}
	}
	return true
}
