package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/group"
	"mstore/internal/repo/pack"
)

// GCOptions are those of store.GC.
type GCOptions struct {
	DryRun, Unfinished bool
	Thorough, Purge    bool
	KeepRemoved        time.Duration
	Progress           work.Progress
	// OnlyFinal, if not nil, has the records of the only removed versions that gc may make final.
	OnlyFinal map[string]bool
}

// Collected is the result of store.GC.
type Collected struct {
	FreedBytes, StoredBytes, WrittenBytes int64
	DeletedPacks, RecodedChunks           int
	Notes                                 []string
	Final                                 []string
	KeptRemoved                           int
	DeferredBytes                         int64
}

// A collector is one run of gc.
type collector struct {
	*inventory
	GCOptions
	Collected
	recordsRead   bool
	allowance     int64 // see affords
	deferredBases int64 // about what recoding would save, where it was not worth the writing
}

// GC frees what no version needs.
func GC(ctx context.Context, r *repo.Repo, opts GCOptions) (*Collected, error) {
	if ok, err := r.ExistsOrIsEmpty(ctx); !ok {
		return &Collected{}, err
	}
	opts.Thorough = opts.Thorough || opts.Purge
	c := &collector{inventory: newInventory(ctx, r), GCOptions: opts}
	if opts.KeepRemoved > 0 {
		c.spareSince = time.Now().Add(-opts.KeepRemoved)
	}
	if opts.OnlyFinal != nil {
		c.spareSince, c.neverSpared = time.Unix(0, 0), opts.OnlyFinal
	}
	// Deleting comes first, and makes the room for rewriting.
	for _, step := range []func() error{c.checkFormat, c.plan, c.clearTemp, c.dropAbandoned, c.expireGroups, c.deleteDead, c.rewrite, c.reportRemovals, c.tidy, c.keepParity} {
		if err := step(); errors.Is(err, fault.ErrCorrupt) {
			return nil, fault.WithHint(fmt.Errorf("gc stopped, to be safe: %w", err), "run `mstore verify`, then `mstore repair`")
		} else if err != nil {
			return nil, err
		}
	}
	c.StoredBytes, c.DeferredBytes = c.packBytes(), c.deferredBytes()
	if left := c.unpurgedBytes(); left > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("could not yet purge %s of removed data; run this again once nothing else uses the store", text.Bytes(left)))
	}
	open := map[pack.Name]bool{}
	for _, cl := range c.claims {
		for _, name := range cl.Packs {
			open[name] = open[name] || cl.ForReading()
		}
	}
	if held := c.sorted(func(s *storedPack) bool { return open[s.name] && s.kept == 0 }); len(held) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("kept %s for files that are open in a mount", text.Bytes(totalSize(held))))
	}
	waiting := c.sorted(func(s *storedPack) bool { return s.claimed && s.kept == 0 && !open[s.name] })
	if len(waiting) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("kept %s for writes and transfers that have not finished; --unfinished frees that too", text.Bytes(totalSize(waiting))))
	}
	c.Notes = append(c.Notes, r.Warnings()...)
	// The result is copied, so that the inventory's memory is free for the index.
	collected := c.Collected
	if !opts.DryRun && len(c.packs) > 0 {
		due := c.indexBytes()
		if opts.Purge {
			due = 0 // the old one has the trees and sketches of removed versions
		}
		if c.isLarge() {
			debug.FreeOSMemory() // the index maps its file, and so cannot reuse the heap
		}
		if err := r.FitIndex(ctx, due); err != nil {
			return nil, err
		}
	}
	return &collected, nil
}

// plan brings the inventory up to date and chooses what to keep. It fails if anything is unreadable.
func (c *collector) plan() error {
	// Beside other processes a look at the store can be torn. Damage is what stays the same.
	var damage error
	for last := ""; ; {
		if err := c.update(); err != nil {
			return err
		}
		damage = c.findDamage()
		if !errors.Is(damage, fault.ErrCorrupt) {
			return damage
		}
		now := c.fingerprint()
		if now == last {
			return damage
		}
		last = now
	}
}

func (c *collector) findDamage() error {
	if damaged := c.sorted(func(s *storedPack) bool { return s.damage != nil }); len(damaged) > 0 {
		return damaged[0].damage
	}
	broken := c.choose(noPack)
	if len(broken) > 0 && c.dropBrokenRemovals() {
		broken = c.choose(noPack)
	}
	if len(broken) > 0 {
		return fault.Errorf(fault.ErrCorrupt, "%s %s, which a version needs, is damaged or missing", broken[0].Kind, broken[0].ID.Short())
	}
	orphans, err := c.orphans()
	if len(orphans) > 0 {
		return orphans[0].damage()
	} else if err != nil || c.recordsRead {
		return err
	}
	for _, m := range c.models {
		_, damage, err := c.repo.Records(c.ctx, m)
		if err := cmp.Or(err, cmp.Or(damage...)); err != nil {
			return err
		}
	}
	c.recordsRead = true
	return nil
}

// clearTemp deletes the files that were never published. Should their writer be alive after all, it fails.
func (c *collector) clearTemp() error {
	infos, err := c.repo.Backend().List(c.ctx, backend.TempDir)
	for _, info := range infos {
		by := backend.TempStamp(info.Name)
		if !info.Dir && backend.IsTempName(info.Name) && (c.Unfinished || by.Ended() || by.OlderThan(claim.Life)) {
			if err := c.delete(backend.TempDir + "/" + info.Name); err != nil {
				return err
			}
			c.FreedBytes += info.Size
		}
	}
	return err
}

func (c *collector) delete(name string) error {
	if c.DryRun {
		return nil
	}
	return c.repo.Backend().Delete(c.ctx, name)
}

// dropAbandoned drops the claims whose writers seem dead. That is a guess, so a
// fence in the log first takes the claim's power away: a writer that wakes up
// meets the fence, and claims again.
func (c *collector) dropAbandoned() error {
	for _, file := range slices.Sorted(maps.Keys(c.claims)) {
		cl := c.claims[file]
		mountedHere := cl.ForReading() && cl.Here() // which is no unfinished work, and whose end can be seen
		if (!c.Unfinished || mountedHere) && !cl.Abandoned() {
			continue
		}
		if cl.Name != "" && !c.DryRun {
			err := c.repo.Append(c.ctx, cl.Name, func(m *catalog.Model) (*catalog.Entry, error) {
				if slices.Contains(m.Fenced, file) {
					return nil, nil
				}
				return &catalog.Entry{Op: catalog.OpFence, Claim: file}, nil
			})
			if err != nil {
				return err
			}
		}
		if err := c.delete(claim.Dir + "/" + file); err != nil {
			return err
		}
		delete(c.claims, file)
	}
	c.noteOthers()
	return nil
}

// expireGroups follows dropAbandoned, which has dropped the claims of old parts.
func (c *collector) expireGroups() error {
	if c.DryRun {
		return nil
	}
	return group.Expire(c.ctx, c.repo.Backend(), c.Unfinished)
}

// deleteDead deletes the packs that have nothing to keep.
func (c *collector) deleteDead() (err error) {
	dead := c.sorted(func(s *storedPack) bool { return s.kept == 0 && !s.claimed })
	if c.DryRun {
		for _, s := range dead {
			c.drop(s)
		}
	} else if len(dead) > 0 {
		dead, err = c.sweep(dead)
		if err == nil {
			err = c.plan()
		}
	}
	c.FreedBytes, c.DeletedPacks = c.FreedBytes+totalSize(dead), c.DeletedPacks+len(dead)
	return err
}

// rewrite recodes and repacks. On a full disk it goes on for as long as each try frees something.
func (c *collector) rewrite() error {
	c.allowance = c.FreedBytes + trifle
	for tight := false; ; tight = true {
		before := c.FreedBytes
		c.deferredBases = 0
		var full error
		for _, stage := range []func(*rewriter) error{(*rewriter).recodeDerived, (*rewriter).recode, (*rewriter).repack} {
			for more := true; more; {
				w, freed := &rewriter{collector: c, tight: tight || full != nil}, c.FreedBytes
				err := w.run(stage)
				if backend.IsFull(err) {
					full = err
				} else if err != nil {
					return err
				}
				if err := c.deleteDead(); err != nil {
					return err
				}
				more = w.unfinished && err == nil && c.FreedBytes > freed
			}
		}
		if full == nil {
			return nil
		} else if tight && c.FreedBytes <= before {
			c.Notes = append(c.Notes, "the disk is too full to rewrite what is left; gc can free more once there is some room")
			return nil
		}
	}
}

// tidy deletes the small files that have served their purpose.
func (c *collector) tidy() error {
	if c.DryRun {
		return nil
	}
	files := c.unusedRecords()
	for file, list := range c.lists {
		if !slices.ContainsFunc(list.Packs, func(name pack.Name) bool { return c.packs[name] != nil }) {
			files = append(files, claim.DeleteDir+"/"+file)
		}
	}
	if err := c.deleteFiles(append(files, c.staleMarks()...)); err != nil {
		return err
	}
	if len(c.packs) == 0 {
		return c.repo.DropCaches(c.ctx)
	}
	c.repo.KeepReserve(c.ctx)
	return nil
}

// keepParity deletes the parity of packs that have gone, and writes that of packs which have none.
func (c *collector) keepParity() error {
	if c.DryRun {
		return nil
	}
	p, err := listParity(c.ctx, c.repo, false)
	if err != nil {
		return err
	}
	notes, err := p.keepInStep(c.Progress)
	for _, damage := range notes {
		c.Notes = append(c.Notes, damage+", so it has no parity; run `mstore repair`")
	}
	if backend.IsFull(err) {
		c.Notes = append(c.Notes, "the disk is too full for the parity of some packs; gc writes it once there is room")
		return nil
	}
	return err
}

// indexBytes returns about what a new index would take.
func (inv *inventory) indexBytes() int64 {
	due := int64(64 << 10)
	for _, s := range inv.packs {
		due += 200*int64(len(s.records)) + 2*(s.size-s.chunksEnd)
	}
	return due
}

// deleteFiles deletes files on the strength of the logs and the packs as they were last read.
func (inv *inventory) deleteFiles(names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := inv.settle(); err != nil {
		return err
	}
	return work.Requests(inv.ctx, len(names), func(i int) error { return inv.repo.Backend().Delete(inv.ctx, names[i]) })
}

func (inv *inventory) staleMarks() (names []string) {
	for p := range inv.marks {
		if inv.packs[p.Pack] == nil {
			names = append(names, repo.MarkPath(p))
		}
	}
	return names
}
