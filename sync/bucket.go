package sync

import (
	"context"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/merkle"
)

// S3 runs no mstore, so the client answers for it, and what counts is the bytes
// that it reads. A pull follows each chunk's stored chain down to something that
// the receiver holds, in place of negotiating bases.

// A bucketSender is the sender of such a pull.
type bucketSender struct {
	*encoder
	view         *repo.View
	clientChunks source.Source
}

// routes returns the cheapest way to each want, and the wants with those ways' bases.
func (b bucketSender) routes(wants []want) ([]repo.Route, []want, error) {
	ids := make([]merkle.ID, len(wants))
	for i, w := range wants {
		ids[i] = w.ID
	}
	routes, err := b.view.Routes(ids)
	if err != nil {
		return nil, nil, err
	}
	wants = slices.Clone(wants)
	for i := range wants {
		wants[i].Base = routes[i].From()
	}
	return routes, wants, nil
}

func (b bucketSender) send(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		routes, wants, err := b.routes(req.Wants)
		if err != nil {
			return err
		}
		b.view.Expect(routes)
		order := repo.ReadOrder(routes)
		return emitInOrder(ctx, len(order), func(i int, buf []byte) (*dataFrame, error) {
			w, route := wants[order[i]], routes[order[i]]
			if c, err := b.followRoute(w, route, req.methods(), buf); err == nil {
				return c, nil
			}
			return b.encodeOrdinary(w, req.methods(), buf) // it finds another copy, or says why not
		}, emit)
	}
}

// followRoute returns a direct route as it is stored. It decodes any other, and codes the chunk as a single delta or alone.
func (b bucketSender) followRoute(w want, route repo.Route, methods chunk.Methods, buf []byte) (*dataFrame, error) {
	if route.Direct && methods.Allow(route.Links[0].Method) {
		return b.asStored(w, &route.Links[0], buf)
	}
	err := b.pool.With(func(s *chunk.Scratch) (err error) {
		var base codec.Chunk
		if !w.Base.IsZero() {
			base, err = b.clientChunks.Read(s, w.Base, s.Base)
			s.Base = base.Data
			if err != nil {
				return err
			}
		}
		plain, err := b.view.Follow(s, route, codec.Chunk{Type: base.Type, Data: append(s.Plain[:0], base.Data...)})
		s.Plain, plain.Type = plain.Data, w.Type
		if err == nil {
			buf = s.EncodeFor(methods, buf[:0], plain, base)
		}
		return err
	})
	return w.frame(buf), err
}

func (b bucketSender) measure(_ context.Context, req sendRequest) (t byteCounts, err error) {
	routes, wants, err := b.routes(req.Wants)
	for i, w := range wants {
		t.add(float64(w.Size), float64(routes[i].Bytes), routes[i].Direct && routes[i].Links[0].Depth > 0 || !w.Base.IsZero())
	}
	return t, err
}
