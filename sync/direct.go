package sync

import (
	"context"
	"slices"

	"mstore/internal/codec"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/internal/work"
)

// S3 runs no mstore, so the client answers for it, and what counts is the bytes
// that it reads. A pull follows each chunk's stored chain down to something that
// the receiver holds, in place of negotiating bases.

// routes returns the cheapest way to each want, and the wants with those ways' bases.
func (p *peer) routes(wants []want) ([]repo.Route, []want, error) {
	routes, wants := make([]repo.Route, len(wants)), slices.Clone(wants)
	for i := range wants {
		var err error
		if routes[i], err = p.view.Route(wants[i].ID); err != nil {
			return nil, nil, err
		}
		wants[i].Base = routes[i].From()
	}
	return routes, wants, nil
}

func (p *peer) sendRouted(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*chunk) error) error {
		routes, wants, err := p.routes(req.Wants)
		if err != nil {
			return err
		}
		return work.Ordered(ctx, len(wants), func(_ *none, i int, buf []byte) ([]byte, error) {
			if payload, err := p.followRoute(wants[i], routes[i], buf); err == nil {
				return payload, nil
			}
			return p.encode(wants[i], req.Methods, buf) // it finds another copy, or says why not
		}, func(i int, payload []byte) error {
			return emit(wants[i].carrying(payload))
		})
	}
}

// followRoute returns a route of one link as it is stored, and a longer one as a single delta.
func (p *peer) followRoute(w want, route repo.Route, buf []byte) ([]byte, error) {
	if len(route.Links) == 1 {
		return p.view.Payload(&route.Links[0], buf)
	}
	err := p.pool.With(func(s *source.Scratch) (err error) {
		var base codec.Chunk
		if !w.Base.IsZero() {
			base, err = p.nearby.Read(s, w.Base, s.Base)
			if s.Base = base.Data; err != nil {
				return err
			}
		}
		plain, err := p.view.Follow(s, route, codec.Chunk{Type: base.Type, Data: append(s.Plain[:0], base.Data...)})
		if s.Plain, plain.Type = plain.Data, w.Type; err == nil {
			buf = s.Coder.Encode(buf[:0], plain, base)
		}
		return err
	})
	return buf, err
}

func (p *peer) measureRouted(req sendRequest) (t tally, err error) {
	routes, wants, err := p.routes(req.Wants)
	for i, w := range wants {
		t.add(float64(w.Size), float64(routes[i].Bytes), !w.Base.IsZero())
	}
	return t, err
}
