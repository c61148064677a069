package segment

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"slices"

	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/merkle"
)

// A new segment takes in the smaller ones, until each that is left is growth times all below it.
// So a store has only a few beside its full ones, and a byte is written again only a few times for each of those few.
const (
	growth    = 4
	fullSize  = 32 << 20
	maxInputs = 32
)

// An Update adds excerpts to a set, and takes others out. It is not safe for concurrent use.
type Update struct {
	ctx   context.Context
	cache *Cache
	set   *Set
	gone  func(path string) bool

	pending []Excerpt
	size    int64 // of those
}

// Update starts one. gone reports whether a file is known to have been deleted.
func (c *Cache) Update(ctx context.Context, set *Set, gone func(path string) bool) *Update {
	return &Update{ctx: ctx, cache: c, set: set, gone: gone}
}

// Add takes an excerpt over.
func (u *Update) Add(e Excerpt) error {
	if u.size > 0 && u.size+e.footprint() > fullSize {
		if err := u.cache.put(u.ctx, randomName(), u.pending); err != nil {
			return err
		}
		u.pending, u.size = nil, 0
	}
	u.pending, u.size = append(u.pending, e), u.size+e.footprint()
	return nil
}

// Finish writes what has been added. It replaces the segments that are small, or that tell of a file which has gone.
func (u *Update) Finish() error {
	var stale, sound []*segment
	for _, s := range u.set.segments {
		if slices.ContainsFunc(s.entries, func(e entry) bool { return u.gone(e.path) }) {
			stale = append(stale, s)
		} else if s.flaw == nil {
			sound = append(sound, s)
		}
	}
	slices.SortFunc(stale, bySize)
	slices.SortFunc(sound, bySize)
	var inputs []*segment
	size := u.size
	for _, s := range stale {
		if size > 0 && size+s.size > fullSize {
			if err := u.merge(inputs); err != nil {
				return err
			}
			inputs, size = nil, 0
		}
		inputs, size = append(inputs, s), size+s.size
	}
	return u.merge(append(inputs, worthMerging(sound, size)...))
}

func bySize(a, b *segment) int {
	return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.name, b.name))
}

// worthMerging returns the first of the sorted segments, which a new one of this size should take in.
func worthMerging(sorted []*segment, size int64) []*segment {
	n := 0
	for i, s := range sorted[:min(len(sorted), maxInputs)] {
		if size+s.size > fullSize {
			break
		} else if s.size <= growth*size {
			n = i + 1
		}
		size += s.size
	}
	return sorted[:n]
}

// merge writes the pending excerpts and those of the inputs as one segment, and then deletes the inputs.
// A crash in between leaves some excerpts in two segments.
func (u *Update) merge(inputs []*segment) error {
	own := u.pending
	u.pending, u.size = nil, 0
	var merged []Excerpt
	var read []*segment
	seen := map[string]bool{}
	for _, e := range own {
		seen[e.Path] = true
	}
	for _, s := range slices.Backward(slices.SortedFunc(slices.Values(inputs), bySize)) {
		data, _ := os.ReadFile(s.local)
		excerpts, _, err := decode(data)
		if err != nil {
			_ = os.Remove(s.local) // the next Load fetches it again
			continue
		}
		read = append(read, s)
		for _, e := range excerpts {
			if !seen[e.Path] && !u.gone(e.Path) {
				seen[e.Path], merged = true, append(merged, e)
			}
		}
	}
	if len(read) == 0 {
		return u.cache.put(u.ctx, randomName(), own)
	}
	// Writers that merge at once choose the same name, so only one leaves a copy of the largest input.
	err := u.cache.put(u.ctx, successor(read[0].name), append(merged, own...))
	if errors.Is(err, fs.ErrExist) {
		return u.yield(read, own)
	} else if err != nil {
		return err
	}
	return work.Requests(u.ctx, len(read), func(i int) error { return u.cache.backend.Delete(u.ctx, read[i].path()) })
}

// yield is for a merge that another has made first. That has the largest input's excerpts,
// so this can go, also if the other writer was killed before it could delete it.
func (u *Update) yield(inputs []*segment, own []Excerpt) error {
	return errors.Join(u.cache.put(u.ctx, randomName(), own), u.cache.backend.Delete(u.ctx, inputs[0].path()))
}

// put publishes a segment, unless it would be empty.
func (c *Cache) put(ctx context.Context, name string, excerpts []Excerpt) error {
	if len(excerpts) == 0 {
		return nil
	}
	data := encode(excerpts)
	s := c.newSegment(name, int64(len(data)))
	if err := backend.Put(ctx, c.backend, s.path(), data); err != nil {
		return err
	}
	c.keep(s, data)
	return nil
}

func randomName() string {
	name := make([]byte, 16)
	_, _ = rand.Read(name)
	return hex.EncodeToString(name)
}

func successor(name string) string { return merkle.Sum([]byte(name)).String()[:32] }

// PutNotice says that packs are about to go or come, unknown to the segments. It holds until it is deleted.
func PutNotice(ctx context.Context, b backend.Backend) error {
	return backend.Put(ctx, b, Dir+"/"+randomName()+".stale", nil)
}
