package upkeep

import (
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/pack"
)

// A removed version's chunks stay for as long as derived copies follow from them. gc lets
// them go when those copies, coded alone, take less room, as one quantised model does.

// A removedSource is some removed chunks that only derived copies need, with all of those copies.
type removedSource struct {
	dependents []*storedCopy
	bytes      int64 // that the removed chunks and the dependents take
}

// removedSources returns each group that can go, or stay, by itself.
func (inv *inventory) removedSources() (sources []*removedSource) {
	users, stays := map[*object][]*storedCopy{}, map[*object]bool{}
	var derived []*storedCopy
	for _, o := range inv.objects {
		cp := o.chosen
		if cp == nil {
			continue
		}
		movable := o.live && chunk.Derived(cp.method) && !cp.pack.claimed
		if movable {
			derived = append(derived, cp)
		}
		for _, base := range cp.bases() {
			if base.live {
				continue
			}
			users[base] = append(users[base], cp)
			stays[base] = stays[base] || !movable || base.chosen.pack.claimed
		}
	}
	slices.SortFunc(derived, compareCopies)
	seen := map[*object]bool{}
	for _, first := range derived {
		if seen[first.object] {
			continue
		}
		seen[first.object] = true
		source, freed := &removedSource{dependents: []*storedCopy{first}}, int64(0)
		for i := 0; i < len(source.dependents); i++ {
			source.bytes += int64(source.dependents[i].footprint)
			for _, base := range source.dependents[i].bases() {
				if base.live || stays[base] || seen[base] {
					continue
				}
				seen[base] = true
				freed += removedBytes(base, users)
				for _, cp := range users[base] {
					if !seen[cp.object] {
						seen[cp.object], source.dependents = true, append(source.dependents, cp)
					}
				}
			}
		}
		if freed > 0 {
			source.bytes += freed
			sources = append(sources, source)
		}
	}
	return sources
}

// removedBytes returns what a removed chunk takes, with the removed chunks beneath it that nothing else needs.
func removedBytes(o *object, users map[*object][]*storedCopy) int64 {
	bytes := int64(o.chosen.footprint)
	for _, base := range o.chosen.bases() {
		if !base.live && len(users[base]) == 1 {
			bytes += removedBytes(base, users)
		}
	}
	return bytes
}

// recodeDerived lets go of the removed sources that cost more than they save.
func (w *rewriter) recodeDerived() error {
	sources := w.removedSources()
	var total int64
	for _, source := range sources {
		total += source.bytes
	}
	if total == 0 {
		return nil
	}
	meter, view := w.Progress.Start("recoding", total), w.repo.View(w.ctx)
	var recoded atomic.Int64
	err := work.Each(w.ctx, len(sources), func(s *chunk.Scratch, i int) error {
		defer meter.Add(sources[i].bytes)
		count, err := w.codeAlone(view, s, sources[i])
		recoded.Add(int64(count))
		if errors.Is(err, fault.ErrCorrupt) {
			return nil // the next plan finds another copy, or stops
		}
		return err
	})
	w.RecodedChunks += int(recoded.Load())
	w.adoptDamage(view)
	return err
}

// codeAlone writes the dependents again, each alone, if that saves enough. It returns how many it wrote.
// They may be too many to hold, so a first pass only adds up their sizes.
func (w *rewriter) codeAlone(v *repo.View, s *chunk.Scratch, source *removedSource) (written int, err error) {
	encode := func(cp *storedCopy) (pack.Entry, []byte, error) {
		plain, err := restoreCopy(v, s, cp, s.Plain)
		s.Plain = plain.Data
		if err != nil {
			return pack.Entry{}, nil, err
		}
		payload, err := s.Encode(plain, codec.Chunk{})
		return pack.ChunkEntry(cp.ID, plain, payload), payload, err
	}
	var size int64
	for _, cp := range source.dependents {
		e, _, err := encode(cp)
		size += e.Footprint()
		if err != nil || size+size/recodeYield > source.bytes {
			return 0, err
		}
	}
	for _, cp := range source.dependents {
		e, payload, err := encode(cp)
		if err == nil {
			err = w.put(false, e, payload)
		}
		if err != nil {
			return written, err
		}
		cp.superseded = true
		written++
	}
	return written, nil
}
