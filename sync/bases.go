package sync

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"mstore/internal/source"
	"mstore/merkle"
)

// A needy tensor has chunks that the receiver lacks.
type needy struct {
	surveyedRef
	tensor *merkle.Tensor
	surveyed
	matched
}

// A tensor smaller than this costs less to send than to find a base for.
const minBased = 512

// chooseBases finds, for each needy tensor, a relative that both sides hold. It
// tries the cheap ways first, and exchanges sketches only for what is left.
func (t *transfer) chooseBases(ctx context.Context, p *plan) (map[merkle.ID]source.Base, error) {
	all := p.needyTensors()
	if len(all) == 0 || t.from.isDirect() {
		return nil, nil
	}
	req := surveyRequest{Roots: p.Roots}
	for _, n := range all {
		req.Tensors = append(req.Tensors, n.surveyedRef)
	}
	survey, err := opSurvey.ask(ctx, t.from, req)
	if err := sameLength(len(survey.Tensors), len(all), err); err != nil {
		return nil, err
	}
	for i, n := range all {
		n.surveyed = survey.Tensors[i]
	}
	poor, err := adopt(ctx, t.to, all, func(n *needy) []merkle.ID { return n.Better })
	if err != nil {
		return nil, err
	}
	var theirs string
	if len(poor) > 0 && len(p.Roots) > 0 {
		if theirs, err = t.compareSketches(ctx, poor); err != nil {
			return nil, err
		}
		poor, err = adopt(ctx, t.from, poor, func(n *needy) []merkle.ID { return n.Relatives })
		if err != nil {
			return nil, err
		}
	}
	p.advise(poor, survey.Relative, theirs)

	bases := map[merkle.ID]source.Base{}
	for _, n := range all {
		if held, err := t.own().Holds(merkle.KindTensor, n.Base); err != nil {
			return nil, err
		} else if !held {
			continue
		}
		if base, err := merkle.LoadTensor(t.own(), n.Base); err == nil { // a damaged base is no base
			bases[n.ID] = source.Base{Tensor: base}
		}
	}
	return bases, nil
}

// needyTensors returns each once, the largest first.
func (p *plan) needyTensors() (all []*needy) {
	seen := map[merkle.ID]bool{}
	for _, set := range p.tree.Sets {
		for _, t := range set.Tensors {
			if t.Size >= minBased && !seen[t.ID] && slices.ContainsFunc(t.Chunks, func(c merkle.Chunk) bool { return p.lacking[c.ID] }) {
				all = append(all, &needy{surveyedRef: surveyedRef{t.ID, set.Name, t.Name}, tensor: t.Tensor})
			}
			seen[t.ID] = true
		}
	}
	slices.SortStableFunc(all, func(a, b *needy) int { return cmp.Compare(b.tensor.Size, a.tensor.Size) })
	return all
}

// adopt gives each tensor the first of its candidates that e holds, and returns
// the tensors that still have no good base.
func adopt(ctx context.Context, e endpoint, tensors []*needy, candidates func(*needy) []merkle.ID) (poor []*needy, err error) {
	lists := make([][]merkle.ID, len(tensors))
	for i, n := range tensors {
		lists[i] = candidates(n)
	}
	held, err := e.firstHeld(ctx, lists)
	for i, id := range held {
		if n := tensors[i]; !id.IsZero() {
			n.Base, n.Poor = id, false
		} else if n.Poor {
			poor = append(poor, n)
		}
	}
	return poor, err
}

// compareSketches learns the receiver's relatives of the tensors, and the name of a version that has some.
func (t *transfer) compareSketches(ctx context.Context, tensors []*needy) (string, error) {
	var ids idList
	for _, n := range tensors {
		ids.IDs = append(ids.IDs, n.ID)
	}
	sketches, err := opSketches.ask(ctx, t.from, ids)
	if err := sameLength(len(sketches.Blobs), len(tensors), err); err != nil {
		return "", err
	}
	reply, err := opMatch.ask(ctx, t.to, matchRequest{sketches.Blobs, tensors[0].Set, tensors[0].Name})
	if err := sameLength(len(reply.Tensors), len(tensors), err); err != nil {
		return "", err
	}
	for i, n := range tensors {
		n.matched = reply.Tensors[i]
	}
	return reply.Relative, nil
}

// advise says what a base that only one side has would save.
func (p *plan) advise(poor []*needy, senders, receivers string) {
	var atSender, atReceiver int64
	for _, n := range poor {
		atSender += n.Saving
		atReceiver += saving(n.tensor, float64(n.Gain))
	}
	note := func(saved int64, has, lacks, relative string) {
		if saved > p.tree.Size()/50 {
			p.notes = append(p.notes, fmt.Sprintf("only the %s has %s; if the %s had it too, about %s less would move",
				has, cmp.Or(relative, "a close relative of this version"), lacks, humanize.Bytes(uint64(saved))))
		}
	}
	note(atSender, "sender", "receiver", senders)
	note(atReceiver, "receiver", "sender", receivers)
}
