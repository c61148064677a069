package view

import (
	"slices"

	"mstore/merkle"
)

const (
	// A band's row has at most so many runs, which allows for as many shards.
	maxBandRuns = 128
	// A trace that has explained nothing ends after so many searches in vain.
	maxMisses = 2
)

// A run is length values of the sample, from at on, that come from one place.
type run struct {
	place
	at, length int64
}

// A tracer builds a view, from the sample's start to its end. It finds one run after another. Once a run
// recurs, those from its first occurrence on make a band's row, and it finds how far that row repeats.
type tracer struct {
	*search
	at        int64 // everything before it is in bands or pending
	explained int64
	pending   []run // they end at at
	recent    []run // the last row of the last band

	bands   []band
	pieces  int
	sources []source
	tensors []*merkle.Tensor
	indexes map[*tensor]int
}

func (t *tracer) trace() {
	for misses := 0; t.at < t.len && t.err == nil && t.pieces < maxPieces-3*maxBandRuns; {
		if t.skipConstants() {
			continue
		}
		l := t.newLocator(t.at)
		switch {
		case l.locate(slices.Concat(t.recent, t.pending)):
			misses = 0
			t.extend(l.best)
		case l.later.length > 0:
			t.skip(l.later.at - t.at)
			t.extend(l.later.place)
		case t.explained == 0 && (misses+1 == maxMisses || t.noisy() || t.hasNamesake):
			return
		default:
			t.skipToRow(t.patternLen(t.at) << misses)
			misses++
		}
	}
	t.skip(t.len - t.at)
}

// skipConstants passes over padding, and whatever else could come from anywhere.
func (t *tracer) skipConstants() bool {
	end := t.at
	for first := t.sampleAt(end, 1)[0]; end < t.len && t.err == nil && t.Group == 0; {
		window := t.sampleAt(end, int(min(windowLen, t.len-end)))
		if i := slices.IndexFunc(window, func(x float32) bool { return x != first }); i >= 0 {
			end += int64(i)
			break
		}
		end += int64(len(window))
		// The start is left to the search, since a stack or a copy may begin with a padding token's row.
		if t.at == 0 || first != 0 {
			return false
		}
	}
	if end-t.at < minRun || t.at == 0 {
		return false
	}
	t.skip(end - t.at)
	return true
}

// skipToRow leaves at least n values unexplained, and goes on at the start of a row.
func (t *tracer) skipToRow(n int64) {
	end := min(t.at+n, t.len)
	if !t.flat() {
		end = (end + t.cols - 1) / t.cols * t.cols
	}
	t.skip(end - t.at)
}

// skip predicts n zeros.
func (t *tracer) skip(n int64) {
	t.flush(len(t.pending))
	if n > 0 {
		t.addBand(band{rows: 1, pieces: []piece{{source: zeros, width: n}}})
		t.at += n
	}
}

// extend explains as much as it can, given the place of the next value.
func (t *tracer) extend(p place) {
	before := t.at
	if !t.continueRun(p) && !t.startBand(p) {
		r := run{p, t.at, t.runLength(t.at, p)}
		t.flush(len(t.pending) + 1 - maxBandRuns)
		t.pending, t.at = append(t.pending, r), t.at+r.length
	}
	t.explained += t.at - before
	t.matcher.allowance.Add((t.at - before) * int64(p.typ.Width()) * earnedPerByte)
}

// continueRun lengthens the last run if it goes on at p. A fine-tune that changed one row more than the others has ended it early.
func (t *tracer) continueRun(p place) bool {
	if len(t.pending) == 0 {
		return false
	}
	last := &t.pending[len(t.pending)-1]
	if last.after(last.length) != p {
		return false
	}
	n := t.runLength(t.at, p)
	last.length, t.at = last.length+n, t.at+n
	return true
}

// startBand makes a band if one of the pending runs recurs at p, and those after it recur too.
func (t *tracer) startBand(p place) bool {
	for i, first := range t.pending {
		if first.tensor != p.tensor || first.step != p.step || p.offset < first.offset {
			continue
		}
		g := newGrid(t.search, t.pending[i:])
		if !g.repeat(p) {
			continue
		}
		for g.depth() < maxAxes && g.repeat(place{}) {
		}
		t.flush(i)
		t.addGrid(g)
		t.pending, t.at = nil, first.at+g.rows*g.width
		return true
	}
	return false
}

// flush makes a band of each of the first n pending runs.
func (t *tracer) flush(n int) {
	for ; n > 0; n-- {
		t.addGrid(newGrid(t.search, t.pending[:1]))
		t.pending = t.pending[1:]
	}
}

func (t *tracer) addGrid(g *grid) {
	b := band{rows: g.rows}
	t.recent = nil
	for i, r := range g.runs {
		b.pieces = append(b.pieces, piece{source: t.sourceIndex(r.tensor), width: r.length, offset: r.offset, axes: g.axes[i]})
		t.recent = append(t.recent, g.runAt(i, g.rows-1))
	}
	t.addBand(b)
}

func (t *tracer) addBand(b band) { t.bands, t.pieces = append(t.bands, b), t.pieces+len(b.pieces) }

func (t *tracer) sourceIndex(of *tensor) int {
	if t.indexes == nil {
		t.indexes = map[*tensor]int{}
	}
	i, known := t.indexes[of]
	if !known {
		i = len(t.sources)
		t.indexes[of], t.sources, t.tensors = i, append(t.sources, of.source), append(t.tensors, of.Tensor)
	}
	return i
}
