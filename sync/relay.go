package sync

import (
	"context"
	"errors"
	"maps"

	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/source"
	"mstore/merkle"
)

// A relay is the client's own peer in a transfer between two remotes. It passes every request on to
// the sender, and keeps only nodes. So a chunk reaches the receiver as the sender has coded it.
type relay struct {
	source.Empty
	sender  endpoint
	nodes   merkle.NodeMap // of the version in transfer, and of its bases
	earlier merkle.NodeMap // those of the transfer before, where most bases are
}

// load readies the relay for the transfer of a version. It fetches and checks its tree.
func (r *relay) load(ctx context.Context, root merkle.ID) error {
	r.earlier, r.nodes = r.nodes, merkle.NodeMap{}
	err := retry(ctx, func() int { return len(r.nodes) }, func() error { return r.fetchTrees(ctx, []merkle.ID{root}) })
	if err == nil {
		_, _, err = checkTree(r.nodes, root)
	}
	return err
}

// loadBases fetches the trees of the tensors' bases, all at once.
func (r *relay) loadBases(ctx context.Context, tensors []*lackingTensor) error {
	var bases []merkle.ID
	for _, n := range tensors {
		if !n.Base.IsZero() {
			bases = append(bases, n.Base)
		}
	}
	if err := r.fetchTrees(ctx, bases); !errors.Is(err, fault.ErrCorrupt) { // a damaged base is no base
		return err
	}
	return nil
}

// fetchTrees fetches some nodes and all beneath them, with one request for each level.
func (r *relay) fetchTrees(ctx context.Context, level []merkle.ID) error {
	seen := map[merkle.ID]bool{}
	for size, depth := 0, 0; len(level) > 0; depth++ {
		bytes, err := r.fetchNodes(ctx, level)
		if err != nil {
			return err
		}
		size += bytes
		if size > maxTree || depth > maxDepth {
			return wire.Violation("its tree is larger than any version's")
		}
		var below []merkle.ID
		for _, id := range level {
			if r.nodes[id] == nil {
				return wire.Violation("it sent other nodes than were asked for")
			}
			for _, e := range r.nodes[id].Entries {
				if e.Kind != merkle.KindChunk && !seen[e.ID] {
					seen[e.ID], below = true, append(below, e.ID)
				}
			}
		}
		level = below
	}
	return nil
}

// fetchNodes asks for those of the nodes that are not at hand, and returns their size.
func (r *relay) fetchNodes(ctx context.Context, ids []merkle.ID) (bytes int, err error) {
	var lacked []merkle.ID
	for _, id := range ids {
		if n := r.earlier[id]; n != nil {
			r.nodes[id] = n
		} else if r.nodes[id] == nil {
			lacked = append(lacked, id)
		}
	}
	if len(lacked) == 0 {
		return 0, nil
	}
	reply, err := opNodes.ask(ctx, r.sender, idList{lacked})
	if err != nil {
		return 0, err
	}
	for _, blob := range reply.Blobs {
		bytes += len(blob)
	}
	arrived, err := decodeNodes(reply.Blobs)
	maps.Copy(r.nodes, arrived)
	return bytes, err
}

func (r *relay) source() source.Source { return r }

func (r *relay) Node(id merkle.ID) (*merkle.Node, error) { return r.nodes.Node(id) }

func (r *relay) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	return kind != merkle.KindChunk && r.nodes[id] != nil, nil
}

func (r *relay) greet(ctx context.Context, req greetRequest) (greetReply, error) {
	return opGreet.ask(ctx, r.sender, req)
}

func (r *relay) holds(ctx context.Context, req holdsRequest) (holdsReply, error) {
	return opHolds.ask(ctx, r.sender, req)
}

func (r *relay) survey(ctx context.Context, req surveyRequest) (surveyReply, error) {
	return opSurvey.ask(ctx, r.sender, req)
}

func (r *relay) sketches(ctx context.Context, req idList) (blobList, error) {
	return opSketches.ask(ctx, r.sender, req)
}

func (r *relay) match(ctx context.Context, req matchRequest) (matchReply, error) {
	return opMatch.ask(ctx, r.sender, req)
}

func (r *relay) derive(ctx context.Context, req deriveRequest) (deriveReply, error) {
	return opDerive.ask(ctx, r.sender, req)
}

func (r *relay) measure(ctx context.Context, req sendRequest) (byteCounts, error) {
	return opMeasure.ask(ctx, r.sender, req)
}

func (r *relay) send(req sendRequest) chunkStream { return r.sender.send(req) }

func (r *relay) sendCost(sendRequest) int64 { return 0 }
