package sync

import (
	"context"
	"errors"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/net/wire"
	"mstore/internal/source"
	"mstore/merkle"
)

// A plan is the outcome of negotiation: what must move, and against what.
type plan struct {
	greetReply
	nodes   merkle.NodeMap // that the receiver lacks
	lacking map[merkle.ID]bool
	tree    *merkle.Version
	wants   []want
	firsts  map[merkle.ID]tensorStart
	notes   []string

	relatives     map[merkle.ID]relativeChunk // of the chunks whose base only the receiver holds
	suggestedBase string                      // the ref of that base, if it would save much

	copyKeys  map[merkle.ID]uint32 // of the derived copy that each chunk can travel as
	source    merkle.ID            // the receiver's version that the derivable chunks follow from
	derivable map[merkle.ID]bool
}

// negotiate finds what the receiver lacks. Unless thorough, it takes a node that
// the receiver holds to stand for all beneath it; the commit does not.
func (t *transfer) negotiate(ctx context.Context, thorough bool) (*plan, error) {
	o := t.offer
	greet := opOffer
	if t.dry {
		greet = opGreet
	}
	greeting, err := greet.ask(ctx, t.to, greetRequest{o.Root, o.Name, o.Tags, t.force, t.hint})
	if err != nil {
		return nil, err
	}
	p := &plan{greetReply: greeting, nodes: merkle.NodeMap{}, lacking: map[merkle.ID]bool{}, firsts: map[merkle.ID]tensorStart{}}
	p.copyKeys, p.derivable = map[merkle.ID]uint32{}, map[merkle.ID]bool{}
	if p.HasRoot && !thorough {
		return p, nil
	}
	if err := t.walk(ctx, p, thorough); err != nil {
		return nil, err
	}
	p.tree, err = t.loadTree(p)
	if err != nil {
		return nil, err
	}
	if err := p.checkScheme(o.Name, p.tree); err != nil {
		return nil, err
	}
	needs, err := t.sink.prepare(ctx, p.tree)
	if err != nil {
		return nil, err
	}
	for id := range p.lacking {
		if !needs(id) {
			delete(p.lacking, id)
		}
	}
	bases, err := t.chooseBases(ctx, p)
	if err != nil {
		return nil, err
	}
	p.listWants(bases)
	return p, nil
}

// loadTree returns the offered version, once walk is done. One that came over a link is checked.
func (t *transfer) loadTree(p *plan) (*merkle.Version, error) {
	if t.from.local != nil {
		return merkle.Load(t.own(), t.offer.Root)
	}
	tree, _, err := checkTree(overlay{p.nodes, t.own()}, t.offer.Root)
	return tree, err
}

// own returns the client's side, which has the whole tree once walk is done.
func (t *transfer) own() source.Source {
	if t.from.local != nil {
		return t.from.local.source()
	}
	return t.to.local.source()
}

// maxTree bounds the nodes that a sender can make the client keep.
const maxTree = 4 * wire.MaxMessage

// walk goes down the tree a level at a time, with one exchange for each.
func (t *transfer) walk(ctx context.Context, p *plan, thorough bool) error {
	var lacked, held []merkle.ID
	if p.HasRoot {
		held = append(held, t.offer.Root)
	} else {
		lacked = append(lacked, t.offer.Root)
	}
	seenNodes, seenChunks := map[merkle.ID]bool{}, map[merkle.ID]bool{}
	for size, depth := 0, 0; len(lacked)+len(held) > 0; depth++ {
		level, bytes, err := t.fetch(ctx, p, lacked, held)
		if err != nil {
			return err
		}
		size += bytes
		if size > maxTree || depth > maxDepth {
			return wire.Violation("its tree is larger than any version's")
		}
		var ask holdsRequest
		lacked, held = nil, nil
		for _, n := range level {
			for _, e := range n.Entries {
				switch {
				case e.Kind == merkle.KindChunk && !seenChunks[e.ID]:
					seenChunks[e.ID], ask.Chunks = true, append(ask.Chunks, e.ID)
				case e.Kind == merkle.KindChunk || seenNodes[e.ID]:
				case depth == 0 && t.to.local == nil:
					// The lists of sets and files are not worth a round trip to ask about.
					seenNodes[e.ID], lacked = true, append(lacked, e.ID)
				default:
					seenNodes[e.ID], ask.Nodes = true, append(ask.Nodes, e.ID)
				}
			}
		}
		has, err := t.to.holds(ctx, ask)
		if err != nil {
			return err
		}
		for i, id := range ask.Nodes {
			if !has[i] {
				lacked = append(lacked, id)
			} else if thorough {
				held = append(held, id)
			}
		}
		for i, id := range ask.Chunks {
			if !has[len(ask.Nodes)+i] {
				p.lacking[id] = true
			}
		}
	}
	return nil
}

// maxDepth is beyond the deepest tree that merkle accepts.
const maxDepth = 40

// fetch returns one level's nodes, and how many bytes of them had to be asked for.
func (t *transfer) fetch(ctx context.Context, p *plan, lacked, held []merkle.ID) (level []*merkle.Node, bytes int, err error) {
	var from merkle.Nodes = t.own()
	if t.from.local == nil && len(lacked) > 0 {
		reply, err := opNodes.ask(ctx, t.from, idList{lacked})
		if err != nil {
			return nil, 0, err
		}
		for _, blob := range reply.Blobs {
			bytes += len(blob)
		}
		if from, err = decodeNodes(reply.Blobs); err != nil {
			return nil, 0, err
		}
	}
	for _, id := range lacked {
		p.nodes[id], err = from.Node(id)
		if errors.Is(err, merkle.ErrInvalid) {
			return nil, 0, wire.Violation("it sent other nodes than were asked for")
		} else if err != nil {
			return nil, 0, err
		}
		level = append(level, p.nodes[id])
	}
	for _, id := range held {
		n, err := t.own().Node(id)
		if err != nil {
			return nil, 0, err
		}
		level = append(level, n)
	}
	return level, bytes, nil
}

// listWants turns the lacking chunks into wants, in the order of the files.
func (p *plan) listWants(bases map[merkle.ID]source.Base) {
	listed := map[merkle.ID]bool{}
	add := func(c merkle.Chunk, dtype codec.Type, base merkle.ID) {
		if p.lacking[c.ID] && !listed[c.ID] {
			listed[c.ID] = true
			p.wants = append(p.wants, want{c.ID, c.Size, dtype, base, p.copyKeys[c.ID], p.derivable[c.ID]})
		}
	}
	addTensor := func(t *merkle.Tensor) {
		for i, c := range t.Chunks {
			add(c, codec.TypeOf(t.DType), bases[t.ID].Chunk(i))
		}
	}
	for _, f := range p.tree.Files {
		for _, piece := range f.Layout {
			if piece.Tensor != nil {
				addTensor(piece.Tensor)
			} else {
				add(piece.Chunk, 0, merkle.ID{})
			}
		}
	}
	for _, set := range p.tree.Sets {
		for _, t := range set.Tensors {
			addTensor(t.Tensor)
			if len(t.Chunks) > 0 && p.lacking[t.Chunks[0].ID] && sketch.Worthwhile(codec.TypeOf(t.DType), t.Chunks[0].Size) {
				p.firsts[t.Chunks[0].ID] = tensorStart{t.ID, sketch.LabelOf(t.Name, t.DType, t.Shape)}
			}
		}
	}
}

// request asks for some of the plan's wants.
func (p *plan) request(wants []want) sendRequest {
	req := sendRequest{Wants: wants, Methods: p.Methods}
	if slices.ContainsFunc(wants, func(w want) bool { return w.Derive }) {
		req.Root, req.Source = p.tree.Root, p.source
	}
	return req
}
