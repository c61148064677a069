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

// A lackingTensor has chunks that the receiver lacks.
type lackingTensor struct {
	tensorRef
	tensor *merkle.Tensor
	baseChoice
	relatives
}

// A tensor smaller than this costs less to send than to find a base for.
const minDeltaTensor = 512

// chooseBases finds, for each lacking tensor, a relative that both sides hold. It
// tries the cheap ways first, and exchanges sketches only for what is left.
func (t *transfer) chooseBases(ctx context.Context, p *plan) (map[merkle.ID]source.Base, error) {
	all := p.lackingTensors()
	if len(all) == 0 || t.from.isBucket() {
		return nil, nil
	}
	req := surveyRequest{Roots: p.Roots}
	for _, n := range all {
		req.Tensors = append(req.Tensors, n.tensorRef)
	}
	survey, err := opSurvey.ask(ctx, t.from, req)
	if err := sameLength(len(survey.Tensors), len(all), err); err != nil {
		return nil, err
	}
	for i, n := range all {
		n.baseChoice = survey.Tensors[i]
	}
	poor, err := takeFirstHeld(ctx, t.to, all, func(n *lackingTensor) []merkle.ID { return n.Better })
	if err != nil {
		return nil, err
	}
	var theirs string
	if len(poor) > 0 && len(p.Roots) > 0 {
		if theirs, err = t.compareSketches(ctx, poor); err != nil {
			return nil, err
		}
		poor, err = takeFirstHeld(ctx, t.from, poor, func(n *lackingTensor) []merkle.ID { return n.Relatives })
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

// lackingTensors returns each once, the largest first.
func (p *plan) lackingTensors() (all []*lackingTensor) {
	seen := map[merkle.ID]bool{}
	for _, set := range p.tree.Sets {
		for _, t := range set.Tensors {
			if t.Size >= minDeltaTensor && !seen[t.ID] && slices.ContainsFunc(t.Chunks, func(c merkle.Chunk) bool { return p.lacking[c.ID] }) {
				all = append(all, &lackingTensor{tensorRef: tensorRef{t.ID, set.Name, t.Name}, tensor: t.Tensor})
			}
			seen[t.ID] = true
		}
	}
	slices.SortStableFunc(all, func(a, b *lackingTensor) int { return cmp.Compare(b.tensor.Size, a.tensor.Size) })
	return all
}

// takeFirstHeld gives each tensor the first of its candidates that e holds, and returns
// the tensors that still have no good base.
func takeFirstHeld(ctx context.Context, e endpoint, tensors []*lackingTensor, candidates func(*lackingTensor) []merkle.ID) (poor []*lackingTensor, err error) {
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
func (t *transfer) compareSketches(ctx context.Context, tensors []*lackingTensor) (string, error) {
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
		n.relatives = reply.Tensors[i]
	}
	return reply.Relative, nil
}

// advise says what a base that only one side has would save.
func (p *plan) advise(poor []*lackingTensor, senders, receivers string) {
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
