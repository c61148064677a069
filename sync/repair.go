package sync

import (
	"context"
	"errors"
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/upkeep"
	"mstore/merkle"
	"mstore/store"
)

// RepairOptions adjust [Remote.Repair].
type RepairOptions struct {
	Progress store.Progress
}

// Repair is [store.Store.Repair] on s, with good bytes from the remote. They may
// be under any name there, and no name or tag changes on either side.
func (r *Remote) Repair(ctx context.Context, s *store.Store, opts RepairOptions) (*store.Repaired, error) {
	// Asking about a file also brings the remote's index up to date.
	if _, err := opHolds.askWithRetries(ctx, r, holdsRequest{Files: []merkle.ID{{}}}); err != nil {
		return nil, err
	}
	var mended *upkeep.Mended
	err := repo.Of(s).Repairing(ctx, func() (err error) {
		mended, err = upkeep.Repair(ctx, repo.Of(s), supplier{r}, opts.Progress)
		return err
	})
	if err != nil {
		return nil, err
	}
	verdict, err := s.Verify(ctx, "", store.VerifyOptions{Progress: opts.Progress})
	if err != nil {
		return nil, err
	}
	return &store.Repaired{Mended: store.Mended(*mended), Verdict: *verdict}, nil
}

// A supplier is a remote as an upkeep.Supplier.
type supplier struct{ *Remote }

// supplierBatch keeps a request and its reply well inside a message.
const supplierBatch = 256

// held returns those of ids that the remote has. request puts them in their place.
func (d supplier) held(ctx context.Context, ids []merkle.ID, request func([]merkle.ID) holdsRequest) (held []merkle.ID, err error) {
	reply, err := opHolds.askWithRetries(ctx, d.Remote, request(ids))
	if err := sameLength(len(reply.Held), len(ids), err); err != nil {
		return nil, err
	}
	for i, id := range ids {
		if reply.Held[i] {
			held = append(held, id)
		}
	}
	return held, nil
}

func (d supplier) Nodes(ctx context.Context, ids []merkle.ID) (nodes []*merkle.Node, err error) {
	for batch := range slices.Chunk(ids, supplierBatch/8) {
		held, err := d.held(ctx, batch, func(ids []merkle.ID) holdsRequest { return holdsRequest{Nodes: ids} })
		if err != nil {
			return nil, err
		}
		reply, err := opNodes.askWithRetries(ctx, d.Remote, idList{held})
		if err != nil {
			return nil, err
		}
		got, err := decodeNodes(reply.Blobs)
		if err != nil {
			return nil, err
		}
		for _, id := range held {
			if got[id] != nil {
				nodes = append(nodes, got[id])
			}
		}
	}
	return nodes, nil
}

func (d supplier) Chunks(ctx context.Context, wants []upkeep.Want, keep func(*chunk.Scratch, merkle.ID, codec.Chunk) error) error {
	for batch := range slices.Chunk(wants, supplierBatch) {
		asked := map[merkle.ID]want{}
		for _, w := range batch {
			if w.Size > 0 {
				asked[w.ID] = want{ID: w.ID, Size: w.Size, Type: w.Type}
			}
		}
		held, err := d.held(ctx, slices.Collect(maps.Keys(asked)), func(ids []merkle.ID) holdsRequest { return holdsRequest{Chunks: ids} })
		if err != nil {
			return err
		}
		req := sendRequest{Methods: chunk.MethodsOf(chunk.Format)}
		for _, id := range held {
			req.Wants = append(req.Wants, asked[id])
		}
		if err := d.fetch(ctx, req, keep); err != nil {
			return err
		}
	}
	return nil
}

// fetch gets chunks coded alone. A remote that meets damage of its own stops
// sending, so the rest are then asked for in halves.
func (d supplier) fetch(ctx context.Context, req sendRequest, keep func(*chunk.Scratch, merkle.ID, codec.Chunk) error) error {
	if len(req.Wants) == 0 {
		return nil
	}
	pending := map[merkle.ID]want{}
	for _, w := range req.Wants {
		pending[w.ID] = w
	}
	err := retry(ctx, func() int { return -len(pending) }, func() error {
		req.Wants = slices.Collect(maps.Values(pending))
		_, err := keepEach(ctx, chunk.NewPool(), func(ctx context.Context, emit func(*dataFrame) error) error {
			return d.endpoint().send(req)(ctx, func(c *dataFrame) error {
				w, ok := pending[c.ID]
				if !ok || w.Size != c.Size {
					return nil
				}
				delete(pending, c.ID)
				c.Type = w.Type
				return emit(c)
			})
		}, func(s *chunk.Scratch, c *dataFrame) error {
			plain, err := s.Decode(&c.Encoded, nil)
			if err != nil {
				return err
			}
			return keep(s, c.ID, plain)
		})
		return err
	})
	if !errors.Is(err, store.ErrCorrupt) {
		return err
	}
	if rest := slices.Collect(maps.Values(pending)); len(rest) > 1 {
		for half := range slices.Chunk(rest, (len(rest)+1)/2) {
			if err := d.fetch(ctx, sendRequest{Wants: half, Methods: req.Methods}, keep); err != nil {
				return err
			}
		}
	}
	return nil
}
