package derive

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

const (
	// So many small and large tensors are looked up.
	smallWitnesses, largeWitnesses = 12, 3
	largeWitness                   = 64 << 10 // bytes
	// Of the versions that these name, so many have their trees read, and so many get a trial.
	loadedVersions, triedVersions = 24, 3
	// A version under this size may have no tensor that is large enough for a sketch, and is quick to try.
	smallVersion = 16 << 20
)

// A candidate is a version that may be the source.
type candidate struct {
	*merkle.Version
	related bool      // some of its tensors are like the targets'
	wanted  []*Tensor // the targets to plan against it
	floats  uint64    // how many of its values are floats
}

// candidates returns the versions to try, the likeliest first.
func (f *finder) candidates() ([]*candidate, error) {
	scores, err := f.scoreVersions()
	if err != nil {
		return nil, err
	}
	found := f.byScore(scores)
	if len(found) == 0 && f.Library != nil {
		found, err = f.withoutWitnesses(scores)
		if err != nil {
			return nil, err
		}
	}
	if len(found)+len(f.Hints) == 0 {
		return nil, nil
	}
	if f.Assess != nil {
		if err := f.Assess(); err != nil {
			return nil, err
		}
	}
	hinted, errHinted := f.load(f.Hints, scores)
	others, errOthers := f.load(slices.DeleteFunc(found, func(root merkle.ID) bool { return slices.Contains(f.Hints, root) }), scores)
	return append(hinted, shortlist(others, scores)...), cmp.Or(errHinted, errOthers)
}

// withoutWitnesses returns some of the newest versions, if the targets may have no tensor that a sketch could match.
func (f *finder) withoutWitnesses(scores map[merkle.ID]float64) (found []merkle.ID, err error) {
	small, flat := totalSize(f.Targets) < smallVersion, flatValues(f.Targets)
	if !small && flat == 0 {
		return nil, nil
	}
	roots, err := f.Library.roots()
	if err != nil {
		return nil, err
	}
	if small {
		return slices.Clone(roots[max(0, len(roots)-triedVersions):]), nil
	}
	for _, root := range slices.Backward(slices.Concat(roots[max(0, len(roots)-loadedVersions):], f.Hints)) {
		v, err := f.version(root)
		if err != nil {
			return nil, err
		}
		if v != nil && mayBeFlattened(floatValues(v), flat) {
			found, scores[root] = append(found, root), 1
		}
	}
	return found, nil
}

// flatValues counts the values in large float tensors of one dimension, as ZeRO's partitions are.
func flatValues(targets []*Tensor) (sum uint64) {
	const partition = 1 << 20 // bytes
	for _, t := range targets {
		if len(t.Shape) == 1 && t.Size >= partition && codec.TypeOf(t.DType).IsFloat() {
			sum += t.Shape[0]
		}
	}
	return sum
}

// mayBeFlattened reports whether flat values are about as many as a model's, alone or with an optimizer's state.
func mayBeFlattened(model, flat uint64) bool {
	copies := math.Round(float64(flat) / float64(model))
	return copies >= 1 && copies <= 4 && math.Abs(float64(flat)/copies/float64(model)-1) < 0.02
}

// floatValues counts the values of a version's float tensors, and tied ones once.
func floatValues(v *merkle.Version) (sum uint64) {
	seen := map[merkle.ID]bool{}
	for _, set := range v.Sets {
		for _, t := range set.Tensors {
			if !seen[t.ID] && codec.TypeOf(t.DType).IsFloat() {
				sum += elements(t.Shape)
			}
			seen[t.ID] = true
		}
	}
	return sum
}

// scoreVersions gives each version the bits per value that its tensors would save some of the targets.
func (f *finder) scoreVersions() (map[merkle.ID]float64, error) {
	scores := map[merkle.ID]float64{}
	if f.Library == nil {
		return scores, nil
	}
	var s chunk.Scratch
	for _, t := range f.witnesses() {
		queries, err := queriesFor(t, &s)
		if err != nil {
			return nil, err
		}
		gains := map[merkle.ID]float64{}
		for _, q := range queries {
			if err := f.addGains(gains, q); err != nil {
				return nil, err
			}
		}
		for root, gain := range gains {
			scores[root] += gain
		}
	}
	delete(scores, f.Self)
	return scores, nil
}

// witnesses returns a few of the float tensors, which are likely to have survived a conversion.
func (f *finder) witnesses() []*Tensor {
	var small, large []*Tensor
	for _, t := range f.Targets {
		dtype := codec.TypeOf(t.DType)
		switch {
		case !dtype.IsFloat() || !sketch.Worthwhile(dtype, int(min(t.Size, largeWitness))):
		case t.Size >= largeWitness:
			large = append(large, t)
		case len(t.Shape) == 1: // a matrix this small is more likely a quantiser's scales
			small = append(small, t)
		}
	}
	witnesses := append(spread(small, smallWitnesses), spread(large, largeWitnesses-1)...)
	// The first is often the embedding, or the start of a flat partition.
	if len(large) > 0 && !slices.Contains(witnesses, large[0]) {
		witnesses = append(witnesses, large[0])
	}
	return witnesses
}

// queriesFor returns the tensor's own query. A large one may also begin with the whole of a tensor in another shape.
func queriesFor(t *Tensor, s *chunk.Scratch) (queries []*sketch.Query, err error) {
	if t.Size < largeWitness {
		own, err := t.Sketch(s)
		if own == nil {
			return nil, err
		}
		return []*sketch.Query{own.Query()}, nil
	}
	first, err := t.ReadChunk(0, s.Plain)
	s.Plain = first.Data
	if err != nil {
		return nil, err
	}
	return append(sketch.PrefixQueries(first), sketch.New(t.Label(), first).Query()), nil
}

// addGains raises each version's gain to what its closest tensor would save.
func (f *finder) addGains(gains map[merkle.ID]float64, q *sketch.Query) error {
	const matches, telling = 16, 1.0
	if q.Alone() < telling { // such as a norm that is all ones
		return nil
	}
	similar, err := f.src.Similar(q, matches)
	if err != nil {
		return err
	}
	for _, m := range similar {
		if q.Alone()-m.Cost < telling {
			continue
		}
		roots, err := f.Library.holders(m.Tensor)
		if err != nil {
			return err
		}
		for _, root := range roots {
			gains[root] = max(gains[root], q.Alone()-m.Cost)
		}
	}
	return nil
}

// byScore returns the roots with the highest scores. Of a tie that is too long it keeps the
// oldest, which others were made from, and the newest, which the user has just worked with.
func (f *finder) byScore(scores map[merkle.ID]float64) []merkle.ID {
	roots := slices.SortedFunc(maps.Keys(scores), func(a, b merkle.ID) int {
		return cmp.Or(cmp.Compare(scores[b], scores[a]), f.Library.order[a]-f.Library.order[b])
	})
	tied := 0
	for tied < len(roots) && scores[roots[tied]] == scores[roots[0]] {
		tied++
	}
	if tied > loadedVersions {
		return slices.Concat(roots[:loadedVersions/2], roots[tied-loadedVersions/2:tied])
	}
	return roots[:min(len(roots), loadedVersions)]
}

// load leaves out the versions that cannot be read, and those against which no target could gain.
func (f *finder) load(roots []merkle.ID, scores map[merkle.ID]float64) (candidates []*candidate, err error) {
	for i, root := range roots {
		if slices.Contains(roots[:i], root) {
			continue
		}
		v, err := f.version(root)
		if err != nil {
			return nil, err
		} else if v == nil {
			continue
		}
		c := newCandidate(v, f.Targets)
		c.related = scores[root] > 0
		if len(c.wanted) > 0 {
			candidates = append(candidates, c)
		}
	}
	return candidates, nil
}

// version returns nil for the targets' own version, and for one that cannot be read.
func (f *finder) version(root merkle.ID) (*merkle.Version, error) {
	held, err := f.src.Holds(merkle.KindVersion, root)
	if !held || root == f.Self {
		return nil, err
	}
	v, err := merkle.Load(f.src, root)
	if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, merkle.ErrInvalid) {
		return nil, nil
	}
	return v, err
}

// newCandidate passes over the targets that the version has, or could serve as an ordinary base.
func newCandidate(v *merkle.Version, targets []*Tensor) *candidate {
	c := &candidate{Version: v, floats: floatValues(v)}
	has, labels := map[merkle.ID]bool{}, map[sketch.Label]uint64{}
	for _, set := range v.Sets {
		for _, t := range set.Tensors {
			has[t.ID], labels[sketch.LabelOf(t.Name, t.DType, t.Shape)] = true, elements(t.Shape)
		}
	}
	for _, t := range targets {
		sameLayout := has[t.Base] || labels[t.Label()] == elements(t.Shape)
		if !has[t.ID] && (t.Need == HasNoBase || t.Need == MayGain && !sameLayout) {
			c.wanted = append(c.wanted, t)
		}
	}
	return c
}

// shortlist returns the few candidates that get a trial. A quantised copy keeps the same norms as
// its source and is no source itself, so those with few floats come last.
func shortlist(candidates []*candidate, scores map[merkle.ID]float64) []*candidate {
	var most uint64
	for _, c := range candidates {
		most = max(most, c.floats)
	}
	full := slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return c.floats < most/2 })
	rest := slices.DeleteFunc(candidates, func(c *candidate) bool { return c.floats >= most/2 })
	if len(full) > triedVersions {
		// The oldest of the best, and then the newest of those that are as good.
		tied := 1
		for tied < len(full) && scores[full[tied].Root] == scores[full[0].Root] {
			tied++
		}
		slices.Reverse(full[1:tied])
	}
	all := append(full, rest...)
	return all[:min(len(all), triedVersions)]
}
