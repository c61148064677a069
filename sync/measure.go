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

func (t *tally) add(plain, sent float64, delta bool) {
	if delta {
		t.DeltaPlain, t.DeltaSent = t.DeltaPlain+int64(plain), t.DeltaSent+int64(sent)
	} else {
		t.AlonePlain, t.AloneSent = t.AlonePlain+int64(plain), t.AloneSent+int64(sent)
	}
}

// A sized is a want and what its frame takes.
type sized struct {
	want
	likeness float64 // chunks that are close in this tend to shrink alike
	sent     float64 // 0 until known
	delta    bool
}

// measure returns what send would emit. Chunks that would travel as they are
// stored count exactly; of the others it encodes a sample, unless told to be exact.
func (p *peer) measure(ctx context.Context, req sendRequest) (t tally, err error) {
	if err := req.check(); err != nil {
		return t, err
	}
	if p.nearby != nil {
		return p.measureRouted(req)
	}
	var rest []*sized
	var run factorRun
	for _, w := range req.Wants {
		c, err := p.stored(w, req.Methods)
		if err != nil {
			return t, err
		}
		if c == nil {
			rest = append(rest, &sized{want: w, likeness: p.likeness(w)})
			continue
		}
		frame := w.carrying([]byte{byte(c.Method)})
		t.add(float64(w.Size), float64(frame.frameSize()+int64(c.Stored)+3+p.factorBytes(c, &run)), !frame.Base.IsZero())
	}
	if req.Exact || len(rest) <= 2*firstSample {
		err := p.size(ctx, req, rest)
		for _, s := range rest {
			t.add(float64(s.Size), s.sent, s.delta)
		}
		return t, err
	}
	return p.sample(ctx, req, rest, t)
}

// factorBytes returns what the factors of a stored copy add to its frame.
func (p *peer) factorBytes(c *index.Copy, run *factorRun) int64 {
	others, _ := p.view.OtherNeeds(&c.Entry)
	if len(others) == 0 {
		return 0
	}
	factors := others[0]
	if run.repeats(factors.ID) {
		return int64(len(factors.ID))
	}
	return int64(len(factors.ID) + 6 + factors.Stored)
}

func (p *peer) likeness(w want) float64 {
	likeness := float64(w.Type)
	if w.Base.IsZero() {
		likeness += 1 << 8
	}
	if p.view != nil {
		if c, err := p.view.Shallowest(w.ID); err == nil {
			likeness += float64(c.Stored) / float64(2*c.Size)
		}
	}
	return likeness
}

// size encodes those of the chunks that have not been yet.
func (p *peer) size(ctx context.Context, req sendRequest, chunks []*sized) error {
	chunks = slices.DeleteFunc(slices.Clone(chunks), func(s *sized) bool { return s.sent > 0 })
	return work.Each(ctx, len(chunks), func(buf *[]byte, i int) error {
		s := chunks[i]
		c, err := p.encode(s.want, req.Methods, *buf)
		if err == nil {
			*buf, s.sent, s.delta = c.Payload, float64(c.frameSize()), !c.Base.IsZero()
		}
		return err
	})
}

// sample lines the chunks up so that like is beside like, and encodes those at
// evenly spaced bytes. Each stands for the bytes around it, and the differences
// between neighbours tell how far the sum can be trusted.
func (p *peer) sample(ctx context.Context, req sendRequest, chunks []*sized, known tally) (tally, error) {
	slices.SortStableFunc(chunks, func(a, b *sized) int { return cmp.Or(cmp.Compare(a.likeness, b.likeness), a.Size-b.Size) })
	ends := make([]float64, len(chunks))
	total := 0.0
	for i, s := range chunks {
		total += float64(s.Size)
		ends[i] = total
	}
	for n := firstSample; ; n *= 2 {
		// Every round keeps the points of the one before, and each lies well inside its stretch.
		picks := make([]*sized, n)
		for i := range picks {
			offset := float64(1+bits.Len(uint(n))%2) / 3
			at, _ := slices.BinarySearch(ends, (float64(i)+offset)*total/float64(n))
			picks[i] = chunks[min(at, len(chunks)-1)]
		}
		if err := p.size(ctx, req, slices.Compact(slices.Clone(picks))); err != nil {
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

func (s *sized) ratio() float64 { return s.sent / float64(s.Size) }
