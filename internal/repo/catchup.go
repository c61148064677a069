package repo

import (
	"cmp"
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A bucket cannot code a delta for a host that is several steps behind. This file keeps a few such
// deltas ready, and finds the way through them and the single steps to what the host has.

// CatchUpLevel is the skip level of a catch-up delta: a spare copy that reaches over catchUpSpan steps.
const CatchUpLevel = 255

const (
	// So any ten steps in a row hold one catch-up delta, and two single steps.
	catchUpEvery = 3
	catchUpSpan  = 8
	// maxBehind bounds the versions that a reader goes back through.
	maxBehind = 32
	// maxSearched bounds the chunks that the search for one shortcut looks up.
	maxSearched = 2 * maxBehind
)

// linksOf returns a chunk's delta from the step before, and its catch-up delta. Either may be nil.
func (v *View) linksOf(id merkle.ID) (step, catchUp *index.Copy, err error) {
	copies, err := v.copies(pack.ChunkKey(id))
	for i, c := range copies {
		switch {
		case len(c.Needs) != 1:
		case c.Skip == CatchUpLevel:
			catchUp = &copies[i]
		case c.Skip == 0 && (step == nil || c.Stored < step.Stored):
			step = &copies[i]
		}
	}
	_, err = present(err)
	return step, catchUp, err
}

// catchUpBase returns the base of the catch-up delta that is due on the step after previous, or the zero ID.
func (v *View) catchUpBase(previous merkle.ID) (merkle.ID, error) {
	id := previous
	for back := 1; back < catchUpSpan; back++ {
		step, catchUp, err := v.linksOf(id)
		if step == nil || step.Work() == chunk.DenseWork || catchUp != nil && back < catchUpEvery {
			return merkle.ID{}, err
		}
		id = step.Base()
	}
	// A client that has only the step before would have to download all of the older one.
	if v.nearby != nil && v.isNearby(previous) && !v.isNearby(id) {
		return merkle.ID{}, nil
	}
	return id, nil
}

// putCatchUp stores a catch-up delta beside main, the sparse copy that has just been put, if one is due.
func (w *Writer) putCatchUp(s *chunk.Scratch, main *pack.Entry, plain codec.Chunk, previous merkle.ID) error {
	base, err := w.catchUpBase(previous)
	if err != nil || base.IsZero() || base == main.Base() {
		return err
	}
	payload, chain, err := w.encode(s, plain, base)
	if err != nil || !chunk.UsesBase(codec.MethodOf(payload)) {
		return err
	}
	e := entryFor(main.ID, plain, payload, chain, CatchUpLevel)
	e.Depth = max(e.Depth, main.Depth+1) // so that no chain goes through it while there is main
	return w.PutSpare(e, payload)
}

// noteEarlier remembers the versions before one that is about to be read, the newest first.
func (r *Repo) noteEarlier(m *catalog.Model, root merkle.ID) {
	at := slices.IndexFunc(m.Versions, func(v catalog.Version) bool { return v.Root == root })
	earlier := slices.Clone(m.Versions[max(0, at-maxBehind):max(0, at)])
	slices.Reverse(earlier)
	r.earlier.Store(&earlier)
}

// versionsBetween returns those after the newest that is held nearby, and before the one that was last resolved.
func (v *View) versionsBetween() []catalog.Version {
	earlier := v.repo.earlier.Load()
	if earlier == nil {
		return nil
	}
	behind := slices.IndexFunc(*earlier, func(version catalog.Version) bool {
		held, _ := v.nearby.Holds(merkle.KindVersion, version.Root)
		return held
	})
	return (*earlier)[:max(behind, 0)]
}

// learnSteps indexes those of the versions in between that the way from the nearby one to a chunk leads through.
func (v *View) learnSteps(id merkle.ID, between []catalog.Version) error {
	for back := 0; !v.isNearby(id); {
		step, catchUp, err := v.linksOf(id)
		if catchUp != nil && back+catchUpSpan <= len(between)+1 {
			id, back = catchUp.Base(), back+catchUpSpan
		} else if step != nil {
			id, back = step.Base(), back+1
		} else {
			return err
		}
		if back > len(between) {
			break
		}
		if err := v.learnVersions(between[back-1 : back]); err != nil {
			return err
		}
	}
	return nil
}

// learnVersions indexes the packs that the records of versions name. It passes over a record that is lost.
func (v *View) learnVersions(versions []catalog.Version) error {
	records := make([]*catalog.Record, len(versions))
	err := work.Requests(v.ctx, len(versions), func(i int) error {
		record, err := v.repo.catalog.Record(v.ctx, &versions[i])
		if err == nil {
			records[i] = record
		}
		return ignoreDamage(err)
	})
	if err != nil {
		return err
	}
	packs := map[pack.Name]int64{}
	for _, record := range records {
		if record != nil {
			maps.Copy(packs, record.Packs)
		}
	}
	return v.repo.learn(v.ctx, packs)
}

// shortcuts returns a [View.shortcut] for each chunk. It reads as little as it can about the versions in between:
// first those that one large chunk's way leads through, which is mostly the same for all, and the rest only if that is not enough.
func (v *View) shortcuts(ids []merkle.ID) ([]Route, error) {
	routes, between := make([]Route, len(ids)), v.versionsBetween()
	learnedWay, learnedAll := len(between) == 0, len(between) == 0
	for i, id := range ids {
		worthLearning, err := v.isLargeStep(id)
		if err == nil && worthLearning && !learnedWay {
			learnedWay, err = true, v.learnSteps(id, between)
		}
		if err == nil {
			routes[i], err = v.shortcut(id)
		}
		if err == nil && worthLearning && routes[i].Links == nil && !learnedAll {
			learnedAll, err = true, v.learnVersions(between)
			if err == nil {
				routes[i], err = v.shortcut(id)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return routes, nil
}

// isLargeStep reports whether a chunk has a small delta, and is large enough for a shortcut to pay for the tables that finding it takes.
func (v *View) isLargeStep(id merkle.ID) (bool, error) {
	const minSize = 32 << 10
	copies, err := v.copies(pack.ChunkKey(id))
	_, err = present(err)
	return slices.ContainsFunc(copies, func(c index.Copy) bool { return c.Size >= minSize && fitsShortcut(&c, 0) }), err
}

// fitsShortcut reports whether c is a plain delta that is far smaller than its chunk, together with so many bytes of others.
func fitsShortcut(c *index.Copy, others int64) bool {
	return len(c.Needs) == 1 && others+int64(c.Stored) < int64(c.Size/4) && c.CheckKnown(c.ID) == nil
}

// shortcut returns the smallest run of plain deltas from a nearby chunk to id, or the zero Route.
// Unlike a chain it may go through a deeper copy, as a spare one is.
func (v *View) shortcut(id merkle.ID) (Route, error) {
	open, seen := []Route{{}}, map[merkle.ID]bool{}
	for len(open) > 0 && len(seen) < maxSearched {
		r, at := open[0], id
		open = open[1:]
		if r.Links != nil {
			at = r.From()
			if v.isNearby(at) {
				r.Direct = len(r.Links) == 1
				return r, nil
			}
		}
		if seen[at] {
			continue
		}
		seen[at] = true
		copies, err := v.copies(pack.ChunkKey(at))
		if _, err := present(err); err != nil {
			return Route{}, err
		}
		for _, c := range copies {
			if fitsShortcut(&c, r.Bytes) {
				open = append(open, Route{Links: append(slices.Clip(r.Links), c), Bytes: r.Bytes + int64(c.Stored)})
			}
		}
		slices.SortFunc(open, func(a, b Route) int { return cmp.Compare(a.Bytes, b.Bytes) })
	}
	return Route{}, nil
}
