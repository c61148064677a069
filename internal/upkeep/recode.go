package upkeep

import (
	"errors"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
)

// A removed version's chunks stay for as long as others are deltas against them. gc lets them
// go when those others, coded without them, take less room, and the saving is worth the writing.

// maxHeldBytes bounds the payloads that a goroutine holds back until it knows that they save room.
const maxHeldBytes = 4 << 20

// A recodeJob is a family, and how much of it is to go.
type recodeJob struct {
	founder serial
	extent  extent // or extents, for whichever saves most
}

// recode lets go of the removed bases that cost more than they save.
func (w *rewriter) recode() error {
	f := w.findFamilies(w.Purge)
	if len(f.founders) == 0 {
		return nil
	}
	w.view = w.repo.View(w.ctx)
	jobs, err := w.recodeJobs(f)
	if err != nil || len(jobs) == 0 {
		return err
	}
	weight := func(job recodeJob) int64 { return f.objectAt(job.founder).size() }
	var total int64
	for _, job := range jobs {
		total += weight(job)
	}
	meter := w.Progress.Start("recoding", total)
	return work.Each(w.ctx, len(jobs), func(t *trial, i int) error {
		defer meter.Add(weight(jobs[i]))
		t.view = w.view
		if err := w.recodeFamily(t, f.load(jobs[i].founder), jobs[i].extent); !isFruitless(err) {
			return err
		}
		return nil
	})
}

// isFruitless reports whether a trial has saved nothing, or has met damage. For that, the next plan finds another copy or stops.
func isFruitless(err error) bool {
	return errors.Is(err, errNoSaving) || errors.Is(err, fault.ErrCorrupt)
}

// recodeJobs returns them in the order of their founders in the packs.
func (w *rewriter) recodeJobs(f *families) (jobs []recodeJob, err error) {
	if w.Purge || w.Thorough {
		e := extents
		if w.Purge {
			e = everything
		}
		for _, founder := range f.founders {
			jobs = append(jobs, recodeJob{founder, e})
		}
	} else if jobs, err = w.worthwhileJobs(f); err != nil {
		return nil, err
	}
	slices.SortFunc(jobs, func(a, b recodeJob) int {
		return compareCopies(f.objectAt(a.founder).chosen(), f.objectAt(b.founder).chosen())
	})
	return jobs, nil
}

// try returns what recoding a family would come to. One that saves nothing counts as copied.
func (t *trial) try(f family, e extent) (cost, error) {
	c, err := t.run(f, e, false, func(*member, []byte) error { return nil })
	if isFruitless(err) {
		return cost{written: f.freedBy(e)}, nil
	}
	return c, err
}

// bestExtent returns the one that saves most.
func (t *trial) bestExtent(f family) (best extent, err error) {
	if f.freedBy(allButFounder) == 0 {
		return allButShared, nil
	}
	var most int64
	for e := range extents {
		if e > 0 && f.freedBy(e) == f.freedBy(e-1) {
			continue
		}
		c, err := t.try(f, e)
		if err != nil {
			return 0, err
		} else if c.saved > most {
			best, most = e, c.saved
		}
	}
	return best, nil
}

// recodeFamily writes all of a family's new copies or, with errNoSaving, none.
func (w *rewriter) recodeFamily(t *trial, f family, e extent) (err error) {
	if e == extents {
		if e, err = t.bestExtent(f); err != nil {
			return err
		}
	}
	var renewed []*member
	var payloads [][]byte
	held := 0
	_, err = t.run(f, e, w.Purge, func(m *member, payload []byte) error {
		renewed, held = append(renewed, m), held+len(payload)
		if held <= maxHeldBytes {
			payloads = append(payloads, slices.Clone(payload))
		}
		return nil
	})
	put := func(m *member, payload []byte) error { return w.put(laneOfRecoded(&m.now), m.now, payload) }
	if err == nil && len(payloads) < len(renewed) {
		_, err = t.run(f, e, true, put)
	} else {
		for i := 0; err == nil && i < len(renewed); i++ {
			err = put(renewed[i], payloads[i])
		}
	}
	for i := 0; err == nil && i < len(renewed); i++ {
		w.supersede(renewed[i].storedCopy)
	}
	return err
}

// laneOfRecoded keeps deltas apart from the chunks that they rest on, which are larger and last longer.
func laneOfRecoded(e *pack.Entry) lane {
	if e.Depth > 0 && e.Version() == 1 {
		return sideLane
	}
	return mainLane
}
