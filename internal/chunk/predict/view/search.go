package view

import (
	"context"
	"math"
	"slices"

	"mstore/internal/chunk/codec"
)

// windowLen is how many values are compared at a time, and shortRun how many are enough if they agree well.
const (
	windowLen = 128
	shortRun  = 32
)

// Distances. Two windows are the same up to a cast, near as in most fine-tunes, or at least related.
const (
	sameDistance    = 1e-4
	nearDistance    = 0.02
	relatedDistance = 0.2
)

// A search compares one sample with the source's tensors. After its first error, nothing matches.
type search struct {
	Sample
	matrix
	typ  codec.Type
	len  int64
	name name

	ctx     context.Context
	matcher *Matcher
	list    *tensorList
	err     error

	likeliest []*tensor
	// hasNamesake means that the source has a tensor of the same name and shape. The sample then
	// follows from that one or, like the next state of an optimizer, from nothing.
	hasNamesake bool
	// level is the greatest distance of a run that was accepted. It tells what a fine-tune has done.
	level float64

	window    [windowLen]float32 // the sample's values
	windowAt  int64
	windowLen int
	other     [windowLen]float32
}

func newSearch(ctx context.Context, m *Matcher, sample Sample, typ codec.Type, count int64) *search {
	s := &search{Sample: sample, matrix: matrixOf(sample.Shape, count), typ: typ, len: count, name: splitName(sample.Name), ctx: ctx, matcher: m, list: m.tensors()}
	s.likeliest = s.likely()
	s.hasNamesake = !s.noisy() && len(s.likeliest) > 0 && s.likeliest[0].name == s.name && slices.Equal(s.likeliest[0].Shape, s.Shape)
	return s
}

// noisy reports whether the sample is a quantiser's reading of its codes, which may well be wrong.
func (s *search) noisy() bool { return s.Noise > 0 || s.Group > 0 }

func (s *search) usable(t *tensor) bool { return interchangeable(s.typ, t.typ) }

// sharesASide reports whether the shapes allow that one of the two was cut from the other along one dimension.
func (s *search) sharesASide(t *tensor) bool {
	if s.flat() || t.flat() {
		return s.flat() && s.len >= t.len || t.flat() && t.len >= s.len || s.flat() && t.flat()
	}
	sides := func(m matrix, shape []uint64) []int64 { return []int64{m.cols, m.rows, int64(shape[len(shape)-2])} }
	theirs := sides(t.matrix, t.Shape)
	return t.len == s.len || slices.ContainsFunc(sides(s.matrix, s.Shape), func(side int64) bool { return slices.Contains(theirs, side) })
}

// related returns the greatest distance at which a run is accepted if there is no better one.
func (s *search) related() float64 {
	switch {
	case !s.typ.IsFloat():
		return sameDistance
	case s.Group > 0: // a quantiser may also have scaled each column
		return 1.5 * relatedDistance
	}
	return relatedDistance + float64(s.Noise*s.Noise)
}

// tolerance returns the greatest distance that is no surprise, after what the search has seen.
func (s *search) tolerance() float64 {
	return min(s.related(), sameDistance+6*s.level+float64(s.Noise*s.Noise))
}

func (s *search) fail(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return s.err != nil
}

// sampleAt returns up to windowLen of the sample's values. They last until the next call.
func (s *search) sampleAt(at int64, n int) []float32 {
	if s.windowAt != at || s.windowLen < n {
		s.windowAt, s.windowLen = at, int(min(windowLen, s.len-at))
		s.fail(s.Read(s.window[:s.windowLen], at))
	}
	return s.window[:n]
}

// firstWindow returns how many values to compare at the start of a run, which may end with either's row.
func (s *search) firstWindow(at int64, p place) int64 {
	n := min(windowLen, s.len-at, p.room())
	if left := s.cols - at%s.cols; left >= minRun {
		n = min(n, left)
	}
	if left := p.cols - p.offset%p.cols; p.step == 1 && left >= minRun {
		n = min(n, left)
	}
	return n
}

// distanceTo compares the sample from at on with the given values.
func (s *search) distanceTo(at int64, values []float32) float64 {
	sample := s.sampleAt(at, len(values))
	if s.err != nil {
		return math.Inf(1)
	}
	return distance(sample, values, s.Group, s.Group-int(at%int64(max(s.Group, 1))))
}

// distanceAt compares n values, at most windowLen. The result is infinite if either side has fewer.
func (s *search) distanceAt(at int64, p place, n int64) float64 {
	if n <= 0 || at+n > s.len || n > p.room() || s.err != nil || s.fail(s.matcher.values(s.other[:n], p)) {
		return math.Inf(1)
	}
	return s.distanceTo(at, s.other[:n])
}

// endHolds reports whether the last values of a run of length n are as expected.
func (s *search) endHolds(at int64, p place, n int64) bool {
	from := max(n-windowLen, 0)
	return s.distanceAt(at+from, p.after(from), n-from) <= s.tolerance()
}

// holds reports whether both ends of a run are as expected.
func (s *search) holds(at int64, p place, n int64) bool {
	return s.endHolds(at, p, min(n, windowLen)) && (n <= windowLen || s.endHolds(at, p, n))
}

// bounds returns the greatest number up to limit for which ok is true, and then the least for which it is false, which
// is limit+1 if there is none. It takes ok(from) for granted, and stops once the two are within precision.
func bounds(from, limit, precision int64, ok func(n int64) bool) (good, bad int64) {
	// Small numbers come first, because a permutation often leaves the last row in its place.
	good, bad = from, limit+1
	for good < limit && bad > limit {
		if n := min(2*good, limit); ok(n) {
			good = n
		} else {
			bad = n
		}
	}
	for bad-good > precision {
		if n := (good + bad) / 2; ok(n) {
			good = n
		} else {
			bad = n
		}
	}
	return good, bad
}

// runLength returns how far the sample follows a run whose first window matches.
func (s *search) runLength(at int64, p place) int64 {
	const convincing = 256 // rows, which is more than a head has
	limit := min(s.len-at, p.room())
	tested := limit
	if at == 0 && p.offset == 0 && p.step == 1 && p.len == s.len && p.matrix == s.matrix {
		tested = min(limit, convincing*s.cols)
	}
	first := s.firstWindow(at, p)
	if !s.endHolds(at, p, first) {
		first = min(first, shortRun)
	}
	good, bad := bounds(first, tested, minRun, func(n int64) bool { return s.endHolds(at, p, n) })
	if good == tested {
		return limit
	}
	return s.runEnd(at, p, max(good-windowLen/2, min(first, minRun)), bad-1)
}

// runEnd picks the length of a run from a range. A window can pass with a few wrong values, so shapes decide where they can.
func (s *search) runEnd(at int64, p place, least, most int64) int64 {
	rowEnds := []int64{most - (at+most)%s.cols}
	if p.step == 1 {
		rowEnds = append(rowEnds, most-(p.offset+most)%p.cols)
	}
	if n := slices.Max(rowEnds); n >= least && (s.level > sameDistance || s.noisy() || s.endHolds(at, p, n) && !s.endHolds(at, p, n+2)) {
		return n
	}
	if s.level <= sameDistance && !s.noisy() {
		n, _ := bounds(least, most, 1, func(n int64) bool { return s.endHolds(at, p, n) })
		// The next value or two may be close by chance.
		if round := n &^ 7; n-round <= 2 && round >= least {
			return round
		}
		return n
	}
	for unit := int64(windowLen); ; unit /= 2 {
		if n := most &^ (unit - 1); n >= least {
			return n
		}
	}
}
