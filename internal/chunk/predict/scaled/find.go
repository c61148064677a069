package scaled

import (
	"context"
	"fmt"
	"slices"

	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/view"
	"mstore/merkle"
)

const (
	minBytes   = 1024 // of codes that are worth a recipe
	minEntropy = 2    // bits in a byte of codes; a mask has fewer

	// Predicting scales takes one more pass over the source, which those under this share of their codes' size do not earn.
	minScalesShare = 0.01

	// After patience tensors in a row that follow from nothing, only one in retryEvery is tried.
	// The same goes for searches of all variants, and fits of factors, that gain nothing.
	patience   = 12
	retryEvery = 16
)

// A finder holds what one job has learnt.
type finder struct {
	job       *predict.Job
	matcher   *view.Matcher
	siblings  siblingIndex
	quantiser quantiser
	guess     []byte
	floats    []float32            // for each trial in turn
	shapes    map[int64][][]uint64 // see sourceShapes
	previous  map[packing]choice
	last      packing // of the latest tensor to get a plan
	failures  int     // in a row
	futile    int     // searches in a row
	unfitted  int     // fits of factors in a row
}

func derive(ctx context.Context, job *predict.Job) error {
	f := finder{job: job, matcher: view.NewMatcher(job), siblings: siblingIndex{targets: job.Targets}, previous: map[packing]choice{}}
	// FP8 comes last, as it may turn out to hold the scales of other codes.
	for _, wantFP8 := range []bool{false, true} {
		for i, t := range job.Targets {
			if err := ctx.Err(); err != nil {
				return err
			}
			_, isFP8 := fp8Kind(t.DType)
			if isFP8 != wantFP8 || !t.Wanted || t.Plan != nil || t.Size < minBytes || len(t.Shape) < 2 {
				continue
			}
			if err := f.plan(ctx, i); err != nil {
				return fmt.Errorf("tensor %q: %w", t.Name, err)
			}
		}
	}
	return nil
}

// outOfPatience reports whether to skip an attempt after so many that came to nothing.
func outOfPatience(count int) bool { return count > patience && count%retryEvery != 0 }

// plan gives target i a plan if it holds codes, and then the tensors of its scales.
func (f *finder) plan(ctx context.Context, i int) error {
	t := f.job.Targets[i]
	if !mayHoldCodes(t) {
		return nil
	}
	c := &codes{Target: t, siblings: f.siblings.of(i)}
	readings, err := f.readings(c)
	if err != nil || len(readings) == 0 {
		return err
	}
	f.failures++
	if outOfPatience(f.failures) {
		return nil
	}
	for _, reading := range readings {
		match, err := f.match(ctx, c, reading)
		if err != nil {
			return err
		}
		if match == nil {
			continue
		}
		tr, err := f.newTrial(c, reading, match)
		if err != nil {
			return err
		}
		r, err := tr.search()
		if err != nil {
			return err
		}
		if r != nil {
			f.failures, f.last = 0, reading.packing
			t.Plan = newPlan(t, r, match)
			return tr.planSiblings(r)
		}
	}
	return nil
}

// match looks for the source of the codes, read in one way.
func (f *finder) match(ctx context.Context, c *codes, rd reading) (*view.Match, error) {
	// Scales for each column disturb every run of values, so they have to be applied first.
	var samples []view.Sample
	columnsOnly := len(rd.layouts) > 0
	for i := range rd.layouts {
		l := &rd.layouts[i]
		if l.width > 1 {
			columnsOnly = columnsOnly && l.scales == nil
			continue
		}
		given, err := rd.listing(c, l)
		if err != nil {
			return nil, err
		}
		if given != nil && len(samples) == 0 {
			samples = append(samples, rd.sample(c, given))
		}
	}
	samples = append(samples, rd.sample(c, nil))
	if !columnsOnly && !f.previous[rd.packing].key.columns {
		slices.Reverse(samples)
	}
	for _, sample := range samples {
		match, err := f.matcher.Match(ctx, sample)
		if match != nil || err != nil {
			return match, err
		}
	}
	return nil, nil
}

func newPlan(t *predict.Target, r *recipe, match *view.Match) *predict.Plan {
	chunk, size := int64(merkle.ChunkSize(t.Shape, t.Size)), t.Size
	spans := *r
	spans.scales, spans.zeros, spans.factors = nil, nil, nil // the recipe's bytes have them
	return &predict.Plan{Method: Method, Recipe: r.marshal(), Bases: func(i int) []merkle.ID {
		offset := int64(i) * chunk
		start, end, ok := spans.span(offset, int(min(chunk, size-offset)))
		if !ok {
			return nil
		}
		return match.Bases(start, end)
	}}
}

// planSiblings gives plans to the tensors that hold something about each group of the recipe for the codes.
func (t *trial) planSiblings(codesRecipe *recipe) error {
	if codesRecipe.rule == ruleGiven {
		return nil
	}
	groups := codesRecipe.count(codesRecipe.values())
	for _, s := range t.codes.siblings {
		if !s.Wanted || s.Plan != nil || elements(s.Shape) != groups || float64(s.Size) < minScalesShare*float64(t.codes.Size) {
			continue
		}
		r := *codesRecipe
		roles := []role{roleZeros, roleScaleCodes, roleNestedPeaks}
		stored, isFloat := precisionOf(s.DType)
		if isFloat {
			r.stored, roles = stored, []role{roleScales, rolePeaks, roleBiases}
		} else if s.Size != groups {
			continue
		}
		want, err := readBytes(s, 0, min(groups, nestedRun)*(s.Size/groups))
		if err != nil {
			return err
		}
		least := worthwhile * entropy(want, nil)
		for _, r.role = range roles {
			if r.role == roleNestedPeaks {
				r.constant = t.reading.constant
			}
			cost, err := t.costOf(&r, want, 0)
			if err != nil {
				return err
			}
			if cost < least {
				best := r
				least, s.Plan = cost, newPlan(s, &best, t.match)
			}
		}
	}
	return nil
}

func elements(shape []uint64) int64 {
	n := int64(1)
	for _, dim := range shape {
		n *= int64(dim)
	}
	return n
}

// readBytes returns up to n of a target's bytes from offset on.
func readBytes(t *predict.Target, offset, n int64) ([]byte, error) {
	data := make([]byte, min(n, t.Size-offset))
	got, err := t.Data.ReadAt(data, offset)
	if got < len(data) {
		return nil, err
	}
	return data, nil
}
