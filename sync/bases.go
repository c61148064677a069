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
	base *merkle.Tensor // once Base has been loaded
}

// A tensor smaller than this costs less to send than to find a base for.
const minDeltaTensor = 512

// chooseBases finds, for each lacking tensor, a relative or a source that both sides hold.
// It tries the cheap ways first, and exchanges sketches only for what is left.
func (t *transfer) chooseBases(ctx context.Context, p *plan) (map[merkle.ID]source.Base, error) {
	all := p.lackingTensors()
	if len(all) == 0 || t.from.isBucket() {
		return nil, nil
	}
	survey, err := t.survey(ctx, p, all)
	if err != nil {
		return nil, err
	}
	var theirs matchReply
	if poor := p.poorlyBased(all); len(poor) > 0 && len(p.Roots) > 0 {
		theirs, err = t.compareSketches(ctx, poor)
		if err != nil {
			return nil, err
		}
		_, err = takeFirstHeld(ctx, t.from, poor, func(n *lackingTensor) []merkle.ID { return n.Relatives }, nil)
		if err != nil {
			return nil, err
		}
	}
	bases, err := t.loadBases(ctx, all)
	if err == nil && survey.Derives {
		err = t.askToDerive(ctx, p, all)
	}
	poor := p.poorlyBased(all)
	if theirs.Rebases {
		p.noteRelatives(poor)
	}
	p.advise(poor, survey.Relative, theirs.Relative)
	return bases, err
}

// survey takes the sender's proposals for the tensors, as far as the receiver holds what they need.
func (t *transfer) survey(ctx context.Context, p *plan, tensors []*lackingTensor) (surveyReply, error) {
	req := surveyRequest{Roots: p.Roots}
	if readsDerived(p.Methods) {
		req.Methods = p.Methods
	}
	for _, n := range tensors {
		req.Tensors = append(req.Tensors, n.tensorRef)
	}
	reply, err := opSurvey.ask(ctx, t.from, req)
	if err := sameLength(len(reply.Tensors), len(tensors), err); err != nil {
		return reply, err
	}
	for i, n := range tensors {
		n.baseChoice = reply.Tensors[i]
	}
	held, err := takeFirstHeld(ctx, t.to, tensors, func(n *lackingTensor) []merkle.ID { return n.Better }, reply.Bases)
	for _, n := range tensors {
		p.chooseCopies(n, held)
	}
	return reply, err
}

// poorlyBased returns the tensors that have neither a good base nor a recipe so far.
func (p *plan) poorlyBased(tensors []*lackingTensor) []*lackingTensor {
	return slices.DeleteFunc(slices.Clone(tensors), func(n *lackingTensor) bool { return !n.Poor || p.predicts(n) })
}

// loadBases returns each tensor's base, by the tensor's ID.
func (t *transfer) loadBases(ctx context.Context, tensors []*lackingTensor) (map[merkle.ID]source.Base, error) {
	if r, relays := t.from.local.(*relay); relays {
		if err := r.loadBases(ctx, tensors); err != nil {
			return nil, err
		}
	}
	bases := map[merkle.ID]source.Base{}
	for _, n := range tensors {
		held, err := t.own().Holds(merkle.KindTensor, n.Base)
		if err != nil {
			return nil, err
		}
		if !held {
			continue
		}
		if base, err := merkle.LoadTensor(t.own(), n.Base); err == nil { // a damaged base is no base
			n.base, bases[n.ID] = base, source.Base{Tensor: base}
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

// takeFirstHeld gives each tensor the first of its candidates that e holds. In the same
// request it asks about some chunks, and returns which of those e holds.
func takeFirstHeld(ctx context.Context, e endpoint, tensors []*lackingTensor, candidates func(*lackingTensor) []merkle.ID, chunks []merkle.ID) ([]bool, error) {
	req := holdsRequest{Chunks: chunks}
	for _, n := range tensors {
		req.Nodes = append(req.Nodes, candidates(n)...)
	}
	held, err := e.holds(ctx, req)
	if err != nil {
		return nil, err
	}
	for _, n := range tensors {
		list := candidates(n)
		if first := slices.Index(held[:len(list)], true); first >= 0 {
			n.Base, n.Poor = list[first], false
		}
		held = held[len(list):]
	}
	return held, nil
}

// compareSketches learns the receiver's relatives of the tensors, and the name of a version that has some.
func (t *transfer) compareSketches(ctx context.Context, tensors []*lackingTensor) (matchReply, error) {
	var ids idList
	for _, n := range tensors {
		ids.IDs = append(ids.IDs, n.ID)
	}
	sketches, err := opSketches.ask(ctx, t.from, ids)
	if err := sameLength(len(sketches.Blobs), len(tensors), err); err != nil {
		return matchReply{}, err
	}
	reply, err := opMatch.ask(ctx, t.to, matchRequest{sketches.Blobs, tensors[0].Set, tensors[0].Name})
	if err := sameLength(len(reply.Tensors), len(tensors), err); err != nil {
		return matchReply{}, err
	}
	for i, n := range tensors {
		n.relatives = reply.Tensors[i]
	}
	return reply, nil
}

// advise says what a base that only one side has would save.
func (p *plan) advise(poor []*lackingTensor, senders, receivers string) {
	var atSender, atReceiver int64
	for _, n := range poor {
		atSender += n.Saving
		atReceiver += saving(n.tensor, float64(n.Gain))
	}
	worthTelling := p.tree.Size() / 50
	if atReceiver > worthTelling {
		p.suggestedBase = receivers
	}
	note := func(saved int64, has, lacks, relative string) {
		if saved > worthTelling {
			p.notes = append(p.notes, fmt.Sprintf("only the %s has %s; if the %s had it too, about %s less would move",
				has, cmp.Or(relative, "a close relative of this version"), lacks, humanize.Bytes(uint64(saved))))
		}
	}
	note(atSender, "sender", "receiver", senders)
	note(atReceiver, "receiver", "sender", receivers)
}
