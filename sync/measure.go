package sync

import (
	"cmp"
	"context"
	"math"
	"math/bits"
	"slices"

	"mstore/internal/lib/work"
	"mstore/internal/repo/index"
)

// An estimate encodes chunks in rounds, until it is sure enough.
const (
	firstSample = 16
	maxSample   = 512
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
func (e *encoder) measure(ctx context.Context, req sendRequest) (t byteCounts, err error) {
	if err := req.check(); err != nil {
		return t, err
	}
	var rest []*measuredWant
	var run recipeRun
	for _, w := range req.Wants {
		c, err := e.stored(w, req.methods())
		if err != nil {
			return t, err
		}
		if c == nil {
			rest = append(rest, &measuredWant{want: w, likeness: e.likeness(w)})
			continue
		}
		frame := w.frame([]byte{byte(c.Method)})
		t.add(float64(w.Size), float64(frame.frameSize()+int64(c.Stored)+3+e.recipeBytes(c, &run)), !frame.Base.IsZero())
	}
	if req.Exact || len(rest) <= 2*firstSample {
		err := e.size(ctx, req, rest)
		for _, s := range rest {
			t.add(float64(s.Size), s.sent, s.delta)
		}
		return t, err
	}
	return e.sample(ctx, req, rest, t)
}

// recipeBytes returns what the recipe of a stored copy adds to its frame.
func (e *encoder) recipeBytes(c *index.Copy, run *recipeRun) int64 {
	others, _ := e.copies.OtherNeeds(&c.Entry)
	if len(others) == 0 {
		return 0
	}
	recipe := others[0]
	if run.repeats(recipe.ID) {
		return int64(len(recipe.ID))
	}
	return int64(len(recipe.ID) + 6 + recipe.Stored)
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

// size encodes those of the chunks that have not been yet.
func (e *encoder) size(ctx context.Context, req sendRequest, chunks []*measuredWant) error {
	chunks = slices.DeleteFunc(slices.Clone(chunks), func(s *measuredWant) bool { return s.sent > 0 })
	return work.Each(ctx, len(chunks), func(buf *[]byte, i int) error {
		s := chunks[i]
		c, err := e.encode(s.want, req.methods(), *buf)
		if err == nil {
			*buf, s.sent, s.delta = c.Payload, float64(c.frameSize()), !c.Base.IsZero()
		}
		return err
	})
}

// sample lines the chunks up so that like is beside like, and encodes those at
// evenly spaced bytes. Each stands for the bytes around it, and the differences
// between neighbours tell how far the sum can be trusted.
func (e *encoder) sample(ctx context.Context, req sendRequest, chunks []*measuredWant, known byteCounts) (byteCounts, error) {
	slices.SortStableFunc(chunks, func(a, b *measuredWant) int { return cmp.Or(cmp.Compare(a.likeness, b.likeness), a.Size-b.Size) })
	ends := make([]float64, len(chunks))
	total := 0.0
	for i, s := range chunks {
		total += float64(s.Size)
		ends[i] = total
	}
	for n := firstSample; ; n *= 2 {
		// Every round keeps the points of the one before, and each lies well inside its stretch.
		picks := make([]*measuredWant, n)
		for i := range picks {
			offset := float64(1+bits.Len(uint(n))%2) / 3
			at, _ := slices.BinarySearch(ends, (float64(i)+offset)*total/float64(n))
			picks[i] = chunks[min(at, len(chunks)-1)]
		}
		if err := e.size(ctx, req, slices.Compact(slices.Clone(picks))); err != nil {
			return known, err
		}
		t, stretch, squares := known, total/float64(n), 0.0
		t.Sampled = true
		for i, s := range picks {
			t.add(stretch, stretch*s.ratio(), s.delta)
			if i > 0 {
				squares += math.Pow(stretch*(s.ratio()-picks[i-1].ratio()), 2) / 2
			}
		}
		if n == maxSample || math.Sqrt(squares) <= targetError*float64(t.DeltaSent+t.AloneSent) {
			return t, nil
		}
	}
}

func (s *measuredWant) ratio() float64 { return s.sent / float64(s.Size) }
