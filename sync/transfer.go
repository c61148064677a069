package sync

import (
	"context"
	"errors"
	"slices"
	gosync "sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/merkle"
)

// A transfer moves one version. The client drives it, whichever way the data goes.
type transfer struct {
	from, to   endpoint // at least one is local
	sink       sink
	offer      offer
	hint       merkle.ID // a version that the user named as a base
	force, dry bool
	progress   work.Progress

	notes         []string
	suggestedBase string
	createsStore  bool

	mu    gosync.Mutex
	moved map[merkle.ID]measuredWant // each chunk's last trip
}

// maxTries bounds the attempts in a row that get nowhere.
const maxTries = 6

// retry runs attempt until it succeeds, or fails for a reason that will not
// pass. Attempts that make progress, by its count, use up no tries.
func retry(ctx context.Context, progress func() int, attempt func() error) error {
	wait := backoff.NewExponentialBackOff()
	wait.InitialInterval, wait.Multiplier = 200*time.Millisecond, 2.5
	tries := 0
	_, err := backoff.Retry(ctx, func() (none, error) {
		before := progress()
		err := attempt()
		tries++
		if progress() > before {
			tries = 0
			wait.Reset()
		}
		if err != nil && (!errors.Is(err, wire.ErrBroken) || tries == maxTries) {
			return none{}, backoff.Permanent(err)
		}
		return none{}, err
	}, backoff.WithBackOff(wait), backoff.WithMaxElapsedTime(0))
	return err
}

// run moves the version, and negotiates afresh whenever the link breaks.
func (t *transfer) run(ctx context.Context) (sum byteCounts, err error) {
	t.moved = map[merkle.ID]measuredWant{}
	err = retry(ctx, func() int { return len(t.moved) }, func() error {
		// Only gc or damage can take away what the receiver has said that it holds.
		for round := range 4 {
			thorough := round > 0 || t.to.local != nil
			done, err := t.round(ctx, thorough)
			if done || err != nil {
				return err
			}
		}
		return fault.Errorf(fault.ErrCorrupt, "the receiver still lacks part of %s after it was sent four times", t.offer.Name)
	})
	for _, s := range t.moved {
		sum.add(float64(s.Size), s.sent, s.delta)
	}
	return sum, err
}

func (t *transfer) round(ctx context.Context, thorough bool) (done bool, err error) {
	p, err := t.negotiate(ctx, thorough)
	if err != nil {
		return false, err
	}
	if t.notes == nil {
		t.notes, t.suggestedBase = p.notes, p.suggestedBase
	}
	t.createsStore = t.createsStore || t.remoteLacksStore(ctx, p.greetReply)
	var size int64
	for _, w := range p.wants {
		size += int64(w.Size)
	}
	// A rejected chunk is sent again as it was, in case the link garbled it, and then alone.
	meter, wants := t.progress.Start("moving", size), p.wants
	for try := 0; len(wants) > 0; try++ {
		if try == 3 {
			return false, fault.Errorf(fault.ErrCorrupt, "chunk %s of %s arrived damaged three times", wants[0].ID.Short(), t.offer.Name)
		}
		wants, err = t.move(ctx, p, wants, meter)
		if err != nil {
			return false, err
		}
		for i, w := range wants {
			if try > 0 {
				wants[i], t.from.clientChunks = want{ID: w.ID, Size: w.Size, Type: w.Type}, nil
			}
		}
	}
	latestNotes := t.latestNotes(ctx, p.greetReply)
	reply, err := t.sink.commit(ctx, t.commitRequest(p))
	if err == nil && !reply.Incomplete {
		t.notes = slices.Concat(t.notes, latestNotes, reply.Warnings)
	}
	return !reply.Incomplete, err
}

func (t *transfer) commitRequest(p *plan) commitRequest {
	return commitRequest{t.offer, encodeNodes(p.nodes), t.force}
}

// move sends the wants in one round trip, over as many connections as help, and returns those rejected.
func (t *transfer) move(ctx context.Context, p *plan, wants []want, meter *work.Meter) ([]want, error) {
	var streams []chunkStream
	for _, share := range p.splitAmongStreams(wants, t.streams(wants)) {
		streams = append(streams, t.checkedStream(p, p.request(share), meter))
	}
	for _, e := range []endpoint{t.from, t.to} {
		if e.remote != nil {
			e.remote.trips.Add(1)
		}
	}
	ids, err := t.sink.receive(ctx, t.offer.Root, streams)
	rejected := map[merkle.ID]bool{}
	for _, id := range ids {
		rejected[id] = true
	}
	return slices.DeleteFunc(slices.Clone(wants), func(w want) bool { return !rejected[w.ID] }), err
}

// streams returns how many connections to use for the wants. Through a relay, each takes one on both links.
func (t *transfer) streams(wants []want) int {
	if r, relays := t.from.local.(*relay); relays {
		return min(r.sender.streams(wants), t.to.streams(wants))
	}
	return max(t.from.streams(wants), t.to.streams(wants))
}

// splitAmongStreams shares the wants out among at most n streams. It keeps a tensor's chunks
// together, unless they are very many, so that its recipe travels once. Derived chunks
// all take the first stream, in order, so that each side decodes one tensor's bases at a time.
func (p *plan) splitAmongStreams(wants []want, n int) [][]want {
	const longestRun = 64 << 20
	shares, sizes := make([][]want, n), make([]int, n)
	to, run := 0, 0
	for _, w := range wants {
		if w.byRecipe() {
			shares[0] = append(shares[0], w)
			continue
		}
		_, beginsTensor := p.firsts[w.ID]
		if beginsTensor || w.Base.IsZero() || run > longestRun {
			to, run = slices.Index(sizes, slices.Min(sizes)), 0
		}
		shares[to], sizes[to], run = append(shares[to], w), sizes[to]+w.Size, run+w.Size
	}
	return slices.DeleteFunc(shares, func(share []want) bool { return share == nil })
}

// checkedStream returns the sender's stream for req, counted, and cleared of chunks that were not asked for.
func (t *transfer) checkedStream(p *plan, req sendRequest, meter *work.Meter) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		asked, strays := make(map[merkle.ID]want, len(req.Wants)), 0
		for _, w := range req.Wants {
			asked[w.ID] = w
		}
		return t.from.send(req)(ctx, func(c *dataFrame) error {
			w, ok := asked[c.ID]
			if !ok || w.Size != c.Size {
				strays++
				if strays > len(req.Wants) {
					return wire.Violation("it keeps sending chunks that were not asked for")
				}
				return nil
			}
			delete(asked, c.ID)
			c.Type, c.first, c.relative = w.Type, p.firsts[c.ID], p.relatives[c.ID]
			if err := emit(c); err != nil {
				return err
			}
			meter.Add(int64(c.Size))
			t.mu.Lock()
			defer t.mu.Unlock()
			t.moved[c.ID] = measuredWant{want: w, sent: float64(c.frameSize()), delta: !c.Base.IsZero()}
			return nil
		})
	}
}

// estimate negotiates, but moves nothing. It returns the chunks' byte counts, and the
// bytes of the other messages that run would still send.
func (t *transfer) estimate(ctx context.Context, exact bool) (sum byteCounts, messages int64, err error) {
	var p *plan
	err = retry(ctx, func() int { return 0 }, func() (err error) {
		p, err = t.negotiate(ctx, t.to.local != nil)
		if err == nil && len(p.wants) > 0 {
			req := p.request(p.wants)
			req.Exact = exact
			sum, err = opMeasure.ask(ctx, t.from, req)
		}
		return err
	})
	if err != nil {
		return sum, 0, err
	}
	t.notes, t.suggestedBase, t.createsStore = p.notes, p.suggestedBase, t.remoteLacksStore(ctx, p.greetReply)
	if t.to.local != nil {
		return sum, 0, nil // the request to measure was as long as that to send
	}
	const firstSize, relativeSize = idSize + 16, idSize + 1
	body, err := wire.Encode(t.commitRequest(p))
	return sum, int64(len(body) + firstSize*len(p.firsts) + relativeSize*len(p.relatives)), err
}
