package upkeep

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"runtime/debug"
	"slices"
	"sync"

	"mstore/internal/repo"
	"mstore/internal/repo/pack"
)

const (
	// storeWaste is the share of garbage below which a store is not worth any work that falls short of writeRatio.
	storeWaste = 0.005
	// A round of repacking moves at most so many copies, or an eighth of the store's. Until it ends, each is in memory twice.
	copiesPerRound = 1 << 20
	// imaginedPackSize is where a dry run closes a pack.
	imaginedPackSize = 32 << 20
)

// A lane is a series of new packs.
type lane int

const (
	mainLane lane = iota
	sideLane      // for spare copies, and recoded deltas
)

// A rewriter writes new copies for one stage of gc, or in a dry run imagines them.
type rewriter struct {
	*collector
	tight      bool       // the disk has been full
	unfinished bool       // the stage has more to do
	view       *repo.View // through which the stage has read chunks, if it has

	mu       sync.Mutex
	writer   *repo.Writer // once there is something to write
	replaced []serial     // the chunks that have been coded anew
	imagined []*pack.Table
	open     map[imaginedLane]*pack.Table
}

type imaginedLane struct {
	lane
	pack.Version
}

// run runs a stage, and then plans again with whatever that has written.
func (w *rewriter) run(stage func(*rewriter) error) error {
	err := stage(w)
	for _, n := range w.replaced {
		for cp := range w.objectAt(n).copies {
			cp.set(superseded)
		}
	}
	w.RecodedChunks += len(w.replaced)
	// A dry run cannot read the packs that it has imagined, and must not take that for damage.
	damaged := w.view != nil && !w.DryRun && w.adoptDamage(w.view)
	if len(w.imagined) > 0 {
		w.addImagined()
	}
	if w.writer != nil {
		if err == nil {
			err = w.writer.Flush()
		}
		w.writer.Close()
		w.wrote(w.writer.PublishedBytes())
		if w.isLarge() {
			debug.FreeOSMemory()
		}
	} else if !damaged {
		return err
	}
	return cmp.Or(w.plan(), err)
}

// supersede notes that a chunk has been coded anew. It is safe for concurrent use.
func (w *rewriter) supersede(cp storedCopy) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replaced = append(w.replaced, cp.of)
}

func (w *rewriter) imagine(l lane, e pack.Entry) {
	if w.open == nil {
		w.open = map[imaginedLane]*pack.Table{}
	}
	key := imaginedLane{l, e.Version()}
	t := w.open[key]
	if t == nil || t.Size >= imaginedPackSize {
		t = &pack.Table{Size: pack.Overhead}
		_, _ = rand.Read(t.Name[:])
		w.open[key], w.imagined = t, append(w.imagined, t)
	}
	e.Offset = pack.Overhead
	if len(t.Entries) > 0 {
		last := &t.Entries[len(t.Entries)-1]
		e.Offset = last.Offset + int64(last.Stored)
	}
	t.Entries, t.Size = append(t.Entries, e), t.Size+e.Footprint()
}

func (w *rewriter) addImagined() {
	for _, t := range w.imagined {
		w.addPack(t, nil).unset(bad)
		w.wrote(t.Size)
	}
	w.choose(noPack)
}

func (c *collector) wrote(size int64) {
	c.FreedBytes, c.WrittenBytes = c.FreedBytes-size, c.WrittenBytes+size
}

// put writes a copy. It is safe for concurrent use, and data may be reused at once.
func (w *rewriter) put(l lane, e pack.Entry, data []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.DryRun {
		w.imagine(l, e)
		return nil
	}
	if w.writer == nil {
		w.writer = w.repo.NewCopier(w.ctx)
	}
	if l == sideLane {
		return w.writer.PutSpare(e, data)
	}
	return w.writer.PutCopy(e, data)
}

// repack copies what is kept out of the packs that are not worth keeping.
func (w *rewriter) repack() error {
	packs := w.wasteful()
	for i, room := 0, max(copiesPerRound, int(w.end/8)); i < len(packs); i++ {
		if room -= len(packs[i].records); room < 0 {
			packs, w.unfinished = packs[:i+1], i+1 < len(packs)
			break
		}
	}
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
func (c *collector) wasteful() (packs []*storedPack) {
	share := func(s *storedPack) float64 { return float64(s.waste()) / float64(s.size) }
	all := c.sorted(func(s *storedPack) bool { return s.kept > 0 && !s.claimed })
	slices.SortStableFunc(all, func(a, b *storedPack) int { return cmp.Compare(share(b), share(a)) })
	var excess float64
	for _, s := range all {
		excess += float64(s.waste()) - storeWaste*float64(s.kept)
	}
	for _, s := range all {
		wanted := excess > 0 || c.Thorough || s.kept <= writeRatio*s.waste()
		// A pack in a delete list must go, since the gc that listed it may yet wake up.
		if s.listed || s.isDamaged() || wanted && c.affords(s.kept, s.waste()) {
			packs, excess = append(packs, s), excess-float64(s.waste())
		}
	}
	return packs
}

func (w *rewriter) copyOut(s *storedPack) error {
	move := func(cp storedCopy, data []byte, damage error) error {
		switch {
		case damage != nil:
			cp.set(bad)
			_ = w.repo.Mark(w.ctx, cp.place())
			return nil // the next plan finds another copy, or stops
		case cp.is(chosen):
			return w.put(mainLane, cp.entry(), data)
		}
		return w.put(sideLane, cp.entry(), data)
	}
	s.leaving = true
	if w.DryRun {
		for cp := range s.copies {
			if cp.is(kept) {
				_ = move(cp, nil, nil) // imagining cannot fail
			}
		}
		return nil
	}
	if err := w.walk(s, func(cp storedCopy) bool { return cp.is(kept) }, move); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // another gc has moved it
}
