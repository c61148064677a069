package upkeep

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
)

// This file decides what is worth rewriting. There is one rule: gc writes at most writeRatio bytes for each
// byte that this frees. So what it puts off is less than that share of what it would have to write.

const (
	writeRatio = 8
	// trifle is what a run may write beyond that. It takes no longer than the run's own small files.
	trifle = 32 << 10
	// sampledFamilies is how many of a batch are coded to price all of it.
	sampledFamilies = 8
)

// affords reports whether to write some bytes in order to free others, and if so counts on it.
// What gc has deleted without writing pays, byte for byte, for work that falls short of the ratio.
func (c *collector) affords(written, freed int64) bool {
	short := max(written-writeRatio*freed, 0)
	if freed <= 0 || short > c.allowance && !c.Thorough {
		return false
	}
	c.allowance -= min(short, c.allowance)
	return true
}

// waste returns what rewriting a pack would free.
func (s *storedPack) waste() int64 { return s.size - pack.Overhead - s.kept }

// deferredBytes returns about what a thorough run would still free.
func (c *collector) deferredBytes() int64 {
	bytes := c.deferredBases
	for _, s := range c.packs {
		if s.kept > 0 && !s.claimed {
			bytes += s.waste()
		}
	}
	return bytes
}

// unpurgedBytes returns what a purge has had to leave of garbage and of removed bases. It is 0 for any other run, and a dry one.
func (c *collector) unpurgedBytes() (bytes int64) {
	if !c.Purge || c.DryRun {
		return 0
	}
	for _, s := range c.packs {
		bytes += s.waste()
	}
	counted := map[serial]bool{}
	for cp := range c.chosenChunks {
		for base := range cp.bases {
			if !base.live && !counted[base.serial] {
				counted[base.serial], bytes = true, bytes+base.chosen().footprint()
			}
		}
	}
	return bytes
}

// A batch is the families that have removed chunks in the same packs. They are recoded together or not at all,
// since freeing a part of a pack means copying the rest, which may be far more than the part has saved.
type batch struct {
	founders []serial
	offers   [extents]offer
}

// An offer is what recoding a batch to one extent would do.
type offer struct {
	garbage map[*storedPack]int64 // that it would make
	total   int64                 // of that
	sample  []sampledFamily
}

type sampledFamily struct {
	founder serial
	rank    float64 // the lowest are sampled
	garbage int64
	cost
}

// batches returns them in the order of their first founders.
func (f *families) batches() (batches []*batch) {
	joined := map[*storedPack]*storedPack{}
	var leader func(*storedPack) *storedPack
	leader = func(s *storedPack) *storedPack {
		if joined[s] == nil {
			return s
		}
		joined[s] = leader(joined[s])
		return joined[s]
	}
	homes := make([]*storedPack, len(f.founders)) // a pack in which each has something to free
	for i, founder := range f.founders {
		for _, m := range f.load(founder) {
			if !allButShared.frees(m) {
				continue
			}
			homes[i] = cmp.Or(homes[i], m.pack)
			if a, b := leader(homes[i]), leader(m.pack); a != b {
				joined[b] = a
			}
		}
	}
	byLeader := map[*storedPack]*batch{}
	for i, founder := range f.founders {
		b := byLeader[leader(homes[i])]
		if b == nil {
			b = &batch{}
			byLeader[leader(homes[i])], batches = b, append(batches, b)
		}
		b.add(f.load(founder), founder)
	}
	return batches
}

func (b *batch) add(f family, founder serial) {
	b.founders = append(b.founders, founder)
	for e := range extents {
		o, garbage := &b.offers[e], f.freedBy(e)
		if garbage == 0 {
			continue
		} else if o.garbage == nil {
			o.garbage = map[*storedPack]int64{}
		}
		o.total += garbage
		for _, m := range f {
			if e.frees(m) {
				o.garbage[m.pack] += m.footprint()
			}
		}
		// A family is drawn by its bytes. Its ID is the lot, so that a dry run draws the same.
		lot := (float64(binary.BigEndian.Uint32(f[0].object().ID[:])) + 1) / (1 << 32)
		drawn := sampledFamily{founder: founder, rank: -math.Log(lot) / float64(garbage), garbage: garbage}
		at, _ := slices.BinarySearchFunc(o.sample, drawn, func(a, b sampledFamily) int { return cmp.Compare(a.rank, b.rank) })
		o.sample = slices.Insert(o.sample, at, drawn)
		o.sample = o.sample[:min(len(o.sample), sampledFamilies)]
	}
}

// estimate scales the sample up. Beside the cost of the new copies, it returns that of the whole job,
// where a pack is either copied out or keeps its garbage.
func (o *offer) estimate() (recoding, whole cost) {
	var sampled int64
	for _, s := range o.sample {
		sampled, recoding = sampled+s.garbage, cost{recoding.written + s.written, recoding.saved + s.saved}
	}
	if recoding.saved == 0 {
		return cost{}, cost{}
	}
	scale := float64(o.total) / float64(sampled)
	recoding = cost{int64(scale * float64(recoding.written)), int64(scale * float64(recoding.saved))}
	whole = recoding
	for s, garbage := range o.garbage {
		if rest := s.kept - garbage; rest <= writeRatio*(s.waste()+garbage) {
			whole.written, whole.saved = whole.written+rest, whole.saved+s.waste()
		} else {
			whole.saved -= garbage
		}
	}
	return recoding, whole
}

// worthwhileJobs prices each batch from a sample, and takes the greatest saving that gc affords.
func (w *rewriter) worthwhileJobs(f *families) (jobs []recodeJob, err error) {
	batches := f.batches()
	if err := w.trySamples(f, batches); err != nil {
		return nil, err
	}
	for _, b := range batches {
		var recoding, whole [extents]cost
		order := []extent{allButShared, allButFounder, allButForks}
		for _, e := range order {
			recoding[e], whole[e] = b.offers[e].estimate()
		}
		slices.SortStableFunc(order, func(a, b extent) int { return cmp.Compare(recoding[b].saved, recoding[a].saved) })
		w.deferredBases += recoding[order[0]].saved
		if i := slices.IndexFunc(order, func(e extent) bool { return w.affords(whole[e].written, whole[e].saved) }); i >= 0 {
			w.deferredBases -= recoding[order[i]].saved
			for _, founder := range b.founders {
				jobs = append(jobs, recodeJob{founder, order[i]})
			}
		}
	}
	return jobs, nil
}

func (w *rewriter) trySamples(f *families, batches []*batch) error {
	type sample struct {
		*sampledFamily
		extent extent
	}
	var samples []sample
	var total int64
	for _, b := range batches {
		for e := range extents {
			o := &b.offers[e]
			if e > 0 && o.total == b.offers[e-1].total {
				continue // it is the same offer
			}
			for i := range o.sample {
				samples, total = append(samples, sample{&o.sample[i], e}), total+o.sample[i].garbage
			}
		}
	}
	meter := w.Progress.Start("sampling", total)
	return work.Each(w.ctx, len(samples), func(t *trial, i int) (err error) {
		s := samples[i]
		defer meter.Add(s.garbage)
		t.view = w.view
		s.cost, err = t.try(f.load(s.founder), s.extent)
		return err
	})
}
