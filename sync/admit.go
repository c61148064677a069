package sync

import (
	"context"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/merkle"
)

// This file has what each request takes from a Server's budget, beyond its own
// message, before it is answered. Outside a Server there is no budget.
// The bases of derived chunks are in the store's cache, which the Server sets aside as a whole.

// An answerFunc answers one kind of request.
type answerFunc[Request, Reply any] = func(peer, context.Context, Request) (Reply, error)

// costing takes the request's cost in bytes from the budget, and then answers it.
func costing[Request, Reply any](cost func(peer, Request) int64, answer answerFunc[Request, Reply]) answerFunc[Request, Reply] {
	return func(p peer, ctx context.Context, req Request) (reply Reply, err error) {
		if lease := budget.From(ctx); lease != nil {
			if err := lease.Grow(budget.Small, cost(p, req)); err != nil {
				return reply, err
			}
		}
		return answer(p, ctx, req)
	}
}

// overWholeStore answers when no other such request is being answered.
func overWholeStore[Request, Reply any](answer answerFunc[Request, Reply]) answerFunc[Request, Reply] {
	return inTurn(func(l *limits) budget.Turns { return l.wholeStore }, answer)
}

// overNames answers when few other such requests are being answered.
func overNames[Request, Reply any](answer answerFunc[Request, Reply]) answerFunc[Request, Reply] {
	return inTurn(func(l *limits) budget.Turns { return l.names }, answer)
}

func inTurn[Request, Reply any](turns func(*limits) budget.Turns, answer answerFunc[Request, Reply]) answerFunc[Request, Reply] {
	return func(p peer, ctx context.Context, req Request) (reply Reply, err error) {
		limits := limitsOf(ctx)
		if limits == nil {
			return answer(p, ctx, req)
		}
		err = budget.From(ctx).InTurn(turns(limits), func() (err error) {
			reply, err = answer(p, ctx, req)
			return err
		})
		return reply, err
	}
}

// holdsInTurn is holds. Files are searched for and read back, which few requests may do at once.
func holdsInTurn(p peer, ctx context.Context, req holdsRequest) (holdsReply, error) {
	if len(req.Files) == 0 {
		return p.holds(ctx, req)
	}
	return inTurn(func(l *limits) budget.Turns { return l.readBacks }, peer.holds)(p, ctx, req)
}

// searchInTurn runs a search for recipes when no other is running.
func searchInTurn(ctx context.Context, search func() error) error {
	limits := limitsOf(ctx)
	if limits == nil {
		return search()
	}
	return budget.From(ctx).InTurn(limits.searches, search)
}

// waitIfRoom is wait. With too many waiting already it gives any news at once, or else says to ask later.
func (n names) waitIfRoom(ctx context.Context, req waitRequest) (offer, error) {
	limits := limitsOf(ctx)
	if limits == nil || !req.Patient {
		return n.wait(ctx, req)
	}
	if budget.From(ctx).CheckRoomToStay() == nil {
		select {
		case limits.waits <- none{}:
			defer func() { <-limits.waits }()
			return n.wait(ctx, req)
		default:
		}
	}
	req.Patient = false
	news, err := n.wait(ctx, req)
	if err == nil && news.Root.IsZero() {
		err = budget.ErrBusy
	}
	return news, err
}

const (
	viewCache   = 8 << 20  // the most that a request's View keeps of the nodes that it reads
	cachedNode  = 32 << 10 // one of them, if it is full
	replyCopies = 4        // of a reply: its values, its CBOR as that grows, and that compressed
	sketchSize  = 512      // an encoded sketch, or the relatives found for one
	querySize   = 2 << 10  // a sketch that is ready to be compared
)

func cacheCost(nodes int) int64 { return min(viewCache, int64(nodes)*cachedNode) }

func holdsCost(_ peer, req holdsRequest) int64 {
	const perFile = 256
	return cacheCost(len(req.Nodes)) + int64(len(req.Files))*perFile
}

// The costs of nodes and survey are found by reading nodes, so their caches are paid for first.

func nodesCacheCost(_ peer, req idList) int64   { return cacheCost(len(req.IDs)) }
func surveyCacheCost(peer, surveyRequest) int64 { return viewCache }

func nodesCost(p peer, req idList) int64 {
	const perNode, perEntry = 48, 44
	var size int64
	for _, id := range req.IDs {
		n, err := p.source().Node(id)
		if err != nil {
			break // the answer stops there too
		}
		size += int64(perNode + len(n.Head))
		for _, e := range n.Entries {
			size += int64(perEntry + len(e.Key))
		}
	}
	return replyCopies * size
}

func sketchesCost(_ peer, req idList) int64 { return int64(len(req.IDs)) * replyCopies * sketchSize }

func matchCost(_ peer, req matchRequest) int64 {
	return viewCache + int64(len(req.Sketches))*2*sketchSize
}

// surveyCost counts the chunks of the tensors, whose lists are all loaded at once.
func surveyCost(p peer, req surveyRequest) int64 {
	const perChunk, smallestChunk = 96, 256 << 10 // all but a tensor's last are at least that
	cost := int64(len(req.Tensors)) * querySize
	for _, ref := range req.Tensors {
		n, err := p.source().Node(ref.ID)
		if err != nil {
			break
		}
		for _, e := range n.Entries {
			cost += perChunk * (1 + e.Size/smallestChunk)
		}
	}
	return cost
}

// admitCopies takes what a survey needs to name more derived copies, bases, and numbers in runs of bases.
func admitCopies(ctx context.Context, copies, bases, numbers int) error {
	const perCopy, perBase, perNumber = 64, 64, 8
	if copies == 0 {
		return nil
	}
	return budget.From(ctx).Grow(budget.Small, int64(replyCopies*(perCopy*copies+perBase*bases+perNumber*numbers)))
}

func (e *encoder) sendCost(req sendRequest) int64 {
	const perWant = 128 // of what measure notes
	largest := 0
	for _, w := range req.Wants {
		largest = max(largest, e.storedSize(w.ID))
	}
	buffers := work.Workers() + 1 // and a tensor's recipe
	return int64(buffers*withSlack(largest) + perWant*len(req.Wants))
}

// storedSize is the size to plan a chunk's memory by, since a client may state another.
func (e *encoder) storedSize(id merkle.ID) int {
	if stored, err := e.copies.Shallowest(id); err == nil {
		return stored.Size
	}
	return merkle.MaxChunkSize
}

// withSlack returns the capacity of a buffer that has grown to size.
func withSlack(size int) int { return size + size/4 }

func measureAdmitted(p peer, ctx context.Context, req sendRequest) (byteCounts, error) {
	if lease := budget.From(ctx); lease != nil {
		if err := req.check(); err != nil {
			return byteCounts{}, err
		}
		if err := lease.Grow(budget.Stream, p.sendCost(req)); err != nil {
			return byteCounts{}, err
		}
	}
	return p.measure(ctx, req)
}

// admitReceive takes what a writer needs, and returns stream, which then takes
// the buffers for its chunks as larger ones arrive.
func (r receiver) admitReceive(ctx context.Context, stream chunkStream) (chunkStream, error) {
	const perChunk, usualChunk, bucketPacks = 1536, 1 << 20, 64 << 20
	lease := budget.From(ctx)
	buffers := work.Workers()*3/2 + 3 // those of work.Pipeline, and a tensor's recipe
	largest := usualChunk
	cost := chunksPerWriter*perChunk + buffers*withSlack(largest)
	if lease != nil && r.repo.Distant() {
		cost += bucketPacks // a pack is in memory until it has been uploaded
	}
	err := lease.Grow(budget.Stream, int64(cost))
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		return stream(ctx, func(c *dataFrame) error {
			size := len(c.Payload) + idSize*len(c.OtherBases)
			if c.Recipe != nil {
				size += len(c.Recipe.Payload)
			}
			for ; size > largest; largest *= 2 {
				if err := lease.Grow(budget.Stream, int64(buffers*withSlack(largest))); err != nil {
					return err
				}
			}
			return emit(c)
		})
	}, err
}

// What checking and storing a tree takes, for each of its nodes and entries.
const (
	treeNodeCost  = 1024
	treeEntryCost = 448
	treeKeyCopies = 5
)

// admitBlobs takes what decoding these nodes needs.
func admitBlobs(ctx context.Context, blobs [][]byte) error {
	const perNode, perByte = 192, 3
	var cost int64
	for _, blob := range blobs {
		cost += int64(perNode + perByte*len(blob))
	}
	return budget.From(ctx).Grow(budget.Small, cost)
}

// admitTree takes what committing the tree under root needs. That is not bounded by
// the request: the store may hold most of the nodes, and a few can repeat each other.
func admitTree(ctx context.Context, nodes overlay, root merkle.ID) error {
	lease := budget.From(ctx)
	if lease == nil {
		return nil
	}
	if err := lease.Grow(budget.Small, viewCache); err != nil {
		return err
	}
	scale := treeScale{nodes: nodes, lease: lease, costs: map[merkle.ID]int64{}}
	if _, err := scale.weigh(root, 0); err != nil {
		return err
	}
	return lease.Grow(budget.Small, scale.unpaid)
}

// A treeScale adds up the cost of a tree with its shared nodes written out, and pays as it goes.
type treeScale struct {
	nodes  overlay
	lease  *budget.Lease
	costs  map[merkle.ID]int64 // of each node with all beneath it
	unpaid int64
}

func (s *treeScale) add(cost int64) error {
	const instalment = 4 << 20
	s.unpaid += cost
	if s.unpaid < instalment {
		return nil
	}
	cost, s.unpaid = s.unpaid, 0
	return s.lease.Grow(budget.Small, cost)
}

func (s *treeScale) weigh(id merkle.ID, depth int) (int64, error) {
	if depth > maxDepth {
		return 0, wire.Violation("its tree is deeper than any version's")
	}
	n, err := s.nodes.Node(id)
	if err != nil {
		return 0, err
	}
	s.nodes.arrived[id] = n // so that the check need not read it again
	cost := int64(treeNodeCost)
	for _, e := range n.Entries {
		cost += int64(treeEntryCost + treeKeyCopies*len(e.Key))
	}
	if err := s.add(cost); err != nil {
		return 0, err
	}
	for _, e := range n.Entries {
		below, seen := s.costs[e.ID]
		switch {
		case e.Kind == merkle.KindChunk:
			continue
		case !seen:
			below, err = s.weigh(e.ID, depth+1)
		case e.Kind == merkle.KindTensor && n.Kind != merkle.KindTensor:
			continue // a tensor is loaded once, however many names it has
		default:
			err = s.add(below)
		}
		if err != nil {
			return 0, err
		}
		cost += below
	}
	s.costs[id] = cost
	return cost, nil
}
