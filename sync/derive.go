package sync

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/derive"
	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/source"
	"mstore/merkle"
)

// A sender may have no derived copy that suits: it has plain files, or its copies rest on a source
// that the receiver lacks. If both sides hold another source, it finds recipes as add would.

// askToDerive has the sender look for a source of the tensors, unless too few bytes lack a
// close relative. A fine-tune thus costs neither the search nor its round trip.
func (t *transfer) askToDerive(ctx context.Context, p *plan, tensors []*lackingTensor) error {
	tensors = slices.DeleteFunc(slices.Clone(tensors), p.predicts)
	req := deriveRequest{Root: t.offer.Root, Roots: p.Roots, Methods: p.Methods}
	var unrelated int64
	for _, n := range tensors {
		req.Tensors = append(req.Tensors, basedTensor{n.ID, n.Base})
		if !n.hasCloseBase() {
			unrelated += n.tensor.Size
		}
	}
	if !derive.WorthASearch(unrelated, p.tree.Size()) {
		return nil
	}
	reply, err := opDerive.ask(ctx, t.from, req)
	if err != nil || reply.Source.IsZero() {
		return err
	}
	if err := sameLength(len(reply.Follows), len(tensors), nil); err != nil {
		return err
	}
	p.source = reply.Source
	for i, n := range tensors {
		for _, c := range n.tensor.Chunks {
			if reply.Follows[i] && p.copyKeys[c.ID] == 0 {
				p.derivable[c.ID] = true
			}
		}
	}
	return nil
}

// hasCloseBase reports whether the tensor's base is like a fine-tune's. Two quantised relatives share little.
func (t *lackingTensor) hasCloseBase() bool {
	if t.base == nil || t.Poor || t.base.DType != t.tensor.DType {
		return false
	}
	dtype := codec.TypeOf(t.tensor.DType)
	return dtype.IsFloat() && dtype.Width() > 1
}

// A deriver finds recipes for the versions of a source.
type deriver struct {
	src source.Source
	// last spares a sender in the client's own process a second search when it comes to send.
	last atomic.Pointer[derivation]
}

// A derivation says how the chunks of one version follow from another version.
type derivation struct {
	root, source merkle.ID
	chunks       map[merkle.ID]plannedChunk
}

// A plannedChunk is one chunk of a tensor that has a plan.
type plannedChunk struct {
	tensor *derive.Tensor
	index  int
	recipe *chunk.Encoded
}

// derive says which of the tensors follow from one of the receiver's versions.
func (d *deriver) derive(ctx context.Context, req deriveRequest) (reply deriveReply, err error) {
	common, err := heldRoots(d.src, req.Roots)
	if err != nil || len(common) == 0 {
		return reply, err
	}
	bases := make(map[merkle.ID]merkle.ID, len(req.Tensors))
	for _, t := range req.Tensors {
		bases[t.ID] = t.Base
	}
	search := derive.Request{Methods: listedMethods(req.Methods)}
	if len(common) == 1 {
		search.Hints = common
	} else {
		slices.Reverse(common) // a Library lists the oldest first
		search.Library = derive.NewLibrary(d.src, func() ([]merkle.ID, error) { return common, nil })
	}
	found, err := d.find(ctx, req.Root, search, func(t *derive.Tensor, _ *merkle.Tensor) error {
		base, asked := bases[t.ID]
		if !asked {
			return nil
		}
		return d.assess(t, base)
	})
	if err != nil || found.source.IsZero() {
		return reply, err
	}
	planned := map[merkle.ID]bool{}
	for _, c := range found.chunks {
		planned[c.tensor.ID] = true
	}
	reply.Source = found.source
	for _, t := range req.Tensors {
		reply.Follows = append(reply.Follows, planned[t.ID])
	}
	return reply, nil
}

// assess judges a tensor by the base that the client has chosen for it, if any.
func (d *deriver) assess(t *derive.Tensor, baseID merkle.ID) error {
	own, err := d.src.Sketch(t.ID)
	if err != nil {
		return err
	}
	held, err := d.src.Holds(merkle.KindTensor, baseID)
	if err != nil {
		return err
	}
	wanted := source.Want(t.Set, t.Name, t.Label(), own)
	var base source.Base
	if held {
		base.Tensor, _ = merkle.LoadTensor(d.src, baseID) // a damaged base is no base
	}
	if base.Tensor != nil && wanted.Query != nil {
		base.Cost = wanted.Query.Alone()
		if theirs, _ := d.src.Sketch(baseID); theirs != nil {
			base.Cost = min(base.Cost, wanted.Query.Cost(theirs))
		}
	}
	t.Need, t.Base = derive.NeedOf(t, wanted.Query, base), baseID
	return nil
}

// plansFor returns the plans for those of a request's wants that are to be derived.
func (d *deriver) plansFor(ctx context.Context, req sendRequest) (map[merkle.ID]plannedChunk, error) {
	wanted := map[merkle.ID]bool{}
	for _, w := range req.Wants {
		if w.Derive {
			wanted[w.ID] = true
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	if last := d.last.Load(); last != nil && last.root == req.Root && last.source == req.Source {
		return last.chunks, nil
	}
	search := derive.Request{Hints: []merkle.ID{req.Source}, Methods: req.methods()}
	found, err := d.find(ctx, req.Root, search, func(t *derive.Tensor, stored *merkle.Tensor) error {
		if slices.ContainsFunc(stored.Chunks, func(c merkle.Chunk) bool { return wanted[c.ID] }) {
			t.Need = derive.HasNoBase
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return found.chunks, nil
}

// find searches for the version root, once assess has set each tensor's Need.
func (d *deriver) find(ctx context.Context, root merkle.ID, search derive.Request, assess func(*derive.Tensor, *merkle.Tensor) error) (*derivation, error) {
	held, err := d.src.Holds(merkle.KindVersion, root)
	if err != nil {
		return nil, err
	}
	if !held {
		return nil, wire.Violation("it asks for recipes for %s, which is not here", root.Short())
	}
	if err := admitTree(ctx, overlay{merkle.NodeMap{}, d.src}, root); err != nil {
		return nil, err
	}
	tree, err := merkle.Load(d.src, root)
	if err != nil {
		return nil, err
	}
	tensors := map[merkle.ID]*merkle.Tensor{}
	for _, set := range tree.Sets {
		for _, t := range set.Tensors {
			tensors[t.ID] = t.Tensor
		}
	}
	search.Self, search.Targets = root, derive.TargetsOf(d.src, tree)
	for _, t := range search.Targets {
		if err := assess(t, tensors[t.ID]); err != nil {
			return nil, err
		}
	}
	found := &derivation{root: root, chunks: map[merkle.ID]plannedChunk{}}
	err = searchInTurn(ctx, func() (err error) {
		found.source, err = derive.Find(ctx, d.src, search)
		return err
	})
	if errors.Is(err, fault.ErrCorrupt) { // sending the chunks says which is damaged
		return &derivation{}, nil
	} else if err != nil {
		return nil, err
	}
	var coder codec.Coder
	for _, t := range search.Targets {
		if t.Plan != nil {
			found.add(t, tensors[t.ID].Chunks, &coder)
		}
	}
	d.last.Store(found)
	return found, nil
}

// add notes the chunks of a tensor that has a plan. Whoever reads a predictor's method reads all of the codec's.
func (d *derivation) add(t *derive.Tensor, chunks []merkle.Chunk, coder *codec.Coder) {
	plain := t.Plan.Recipe
	recipe := &chunk.Encoded{
		Chunk:   merkle.Chunk{ID: merkle.Sum(plain), Size: len(plain)},
		Payload: coder.Encode(nil, codec.Chunk{Data: plain}, codec.Chunk{}),
	}
	for i, c := range chunks {
		d.chunks[c.ID] = plannedChunk{t, i, recipe}
	}
}

// predict returns the frame of a planned chunk, with its payload in buf, or nil if the plan does not cover it.
func (e *encoder) predict(w want, planned plannedChunk, buf []byte) (*dataFrame, error) {
	t := planned.tensor
	bases := t.Plan.Bases(planned.index)
	if len(bases) == 0 {
		return nil, nil
	}
	coder, err := e.coderFor(w.ID) // the plan has found the bases in a version that the request may read
	if err != nil {
		return nil, err
	}
	key := func() string { return predictedKey(w, planned, bases) }
	payload, err := coder.code(e.pool, key, buf, func(s *chunk.Scratch, buf []byte) ([]byte, error) {
		plain, err := e.src.Read(s, w.ID, s.Plain)
		s.Plain, plain.Type = plain.Data, codec.TypeOf(t.DType)
		if err != nil {
			return nil, err
		}
		payload, _, err := source.NewBases(e.src).Predict(s, t.Plan, planned.index, t.Start(planned.index), plain)
		if payload == nil {
			return nil, cmp.Or(err, errNotPredicted)
		}
		return append(buf, payload...), err
	})
	if errors.Is(err, errNotPredicted) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	c := w.frame(payload)
	c.setNeeds(bases, planned.recipe)
	return c, nil
}

var errNotPredicted = errors.New("the plan does not fit the chunk")
