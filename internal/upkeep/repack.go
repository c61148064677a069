package upkeep

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"mstore/internal/repo"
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
	writer   *repo.Writer // once there is something to write
	imagined pack.Table
}

// run runs a stage, and then plans again with whatever that has written.
func (w *rewriter) run(stage func(*rewriter) error) error {
	err := stage(w)
	if t := &w.imagined; len(t.Entries) > 0 {
		_, _ = rand.Read(t.Name[:])
		t.Size += pack.Overhead
		s := w.addPack(t, nil)
		for i := range s.copies {
			s.copies[i].bad = false
		}
		w.wrote(t.Size)
		w.choose(noPack)
	}
	if w.writer == nil {
		return err
	}
	if err == nil {
		err = w.writer.Flush()
	}
	w.writer.Close()
	w.wrote(w.writer.PublishedBytes())
	if planErr := w.plan(); planErr != nil {
		return planErr
	}
	return err
}

func (c *collector) wrote(size int64) {
	c.FreedBytes, c.WrittenBytes = c.FreedBytes-size, c.WrittenBytes+size
}

// put writes a copy. It is safe for concurrent use, and data may be reused at once.
func (w *rewriter) put(spare bool, e pack.Entry, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.DryRun {
		w.imagined.Entries, w.imagined.Size = append(w.imagined.Entries, e), w.imagined.Size+e.Footprint()
		return nil
	}
	if w.writer == nil {
		w.writer = w.repo.NewCopier(w.ctx)
	}
	if spare {
		return w.writer.PutSpare(e, data)
	}
	return w.writer.PutCopy(e, data)
}

// repack copies what is kept out of the packs that are not worth keeping.
func (w *rewriter) repack() error {
	packs := w.wasteful()
	if err := w.checkNotTooNew(packs); err != nil {
		return err
	}
	var total int64
	for _, s := range packs {
		total += s.kept
	}
	meter := w.Progress.Start("repacking", total)
	for _, s := range packs {
		if err := w.copyOut(s); err != nil {
			return err
		}
		// With little room, each old pack must be able to go as soon as it is copied.
		meter.Add(s.kept)
		if w.tight && w.writer != nil {
			if err := w.writer.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// wasteful returns the packs to rewrite, those that free the most for the least first.
func (c *collector) wasteful() (chosen []*storedPack) {
	waste := func(s *storedPack) float64 { return float64(s.size - pack.Overhead - s.kept) }
	packs := c.sorted(func(s *storedPack) bool { return s.kept > 0 && !s.claimed })
	slices.SortStableFunc(packs, func(a, b *storedPack) int { return cmp.Compare(waste(b)/float64(b.size), waste(a)/float64(a.size)) })
	var excess float64
	for _, s := range packs {
		excess += waste(s) - storeWaste*float64(s.kept)
	}
	for _, s := range packs {
		// A pack in a delete list must go, since the gc that listed it may yet wake up.
		if excess > 0 || waste(s) > packWaste*float64(s.size) || s.listed || s.isDamaged() {
			chosen, excess = append(chosen, s), excess-waste(s)
		}
	}
	return chosen
}

func (w *rewriter) copyOut(s *storedPack) error {
	move := func(cp *storedCopy, data []byte, damage error) error {
		if damage != nil {
			cp.bad = true
			_ = w.repo.Mark(w.ctx, cp.place())
			return nil // the next plan finds another copy, or stops
		}
		return w.put(cp != cp.chosen, cp.entry(), data)
	}
	s.leaving = true
	if w.DryRun {
		for i := range s.copies {
			if cp := &s.copies[i]; cp.keep {
				_ = move(cp, nil, nil) // imagining cannot fail
			}
		}
		return nil
	}
	if err := w.walk(s, func(cp *storedCopy) bool { return cp.keep }, move); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // another gc has moved it
}
