package blocks

import (
	"context"
	"fmt"
	"math"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/view"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

const (
	trialValues = 1 << 13 // choose a variant
	trialRuns   = 4
	// The dense variant is slower, and pays once more than one code in so many is missed.
	denseFrom = 100
)

func derive(ctx context.Context, job *predict.Job) error {
	var targets []*predict.Target
	for _, t := range job.Targets {
		if t.Wanted && t.Plan == nil && t.Size > 0 && describe(t.DType) != nil {
			targets = append(targets, t)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	matcher := view.NewMatcher(job)
	return work.Each(ctx, len(targets), func(p *planner, i int) error {
		return p.plan(ctx, matcher, targets[i])
	})
}

// A planner is one goroutine's memory for finding recipes.
type planner struct {
	formats formats
	blocks  blockCoder
	source  [trialValues]float32
	values  [trialValues]float32
}

// plan gives t a Plan if the source has its values.
func (p *planner) plan(ctx context.Context, matcher *view.Matcher, t *predict.Target) error {
	f := p.formats.byName(t.DType)
	total := t.Size / int64(f.Bytes) * int64(f.Elements)
	if total == 0 {
		return nil
	}
	read := func(dst []float32, start int64) error { return f.readValues(dst, t, start) }
	match, err := matcher.Match(ctx, view.Sample{Name: t.Name, Shape: t.Shape, Read: read, Noise: f.noise()})
	if err != nil || match == nil {
		return err
	}

	// The trial keeps to the first chunk, which the matcher has read. It takes a few
	// runs that lie apart, because the first rows of an embedding are often blank.
	chunkValues := int64(merkle.ChunkSize(t.Shape, t.Size)/f.Bytes) * int64(f.Elements)
	stride := max(min(chunkValues, total)/trialRuns/maxBlock*maxBlock, trialValues/trialRuns)
	var data []byte
	source := p.source[:0]
	for start := int64(0); start < total && len(source) < trialValues; start += stride {
		values := p.source[len(source):][:min(total-start, trialValues/trialRuns)]
		if err := match.Floats(values, start); err != nil {
			return err
		}
		blocks, err := f.readBlocks(t, start/int64(f.Elements), len(values)/f.Elements)
		if err != nil {
			return err
		}
		data, source = append(data, blocks...), source[:len(source)+len(values)]
	}
	r := recipe{f, p.choose(f, match.View.SourceType(), data, source), match.View}
	t.Plan = &predict.Plan{Method: Method, Recipe: r.bytes(), Bases: func(i int) []merkle.ID {
		start := int64(i) * chunkValues
		return match.Bases(start, min(start+chunkValues, total))
	}}
	return nil
}

// noise returns about the error of rounding to the format, over the spread of normal values.
func (f *format) noise() float32 { return min(1.6/float32(len(f.levels)), 0.35) }

func (f *format) readBlocks(t *predict.Target, first int64, count int) ([]byte, error) {
	data := make([]byte, count*f.Bytes)
	if n, err := t.Data.ReadAt(data, first*int64(f.Bytes)); n < len(data) {
		return nil, fmt.Errorf("read tensor %q: %w", t.Name, err)
	}
	return data, nil
}

// readValues fills dst with the values that t's blocks stand for, from start on.
func (f *format) readValues(dst []float32, t *predict.Target, start int64) error {
	skip := int(start % int64(f.Elements))
	data, err := f.readBlocks(t, start/int64(f.Elements), (skip+len(dst)+f.Elements-1)/f.Elements)
	if err != nil {
		return err
	}
	var values [maxBlock]float32
	for ; len(dst) > 0; data, skip = data[f.Bytes:], 0 {
		f.dequantise(values[:f.Elements], data)
		dst = dst[copy(dst, values[skip:f.Elements]):]
	}
	return nil
}

// choose returns the variant that misses the fewest of data's codes.
func (p *planner) choose(f *format, sourceType codec.Type, data []byte, source []float32) variant {
	best, fewest := variant(0), math.MaxInt
	try := func(base variant, options ...variant) {
		for _, option := range options {
			if fewest == 0 {
				return
			}
			values := p.values[:copy(p.values[:], source)]
			p.blocks.streams.reset(true)
			p.blocks.start(f, base|option)
			p.blocks.code(data, values)
			// A later option is rarer or slower, so it has to win by more than chance.
			if p.blocks.missed < fewest-fewest/8 {
				best, fewest = base|option, p.blocks.missed
			}
		}
	}
	roundings := []variant{0, viaF16}
	switch sourceType {
	case codec.F32: // llama.cpp's converter writes F16 unless it is told otherwise
		roundings = []variant{viaF16, 0, viaBF16}
	case codec.F16:
		roundings = []variant{0, viaBF16}
	}
	try(0, roundings...)
	if f.topFactor == 0 && !f.exponent { // the wrong arithmetic may have hidden the right rounding
		try(fused, roundings...)
		try(storedScale, roundings...)
	}
	if fewest > len(source)/denseFrom {
		best |= dense
	}
	return best
}
