package view

import (
	"math"
	"slices"
)

const (
	// nearbyLines is how many rows or columns to either side of a run are searched. It covers three heads of 128.
	nearbyLines = 512
	// A search through all tensors looks at no more than this many.
	maxSearched = 1 << 14
	// Comparing a window counts against the allowance like reading so many bytes.
	comparisonCost = 512
)

// A locator finds the place that one position of the sample comes from. It keeps the closest one that it has tried.
type locator struct {
	*search
	at       int64
	best     place
	distance float64

	pattern *pattern
	later   run // the first run after at that seeds have shown, or empty
}

func (s *search) newLocator(at int64) *locator {
	return &locator{search: s, at: at, distance: math.Inf(1)}
}

// sure reports whether there is no point in looking further.
func (l *locator) sure() bool { return l.distance <= l.tolerance() || l.err != nil }

// accept reports whether the best place will do, and then expects no better of the others.
func (l *locator) accept() bool {
	if l.distance > l.related() || l.err != nil {
		return false
	}
	l.level = max(l.level, l.distance)
	return true
}

// compare keeps a place, whose first values are given, if it is the closest so far.
func (l *locator) compare(p place, values []float32) {
	distance := l.distanceTo(l.at, values)
	// A run may be shorter than the window, as a head is in a transposed matrix.
	if distance > l.related() && len(values) > shortRun && !l.noisy() {
		if short := l.distanceTo(l.at, values[:shortRun]); short <= max(nearDistance, l.tolerance()) {
			distance = short
		}
	}
	if distance < l.distance {
		l.best, l.distance = p, distance
	}
}

// try compares one place, and returns sure.
func (l *locator) try(p place) bool {
	if p.room() < minRun {
		return l.sure()
	}
	values := l.other[:l.firstWindow(l.at, p)]
	if !l.fail(l.matcher.values(values, p)) {
		l.compare(p, values)
	}
	return l.sure()
}

// tryNext tries where a run would go on, and the line after its start.
func (l *locator) tryNext(r run) bool {
	withinLine := r.step > 1 || r.length < r.cols
	return l.try(r.after(r.length)) || withinLine && l.try(r.moved(r.lineStride()))
}

// tryNearby tries the lines around a place, the nearest first.
func (l *locator) tryNearby(p place) bool {
	stride := p.lineStride()
	if p.flat() {
		stride = l.cols
	}
	if p.flat() && l.flat() || !l.matcher.spend(nearbyLines*comparisonCost) {
		return l.sure()
	}
	for i := int64(1); i <= nearbyLines; i++ {
		if l.try(p.moved(i*stride)) || l.try(p.moved(-i*stride)) {
			return true
		}
	}
	return false
}

// tryNarrowShards tries the first line of each shard that the sample may be, if its rows are so short that few seeds fit.
func (l *locator) tryNarrowShards(t *tensor) bool {
	if l.at > 0 || l.cols > 2*seedLen || l.rows != t.rows && l.rows != t.cols || !l.matcher.spend(int64(t.Chunks[0].Size)) {
		return l.sure()
	}
	for start := l.cols; start < max(t.rows, t.cols); start += l.cols {
		if l.rows == t.rows && l.try(place{t, start, 1}) || l.rows == t.cols && l.try(place{t, start * t.cols, t.cols}) {
			return true
		}
	}
	return l.rows == t.rows && l.try(place{t, t.cols - l.cols, 1})
}

// tryHeads tries the start of each tensor.
func (l *locator) tryHeads(tensors []*tensor) bool {
	for _, t := range tensors {
		if !l.usable(t) {
			continue
		}
		heads, err := l.matcher.headsOf(t)
		if l.fail(err) || l.fail(l.ctx.Err()) {
			return true
		}
		for i, head := range heads {
			p := place{t, 0, t.steps()[i]}
			l.compare(p, head[:min(int64(len(head)), l.firstWindow(l.at, p))])
		}
		if l.sure() {
			return true
		}
	}
	return false
}

// locate looks in ever less likely and more costly places. recent are the runs before this position, the latest last.
func (l *locator) locate(recent []run) bool {
	for _, r := range slices.Backward(recent) {
		if l.tryNext(r) {
			return l.accept()
		}
	}
	likely := l.likeliest
	if l.hasNamesake {
		likely = likely[:1]
	}
	var unfinished []*tensor
	if len(recent) > 0 {
		last := recent[len(recent)-1]
		if last.length < last.len {
			unfinished = append(unfinished, last.tensor)
		}
		if !l.hasNamesake {
			likely = slices.Concat(l.list.neighbours(last.tensor), likely)
		}
		if len(unfinished) > 0 && last.length < windowLen*l.cols && l.tryNearby(last.place) {
			return l.accept()
		}
	}
	if l.tryHeads(likely) || l.closeEnough() {
		return l.accept()
	}
	// Rows of an embedding resemble each other, so a fair match may hide the true one.
	if l.distance <= l.related() {
		unfinished = append(unfinished, l.best.tensor)
	}
	if l.trySeeds(unfinished) || l.distance <= l.related() || l.hasNamesake {
		return l.accept()
	}
	if l.trySeeds(l.mayHoldTheStart(l.likeliest[:min(len(l.likeliest), 3)])) || l.distance <= l.related() {
		return l.accept()
	}
	l.searchAll()
	return l.accept()
}

func (l *locator) closeEnough() bool {
	return l.distance <= min(nearDistance, l.related()) || l.noisy() && l.distance <= l.related()
}

// mayHoldTheStart leaves out, for a noisy sample, the tensors that it cannot have been split from.
func (l *locator) mayHoldTheStart(tensors []*tensor) []*tensor {
	return slices.DeleteFunc(slices.Clone(tensors), func(t *tensor) bool { return l.noisy() && t.len <= l.len })
}

// searchAll does without names. Tensors of the sample's size come first, and then those that share a side with it.
func (l *locator) searchAll() {
	all := l.list.all[:min(len(l.list.all), maxSearched)]
	if !l.matcher.spend(int64(len(all)) * comparisonCost) {
		return
	}
	var sameSize, sharing, others []*tensor
	for _, t := range all {
		switch {
		case !l.usable(t):
		case t.len == l.len:
			sameSize = append(sameSize, t)
		case l.sharesASide(t):
			sharing = append(sharing, t)
		case !l.noisy():
			others = append(others, t)
		}
	}
	if l.tryHeads(sameSize) || l.closeEnough() || l.tryHeads(sharing) || l.closeEnough() || l.noisy() {
		return
	}
	_ = l.trySeeds(slices.Concat(sharing, sameSize)) || l.closeEnough() || l.tryHeads(others) || l.trySeeds(others)
}
