package view

import (
	"cmp"
	"math/bits"
	"slices"

	"mstore/internal/lib/work"
)

// A seed holds the signs of 64 values in a row or a column of a tensor. Signs survive a cast, and most of them survive
// a fine-tune or a quantiser. A tensor has a seed in every stride of its elements, and a pattern holds the signs at
// every position of a stretch of the sample. So the two meet wherever in the tensor that stretch comes from.
const (
	seedLen       = 64
	minSeedStride = 1024
	maxSeeds      = 1 << 21 // of a source, for each step

	seedsPerPattern = 16
	maxPatternLen   = 1 << 19
	keyBits         = 20 // a seed is looked up by three parts of this length
	maxWrongSigns   = 8
	hitsToTry       = 6
	// Looking a seed up counts against the allowance like reading so many bytes.
	lookUpCost = 8
)

// seedAt returns where seed i starts. The positions are irregular, so that they favour no column.
func (l *tensorList) seedAt(i int) int64 {
	mixed := uint64(i+1) * 0x9E3779B97F4A7C15
	mixed = (mixed ^ mixed>>29) * 0xBF58476D1CE4E5B9
	return int64(i)*l.seedStride + int64(mixed>>32)%l.seedStride
}

func signsOf(values []float32) (signs uint64) {
	for i, x := range values {
		var negative uint64
		if x < 0 {
			negative = 1
		}
		signs |= negative << (i & 63)
	}
	return signs
}

// telling reports whether signs are mixed enough to tell places apart.
func telling(signs uint64) bool {
	n := bits.OnesCount64(signs)
	return n > maxWrongSigns && n < seedLen-maxWrongSigns
}

// seedsOf returns t.seeds, which is nil if the allowance does not cover reading the tensor.
func (s *search) seedsOf(t *tensor) ([][]uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seeds != nil || !s.matcher.spend(t.Size) {
		return t.seeds, nil
	}
	steps, count := t.steps(), int((t.len-1)/s.list.seedStride+1)
	seeds := make([][]uint64, len(steps))
	for i := range seeds {
		seeds[i] = make([]uint64, count)
	}
	// A job covers several chunks, since a column's seed may reach into the next one.
	perJob := int(max(4*t.chunkLen/s.list.seedStride, 1))
	err := work.Each(s.ctx, (count-1)/perJob+1, func(values *[seedLen]float32, job int) error {
		for i := job * perJob; i < min((job+1)*perJob, count); i++ {
			for j, step := range steps {
				p := place{t, s.list.seedAt(i), step}
				if p.room() < seedLen {
					continue
				}
				if err := s.matcher.values(values[:], p); err != nil {
					return err
				}
				seeds[j][i] = signsOf(values[:])
			}
		}
		return nil
	})
	if err == nil {
		t.seeds = seeds
	}
	return t.seeds, err
}

// A pattern holds the signs of a stretch of the sample.
type pattern struct {
	len   int
	signs []uint64
	keys  [1 << keyBits / 64]uint64 // a bit for each run of keyBits signs that occurs
	table []int32                   // by the hash of keyBits signs, one more than their position
	shift int
}

// patternLen returns how many values from at on a pattern covers.
func (s *search) patternLen(at int64) int64 {
	return min(seedsPerPattern*s.list.seedStride, maxPatternLen, s.len-at)
}

func (s *search) newPattern(at int64) *pattern {
	n := int(s.patternLen(at))
	values := make([]float32, n)
	s.fail(s.Read(values, at))
	if s.Group > 0 {
		centre(values, s.Group, s.Group-int(at%int64(s.Group)))
	}
	tableBits := bits.Len(uint(n))
	p := &pattern{len: n, signs: make([]uint64, n/seedLen+2), table: make([]int32, 2<<tableBits), shift: 31 - tableBits}
	for i := 0; i < n; i += seedLen {
		p.signs[i/seedLen] = signsOf(values[i:min(i+seedLen, n)])
	}
	for i := n - keyBits; i >= 0; i-- {
		key := keyOf(p.signsAt(i))
		p.keys[key/64] |= 1 << (key % 64)
		p.table[p.slot(key)] = int32(i + 1)
	}
	return p
}

// centre takes its mean from each group of values. The first group has only first of them.
func centre(values []float32, group, first int) {
	for n := first; len(values) > 0; n = group {
		part := values[:min(n, len(values))]
		values = values[len(part):]
		var sum float32
		for _, x := range part {
			sum += x
		}
		for i := range part {
			part[i] -= sum / float32(len(part))
		}
	}
}

func (p *pattern) signsAt(i int) uint64 {
	word, bit := uint(i)/64, uint(i)%64
	return p.signs[word]>>bit | p.signs[word+1]<<(64-bit)
}

func keyOf(signs uint64) uint32 { return uint32(signs) & (1<<keyBits - 1) }

func (p *pattern) slot(key uint32) uint32 { return key * 0x9E3779B1 >> p.shift }

// find returns the position that has about the seed's signs, and how many of them differ. That is seedLen if there is none.
func (p *pattern) find(seed uint64) (position, wrong int) {
	for skip := 0; skip+keyBits <= seedLen; skip += keyBits {
		key := keyOf(seed >> skip)
		if p.keys[key/64]>>(key%64)&1 == 0 {
			continue
		}
		position = int(p.table[p.slot(key)]) - 1 - skip
		if position < 0 || position+seedLen > p.len {
			continue
		}
		if wrong = bits.OnesCount64(seed ^ p.signsAt(position)); wrong <= maxWrongSigns {
			return position, wrong
		}
	}
	return 0, seedLen
}

// A hit is a place whose seed is in the pattern.
type hit struct {
	place
	position, wrong int
}

// trySeeds tries the places in each tensor that its seeds suggest, and returns sure.
func (l *locator) trySeeds(tensors []*tensor) bool {
	for _, t := range tensors {
		if l.tryNarrowShards(t) {
			return true
		}
		hits := l.hitsIn(t)
		for _, h := range hits {
			if l.tryHit(h) {
				return true
			}
		}
		// The rows may be permuted.
		if len(hits) > 1 && l.distance > l.related() && l.tryNearby(hits[0].after(-(l.at+int64(hits[0].position))%l.cols+l.at%l.cols)) {
			return true
		}
		if l.closeEnough() {
			break
		}
	}
	return l.sure()
}

// hitsIn returns a tensor's best few hits.
func (l *locator) hitsIn(t *tensor) (hits []hit) {
	if l.patternLen(l.at) < l.list.seedStride { // it would hardly meet a seed
		return nil
	}
	seeds, err := l.seedsOf(t)
	if l.fail(err) || seeds == nil || !l.matcher.spend(int64(len(seeds)*len(seeds[0]))*lookUpCost) {
		return nil
	}
	if l.pattern == nil {
		l.pattern = l.newPattern(l.at)
	}
	for j, step := range t.steps() {
		for i, seed := range seeds[j] {
			if position, wrong := l.pattern.find(seed); wrong <= maxWrongSigns && telling(seed) {
				hits = append(hits, hit{place{t, l.list.seedAt(i), step}, position, wrong})
			}
		}
	}
	slices.SortFunc(hits, func(a, b hit) int { return cmp.Or(a.wrong-b.wrong, a.position-b.position) })
	return hits[:min(len(hits), hitsToTry)]
}

// tryHit traces a hit back to the pattern's start, as one run and as lines of a matrix. Failing that, it notes a later run.
func (l *locator) tryHit(h hit) bool {
	distance := int64(h.position)
	at := l.at + distance
	if !l.matcher.spend(int64(h.Chunks[0].Size)/4) || l.distanceAt(at, h.place, seedLen) > l.related() {
		return l.sure()
	}
	rows, cols := at/l.cols-l.at/l.cols, at%l.cols-l.at%l.cols
	if l.try(h.after(-distance)) || l.try(h.after(-cols).moved(-rows*h.lineStride())) {
		return true
	}
	// What lies before it may be a whole tensor, or the start of its row, or neither.
	for _, back := range []int64{h.offset / h.step, at % l.cols, 0} {
		start, p := at-back, h.after(-back)
		earlier := l.later.length == 0 || start < l.later.at
		if start > l.at && earlier && l.distanceAt(start, p, seedLen) <= l.related() {
			l.later = run{p, start, seedLen}
		}
	}
	return l.sure()
}
