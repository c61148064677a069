package sync

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/sample"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// An estimate encodes chunks in rounds, until it is sure enough.
const (
	firstSample = 16
	targetError = 0.015 // the standard error, as a share of all that would be sent
)

func (t *byteCounts) add(plain, sent float64, delta bool) {
	if delta {
		t.DeltaPlain, t.DeltaSent = t.DeltaPlain+int64(plain), t.DeltaSent+int64(sent)
	} else {
		t.AlonePlain, t.AloneSent = t.AlonePlain+int64(plain), t.AloneSent+int64(sent)
	}
}

// A measuredWant is a want and what its frame takes.
type measuredWant struct {
	want
	likeness float64 // chunks that are close in this tend to shrink alike
	sent     float64 // 0 until known
	delta    bool
}

// measure returns what send would emit. Chunks that would travel as they are
// stored count exactly; of the others it encodes a sample, unless told to be exact.
func (e *encoder) measure(ctx context.Context, req sendRequest) (byteCounts, error) {
	if err := req.check(); err != nil {
		return byteCounts{}, err
	}
	plans, err := e.plansFor(ctx, req)
	if err != nil {
		return byteCounts{}, err
	}
	m := &measurement{encoder: e, methods: req.methods(), plans: plans}
	// Derived chunks shrink so much further that one sample of both kinds would miss what matters.
	var derived, ordinary []*measuredWant
	for _, w := range req.Wants {
		counted, err := m.countKnown(w)
		switch {
		case err != nil:
			return byteCounts{}, err
		case counted:
		case w.byRecipe():
			derived = append(derived, &measuredWant{want: w, likeness: e.likeness(w)})
		default:
			ordinary = append(ordinary, &measuredWant{want: w, likeness: e.likeness(w)})
		}
	}
	for _, chunks := range [][]*measuredWant{ordinary, derived} {
		if req.Exact || len(chunks) <= 2*firstSample {
			err = m.countAll(ctx, chunks)
		} else {
			err = m.countSample(ctx, chunks)
		}
		if err != nil {
			return byteCounts{}, err
		}
	}
	return m.counts, nil
}

// A measurement adds up the frames of one request.
type measurement struct {
	*encoder
	methods chunk.Methods
	plans   map[merkle.ID]plannedChunk
	run     frameRun
	counts  byteCounts
}

// countKnown counts what is known of a chunk's frame without encoding, and reports whether that is all of it.
func (m *measurement) countKnown(w want) (all bool, err error) {
	if planned, ok := m.plans[w.ID]; ok && w.Derive {
		m.countNeeds(planned.tensor.Plan.Bases(planned.index), planned.recipe)
		return false, nil
	}
	stored, err := m.chosenCopy(w, m.methods)
	all = stored == nil || w.needsNoTrial(stored.Stored)
	if stored == nil && err == nil {
		stored, err = m.stored(w, m.methods)
	}
	if stored == nil {
		return false, err
	}
	frame := w.frame([]byte{byte(stored.Method)})
	if id := stored.Recipe(); !id.IsZero() {
		recipe, err := m.recipe(id)
		if errors.Is(err, fault.ErrCorrupt) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		frame.Base = stored.Base()
		m.countNeeds(stored.Bases(), recipe)
	}
	if all {
		const longerLengths = 3 // than those in a frame with a payload of one byte
		m.counts.add(float64(w.Size), float64(frame.frameSize()+int64(stored.Stored)+longerLengths), !frame.Base.IsZero())
	}
	return all, nil
}

// countNeeds counts what a recipe and the bases after the first add to the next frame.
func (m *measurement) countNeeds(bases []merkle.ID, recipe *chunk.Encoded) {
	if len(bases) == 0 {
		return
	}
	var c dataFrame
	c.setNeeds(bases, recipe)
	m.run.add(&c)
	m.counts.DeltaSent += c.frameSize() - c.sizeWithoutNeeds()
}

// sizeWithoutNeeds is frameSize apart from what countNeeds counts, which depends on the frames before.
func (c *dataFrame) sizeWithoutNeeds() int64 {
	bare := *c
	bare.Recipe, bare.OtherBases = nil, nil
	return bare.frameSize()
}

func (m *measurement) countAll(ctx context.Context, chunks []*measuredWant) error {
	err := m.size(ctx, chunks)
	for _, c := range chunks {
		m.counts.add(float64(c.Size), c.sent, c.delta)
	}
	return err
}

func (e *encoder) likeness(w want) float64 {
	likeness := float64(w.Type)
	if w.Base.IsZero() {
		likeness += 1 << 8
	}
	if c, err := e.copies.Shallowest(w.ID); err == nil {
		likeness += float64(c.Stored) / float64(2*c.Size)
	}
	return likeness
}

// size encodes the chunks.
func (m *measurement) size(ctx context.Context, chunks []*measuredWant) error {
	return work.Each(ctx, len(chunks), func(buf *[]byte, i int) error {
		s := chunks[i]
		c, err := m.encode(s.want, m.methods, m.plans, *buf)
		if err == nil {
			*buf, s.sent, s.delta = c.Payload, float64(c.sizeWithoutNeeds()), !c.Base.IsZero()
		}
		return err
	})
}

// countSample lines the chunks up so that like is beside like, and encodes a sample.
func (m *measurement) countSample(ctx context.Context, chunks []*measuredWant) error {
	slices.SortStableFunc(chunks, func(a, b *measuredWant) int { return cmp.Or(cmp.Compare(a.likeness, b.likeness), a.Size-b.Size) })
	req := sample.Request{First: firstSample, Ratio: func(i int) float64 { return chunks[i].ratio() }}
	for _, c := range chunks {
		req.Sizes = append(req.Sizes, float64(c.Size))
	}
	req.Measure = func(items []int) error {
		var picked []*measuredWant
		for _, i := range items {
			picked = append(picked, chunks[i])
		}
		return m.size(ctx, picked)
	}
	req.Enough = func(sum, stdErr float64) bool {
		return stdErr <= targetError*(sum+float64(m.counts.DeltaSent+m.counts.AloneSent))
	}
	picks, stretch, err := sample.Take(req)
	m.counts.Sampled = true
	for _, i := range picks {
		m.counts.add(stretch, stretch*chunks[i].ratio(), chunks[i].delta)
	}
	return err
}

func (s *measuredWant) ratio() float64 { return s.sent / float64(s.Size) }
