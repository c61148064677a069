package repo

import (
	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// With a distant store the client does both sides' work. What the client holds
// itself then never needs to be read from the store.

// ReadFirstFrom makes the View decode from src's chunks where it can, instead of reading their chains.
func (v *View) ReadFirstFrom(src source.Source) { v.nearby = src }

// fromNearby returns the first link of chain that the nearby source gives, with
// its bytes, or len(chain). It takes buf over.
func (v *View) fromNearby(s *chunk.Scratch, chain []index.Copy, buf []byte) (int, codec.Chunk) {
	for i := 0; v.nearby != nil && i < len(chain); i++ {
		if held, _ := v.nearby.Holds(merkle.KindChunk, chain[i].ID); held {
			c, err := v.nearby.Read(s, chain[i].ID, buf)
			buf = c.Data
			if err == nil {
				return i, codec.Chunk{Type: chain[i].Type, Data: buf}
			}
		}
	}
	return len(chain), codec.Chunk{Data: buf[:0]}
}

// decodeFromNearby returns the chunk at the top of a chain, and reads only the links above the nearby source's. It takes buf over.
func (v *View) decodeFromNearby(s *chunk.Scratch, chain []index.Copy, buf []byte) (codec.Chunk, error) {
	n, start := v.fromNearby(s, chain, buf)
	return v.decodeChain(s, chain[:n], start)
}

// A Route is the copies that lead to a chunk, its own first, from one that is
// held nearby, or from nothing.
type Route struct {
	Links []index.Copy
	Bytes int64 // that the links take

	others []index.Copy // that its links need beside their first bases
}

// From returns the nearby chunk that the route starts from, or the zero ID.
func (r Route) From() merkle.ID { return r.Links[len(r.Links)-1].Base() }

// Route returns the way to a chunk that reads the fewest bytes from the store.
func (v *View) Route(id merkle.ID) (r Route, err error) {
	err = v.retryAfterReload(func() (err error) {
		r, err = v.routeBelow(id, chunk.AnyDepth, map[pack.Place]Route{})
		return err
	})
	return r, err
}

// routeBelow notes in known the rest of the way from each copy that it has tried.
func (v *View) routeBelow(id merkle.ID, depth int, known map[pack.Place]Route) (best Route, err error) {
	copies, err := v.copies(pack.ChunkKey(id))
	if err != nil {
		return best, err
	}
	for _, c := range copies {
		if int(c.Depth) >= depth {
			break
		}
		r, tried := known[c.Place()]
		if !tried {
			r, err = v.routeThrough(c, known)
			if err != nil && !isUnusable(err) {
				return best, err
			}
			known[c.Place()] = r
		}
		if r.Links != nil && (best.Links == nil || r.Bytes < best.Bytes) {
			best = r
		}
	}
	if best.Links == nil {
		return best, missing(pack.ChunkKey(id))
	}
	return best, nil
}

func (v *View) routeThrough(c index.Copy, known map[pack.Place]Route) (Route, error) {
	others, err := v.OtherNeeds(&c.Entry)
	if err != nil {
		return Route{}, err
	}
	own := Route{Links: []index.Copy{c}, Bytes: int64(c.Stored), others: others}
	if c.Depth == 0 {
		return own, nil
	}
	if held, err := v.nearby.Holds(merkle.KindChunk, c.Base()); held || err != nil {
		return own, err
	}
	rest, err := v.routeBelow(c.Base(), int(c.Depth), known)
	if err != nil {
		return Route{}, err
	}
	return Route{append(own.Links, rest.Links...), own.Bytes + rest.Bytes, append(own.others, rest.others...)}, nil
}

// Expect lets a distant store merge the reads of these routes, and read nothing else.
func (v *View) Expect(routes []Route) {
	var copies []index.Copy
	for _, r := range routes {
		copies = append(append(copies, r.others...), r.Links...)
	}
	if v.repo.blocks != nil {
		v.repo.blocks.plan(copies)
	}
}

// Follow decodes along a route. base is the chunk that it starts from, which it overwrites.
func (v *View) Follow(s *chunk.Scratch, r Route, base codec.Chunk) (codec.Chunk, error) {
	return v.decodeChain(s, r.Links, base)
}
