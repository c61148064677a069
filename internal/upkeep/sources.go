package upkeep

import (
	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
)

// A removed version's chunks stay for as long as derived copies follow from them. gc lets
// them go when those copies, coded alone, take less room, as one quantised model does.

// A removedSource is some removed chunks that only derived copies need, with all of those copies.
type removedSource struct {
	dependents []copyNumber
	bytes      int64 // that the removed chunks and the dependents take
}

// removedSources returns each group that can go, or stay, by itself. To purge, it
// counts on every source to go, whatever else rests on it.
func (inv *inventory) removedSources(purge bool) (sources []*removedSource) {
	movable := func(cp storedCopy) bool { return cp.object().live && chunk.Derived(cp.method) && !cp.pack.claimed }
	users := map[serial][]copyNumber{} // of the removed chunks, those that can be coded alone
	var derived []copyNumber
	for cp := range inv.chosenChunks {
		if !movable(cp) || !some(cp.bases, func(base object) bool { return !base.live }) {
			continue
		}
		derived = append(derived, cp.number())
		for base := range cp.bases {
			if !base.live {
				users[base.serial] = append(users[base.serial], cp.number())
			}
		}
	}
	stays := func(base object) bool {
		return base.live || base.chosen().pack.claimed || !purge && int(base.users) != len(users[base.serial])
	}
	seen := map[serial]bool{}
	for _, first := range derived {
		if seen[inv.copyAt(first).of] {
			continue
		}
		seen[inv.copyAt(first).of] = true
		source, freed := &removedSource{dependents: []copyNumber{first}}, int64(0)
		for i := 0; i < len(source.dependents); i++ {
			cp := inv.copyAt(source.dependents[i])
			source.bytes += cp.footprint()
			for base := range cp.bases {
				if stays(base) || seen[base.serial] {
					continue
				}
				seen[base.serial] = true
				freed += removedBytes(base)
				for _, user := range users[base.serial] {
					if of := inv.copyAt(user).of; !seen[of] {
						seen[of], source.dependents = true, append(source.dependents, user)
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
func removedBytes(o object) int64 {
	bytes := o.chosen().footprint()
	for base := range o.chosen().bases {
		if !base.live && base.users == 1 {
			bytes += removedBytes(base)
		}
	}
	return bytes
}

// recodeDerived lets go of the removed sources that cost more than they save.
func (w *rewriter) recodeDerived() error {
	sources := w.removedSources(w.Purge)
	var total int64
	for _, source := range sources {
		total += source.bytes
	}
	if total == 0 {
		return nil
	}
	meter := w.Progress.Start("recoding", total)
	w.view = w.repo.View(w.ctx)
	return work.Each(w.ctx, len(sources), func(s *chunk.Scratch, i int) error {
		defer meter.Add(sources[i].bytes)
		if err := w.codeAlone(s, sources[i]); !isFruitless(err) {
			return err
		}
		return nil
	})
}

// codeAlone writes the dependents again, each alone, if that saves enough.
// They may be too many to hold, so a first pass only adds up their sizes.
func (w *rewriter) codeAlone(s *chunk.Scratch, source *removedSource) error {
	encode := func(cp storedCopy) (pack.Entry, []byte, error) {
		plain, err := restoreCopy(w.view, s, cp, s.Plain)
		s.Plain = plain.Data
		if err != nil {
			return pack.Entry{}, nil, err
		}
		payload, err := s.Encode(plain, codec.Chunk{})
		return pack.ChunkEntry(cp.object().ID, plain, payload), payload, err
	}
	var size int64
	for i := 0; i < len(source.dependents) && !w.Purge; i++ {
		e, _, err := encode(w.copyAt(source.dependents[i]))
		size += e.Footprint()
		if err != nil || size >= source.bytes {
			return err
		}
	}
	if saved := source.bytes - size; size > writeRatio*saved && !w.Thorough {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.deferredBases += saved
		return nil
	}
	for _, n := range source.dependents {
		e, payload, err := encode(w.copyAt(n))
		if err == nil {
			err = w.put(mainLane, e, payload)
		}
		if err != nil {
			return err
		}
		w.supersede(w.copyAt(n))
	}
	return nil
}
