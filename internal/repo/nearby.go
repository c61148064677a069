package repo

import (
	"bytes"
	"cmp"
	"slices"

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
		if v.isNearby(chain[i].ID) {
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
// held nearby, from a derived copy, or from nothing.
type Route struct {
	Links  []index.Copy
	Direct bool  // it has one link, all of whose bases are held nearby
	Bytes  int64 // that following it reads, apart from the needs that it shares with earlier routes

	others []index.Copy // the needs that Bytes counts
	source pack.Place   // of its derived link's first base, if that link's bases must be read
}

// ReadOrder returns the indexes of the routes in the order that reads the least. A quantiser's
// codes and scales may lie far apart in a file, yet follow from the same chunks.
func ReadOrder(routes []Route) []int {
	order := make([]int, len(routes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := routes[i].source, routes[j].source
		return cmp.Or(bytes.Compare(a.Pack[:], b.Pack[:]), cmp.Compare(a.Offset, b.Offset))
	})
	return order
}

// From returns the nearby relative that the route starts from, or the zero ID.
func (r Route) From() merkle.ID {
	last := &r.Links[len(r.Links)-1]
	if chunk.Derived(last.Method) {
		return merkle.ID{}
	}
	return last.Base()
}

// Routes returns the way to each chunk that reads the fewest bytes from the store.
func (v *View) Routes(ids []merkle.ID) ([]Route, error) {
	routes, err := v.shortcuts(ids)
	if err != nil {
		return nil, err
	}
	counted := map[merkle.ID]bool{}
	for i, id := range ids {
		if routes[i].Links != nil {
			continue
		}
		err := v.retryAfterReload(func() (err error) {
			routes[i], err = v.routeBelow(id, chunk.AnyDepth, map[pack.Place]Route{})
			if err != nil {
				return err
			}
			return v.countReads(&routes[i], counted)
		})
		if err != nil {
			return nil, err
		}
	}
	return routes, nil
}

// countReads replaces the guess at a route's bytes with what it reads.
func (v *View) countReads(r *Route, counted map[merkle.ID]bool) (err error) {
	for i := range r.Links {
		r.others, err = v.appendOtherReads(r.others, &r.Links[i], counted)
		if err != nil {
			return err
		}
	}
	r.Bytes = 0
	for _, c := range slices.Concat(r.Links, r.others) {
		r.Bytes += int64(c.Stored)
	}
	return nil
}

// appendOtherReads appends what is read for a link beside its chain: its recipe, and if it is
// derived, those of its bases that are not nearby. It passes over the chunks in counted, and adds to them.
func (v *View) appendOtherReads(reads []index.Copy, link *index.Copy, counted map[merkle.ID]bool) ([]index.Copy, error) {
	for i, id := range link.Needs {
		isRecipe := i == len(link.Bases())
		if counted[id] || !isRecipe && (!chunk.Derived(link.Method) || v.isNearby(id)) {
			continue
		}
		counted[id] = true
		chain, err := v.chainBelow(id, link.NeedBelow(i), nil)
		if err != nil {
			return nil, err
		}
		for j := range chain {
			if j > 0 && (chunk.Derived(chain[j-1].Method) || v.isNearby(chain[j].ID)) {
				break
			}
			reads, err = v.appendOtherReads(append(reads, chain[j]), &chain[j], counted)
			if err != nil {
				return nil, err
			}
		}
	}
	return reads, nil
}

func (v *View) isNearby(id merkle.ID) bool {
	held, _ := v.nearby.Holds(merkle.KindChunk, id) // if that is not known, the store's copy is read
	return held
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
			if isUnusable(err) {
				r = Route{}
			} else if err != nil {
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
	if _, err := v.OtherNeeds(&c.Entry); err != nil {
		return Route{}, err
	}
	own := Route{Links: []index.Copy{c}, Bytes: int64(c.Stored)}
	own.Direct = !slices.ContainsFunc(c.Bases(), func(id merkle.ID) bool { return !v.isNearby(id) })
	if own.Direct {
		return own, nil
	}
	if chunk.Derived(c.Method) {
		own.Bytes += int64(c.Size) // a guess at its share of the bases, which its neighbours need too
		chain, err := v.chainBelow(c.Base(), c.NeedBelow(0), nil)
		if err != nil {
			return Route{}, err
		}
		own.source = chain[0].Place()
		return own, nil
	}
	rest, err := v.routeBelow(c.Base(), int(c.Depth), known)
	if err != nil {
		return Route{}, err
	}
	return Route{Links: append(own.Links, rest.Links...), Bytes: own.Bytes + rest.Bytes, source: rest.source}, nil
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
