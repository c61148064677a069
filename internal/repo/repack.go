package repo

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"mstore/internal/repo/pack"
)

// A pack is rewritten when this share of it is waste, and otherwise for as long
// as the store's waste exceeds the smaller share.
const (
	packWaste  = 0.2
	storeWaste = 0.005
)

// A rewriter writes new copies for one stage of gc, or in a dry run imagines them.
type rewriter struct {
	*collector
	tight bool // the disk has been full

	mu       sync.Mutex
	writer   *Writer // once there is something to write
	imagined pack.Table
}

// run runs a stage, and then plans again with whatever that has written.
func (w *rewriter) run(stage func(*rewriter) error) error {
	err := stage(w)
	if t := &w.imagined; len(t.Entries) > 0 {
		_, _ = rand.Read(t.Name[:])
		t.Size += pack.Overhead
		s := w.shelve(t, nil)
		for i := range s.copies {
			s.copies[i].bad = false
		}
		w.wrote(t.Size)
		w.choose(noShelf)
	}
	if w.writer == nil {
		return err
	}
	if err == nil {
		err = w.writer.drain()
	}
	w.writer.Close()
	for _, p := range w.writer.packs {
		if p.published {
			w.wrote(p.Size)
		}
	}
	if planErr := w.plan(); planErr != nil {
		return planErr
	}
	return err
}

func (c *collector) wrote(size int64) {
	c.FreedBytes, c.WrittenBytes = c.FreedBytes-size, c.WrittenBytes+size
}

// put writes a copy. It is safe for concurrent use, and data may be reused at once.
func (w *rewriter) put(l lane, e pack.Entry, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.DryRun {
		w.imagined.Entries, w.imagined.Size = append(w.imagined.Entries, e), w.imagined.Size+e.Footprint()
		return nil
	}
	if w.writer == nil {
		w.writer = w.repo.newWriter(w.ctx)
		w.writer.eager, w.writer.oneWay = true, true
	}
	return w.writer.write(l, e, data)
}

// repack copies what is kept out of the packs that are not worth keeping.
func (w *rewriter) repack() error {
	shelves := w.wasteful()
	var total int64
	for _, s := range shelves {
		total += s.kept
	}
	meter := w.Progress.Start("repacking", total)
	for _, s := range shelves {
		if err := w.copyOut(s); err != nil {
			return err
		}
		// With little room, each old pack must be able to go as soon as it is copied.
		if meter.Add(s.kept); w.tight && w.writer != nil {
			if err := w.writer.drain(); err != nil {
				return err
			}
		}
	}
	return nil
}

// wasteful returns the packs to rewrite, those that free the most for the least first.
func (c *collector) wasteful() (chosen []*shelf) {
	waste := func(s *shelf) float64 { return float64(s.size - pack.Overhead - s.kept) }
	shelves := c.sorted(func(s *shelf) bool { return s.kept > 0 && !s.claimed })
	slices.SortStableFunc(shelves, func(a, b *shelf) int { return cmp.Compare(waste(b)/float64(b.size), waste(a)/float64(a.size)) })
	var excess float64
	for _, s := range shelves {
		excess += waste(s) - storeWaste*float64(s.kept)
	}
	for _, s := range shelves {
		// A pack in a delete list must go, since the gc that listed it may yet wake up.
		if excess > 0 || waste(s) > packWaste*float64(s.size) || s.listed || slices.ContainsFunc(s.copies, func(h held) bool { return h.bad }) {
			chosen, excess = append(chosen, s), excess-waste(s)
		}
	}
	return chosen
}

func (w *rewriter) copyOut(s *shelf) error {
	move := func(h *held, data []byte, damage error) error {
		if damage != nil {
			h.bad = true
			_ = w.repo.mark(w.ctx, h.place())
			return nil // the next plan finds another copy, or stops
		}
		l := mainLane
		if h != h.chosen {
			l = spareLane
		}
		return w.put(l, h.entry(), data)
	}
	if s.leaving = true; w.DryRun {
		for i := range s.copies {
			if h := &s.copies[i]; h.keep {
				_ = move(h, nil, nil) // imagining cannot fail
			}
		}
		return nil
	}
	if err := w.walk(s, func(h *held) bool { return h.keep }, move); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // another gc has moved it
}
