package sync

import (
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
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

// routed returns the function that encodes each of the wants along its route.
func (p *peer) routed(req sendRequest) (func(i int, buf []byte) (*dataFrame, error), error) {
	routes, wants, err := p.routes(req.Wants)
	p.view.Expect(routes)
	return func(i int, buf []byte) (*dataFrame, error) {
		if c, err := p.followRoute(wants[i], routes[i], buf); err == nil {
			return c, nil
		}
		return p.encode(wants[i], req.Methods, buf) // it finds another copy, or says why not
	}, err
}

// followRoute returns a route of one link as it is stored, and a longer one as a single delta.
func (p *peer) followRoute(w want, route repo.Route, buf []byte) (*dataFrame, error) {
	if len(route.Links) == 1 {
		return p.asStored(w, &route.Links[0], buf)
	}
	err := p.pool.With(func(s *chunk.Scratch) (err error) {
		var base codec.Chunk
		if !w.Base.IsZero() {
			base, err = p.clientChunks.Read(s, w.Base, s.Base)
			s.Base = base.Data
			if err != nil {
				return err
			}
		}
		plain, err := p.view.Follow(s, route, codec.Chunk{Type: base.Type, Data: append(s.Plain[:0], base.Data...)})
		s.Plain, plain.Type = plain.Data, w.Type
		if err == nil {
			buf = s.Coder.Encode(buf[:0], plain, base)
		}
		return err
	})
	return w.frame(buf), err
}

func (p *peer) measureRouted(req sendRequest) (t byteCounts, err error) {
	routes, wants, err := p.routes(req.Wants)
	var run recipeRun
	for i, w := range wants {
		t.add(float64(w.Size), float64(routes[i].Bytes+p.recipeBytes(&routes[i].Links[0], &run)), !w.Base.IsZero())
	}
	return t, err
}
