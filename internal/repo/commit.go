package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A Naming says what a committed version is called.
type Naming struct {
	Name  string
	Tags  []string // catalog.Latest among them, if the version becomes the latest
	Force bool     // move tags that name other content
	About catalog.About
}

// An IncompleteError lists the chunks that a version still lacks. The Writer
// stays usable: put them, and commit again.
type IncompleteError struct{ Chunks []merkle.ID }

func (e *IncompleteError) Error() string {
	return fmt.Sprintf("the store lacks %d of the version's chunks, such as %s", len(e.Chunks), e.Chunks[0].Short())
}

// Is makes a lasting lack of chunks count as damage.
func (e *IncompleteError) Is(target error) bool { return target == fault.ErrCorrupt }

// Commit names a version whose chunks have been put or were already stored. It
// stores the nodes and sketches that are new, and makes any sketch that it is
// not given. No Put may run beside it.
func (w *Writer) Commit(v *merkle.Version, nodes merkle.NodeMap, sketches map[merkle.ID]*sketch.Sketch, as Naming) error {
	c := commit{Writer: w, version: v, nodes: nodes, sketches: sketches, as: as}
	c.claimPacks = func(packs []pack.Name) (string, error) { return w.claim(as.Name, packs) }
	err := c.run()
	for errors.Is(err, errFenced) {
		err = c.run()
	}
	if err == nil {
		w.Committed(v.Root)
	}
	return err
}

// Committed tidies up after a version has been listed: closing the Writer then lets go of what its transfers claimed.
func (w *Writer) Committed(root merkle.ID) {
	w.adoptTransfers(root)
	w.repo.KeepReserve(w.ctx)
}

// errFenced means that gc took the Writer for dead, and has dropped its claim.
var errFenced = errors.New("the claim has been fenced off")

func (c *commit) run() error {
	// A crash between steps leaves unused bytes, never a name for missing ones.
	for _, step := range []func() error{c.checkName, c.secure, c.Seal, c.settle, c.appendLog} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// settle makes the packs of others durable: a killed writer may have left that undone.
func (c *commit) settle() error { return c.repo.backend.Settle(pack.Dir) }

type commit struct {
	*Writer
	version  *merkle.Version
	nodes    merkle.NodeMap
	sketches map[merkle.ID]*sketch.Sketch
	as       Naming
	direct   map[pack.Name]bool  // those of needed that hold the version's own objects
	needed   map[pack.Name]int64 // with their sizes, once secured
	under    string              // the claim on them

	claimPacks func([]pack.Name) (claim string, err error)
}

// checkName fails early, before any pack has appeared. appendLog has the last word.
func (c *commit) checkName() error {
	m, err := c.repo.catalog.Model(c.ctx, c.as.Name)
	if err != nil {
		return err
	}
	return errors.Join(c.as.About.Check(), m.CheckTags(c.version.Root, c.as.Tags, c.as.Force))
}

// secure ends with all that the version needs in packs that are claimed, that
// gc is not deleting, and that exist or are the Writer's own.
func (c *commit) secure() error {
	for {
		c.needed, c.direct = map[pack.Name]int64{}, map[pack.Name]bool{}
		for _, step := range []func() error{c.needOrRescueChunks, c.needNodes, c.needSketches, c.Flush} {
			if err := step(); err != nil {
				return err
			}
		}
		names := slices.Collect(maps.Keys(c.needed))
		var err error
		if c.under, err = c.claimPacks(names); err != nil {
			return c.fail(err)
		}
		if err := c.SkipUnsafePacks(); err != nil {
			return err
		}
		if known, err := c.probe(names); err != nil || known && !slices.ContainsFunc(names, c.skipsPack) {
			return err
		}
		// Whatever gc kept of those packs now lies in others.
		if err := c.repo.Refresh(c.ctx); err != nil {
			return err
		}
	}
}

func (v *View) skipsPack(name pack.Name) bool { return v.whySkipped(pack.Place{Pack: name}) != nil }

// probe learns each pack's size, and avoids those whose last byte cannot be read now.
// It reports whether the index still knew them all.
func (c *commit) probe(names []pack.Name) (known bool, err error) {
	sizes := make([]int64, len(names))
	own := map[pack.Name]*writtenPack{}
	var unknown atomic.Bool
	for _, p := range c.packs {
		own[p.Name] = p
	}
	err = work.Requests(c.ctx, len(names), func(i int) error {
		if p := own[names[i]]; p != nil {
			sizes[i] = p.Size
			if !p.published {
				return nil
			}
		} else if err := c.repo.withIndex(c.ctx, func(x *index.Index) error {
			known, err := x.Pack(names[i])
			sizes[i] = known.Size
			return err
		}); err != nil {
			return err
		}
		if sizes[i] == 0 { // another process is rebuilding the index
			unknown.Store(true)
			return nil
		}
		err := pack.Probe(c.ctx, c.repo.backend, names[i], sizes[i])
		if errors.Is(err, fault.ErrCorrupt) {
			_ = c.repo.Mark(c.ctx, pack.Place{Pack: names[i]})
		}
		if IsLoss(err) {
			c.NoteDamage(pack.Place{Pack: names[i]}, fault.Errorf(fault.ErrCorrupt, "pack %s is missing or cut short", names[i]))
			return nil
		}
		return err
	})
	for i, name := range names {
		c.needed[name] = sizes[i]
	}
	return !unknown.Load(), err
}

func (c *commit) record(about catalog.About, entry int) *catalog.Record {
	r := &catalog.Record{Root: c.version.Root, Size: c.version.Size(), About: about, Packs: maps.Clone(c.needed), BasePacks: maps.Clone(c.needed)}
	r.Name, r.Entry, r.EntryTags = c.as.Name, entry, c.as.Tags
	maps.DeleteFunc(r.Packs, func(name pack.Name, _ int64) bool { return !c.direct[name] })
	maps.DeleteFunc(r.BasePacks, func(name pack.Name, _ int64) bool { return c.direct[name] })
	return r
}

// appendLog writes the version's record, then the log entry that makes it exist.
func (c *commit) appendLog() error {
	record := "" // once it is written
	var written *catalog.Record
	adds := false // the last entry that was tried cites it
	err := c.repo.catalog.Append(c.ctx, c.as.Name, func(m *catalog.Model) (*catalog.Entry, error) {
		adds = false
		about, changed, err := c.aboutAfter(m)
		switch {
		case err != nil:
			return nil, err
		case !changed && m.Tagged(c.version.Root, c.as.Tags):
			return nil, nil
		case !changed:
			return &catalog.Entry{Op: catalog.OpTag, Root: c.version.Root, Tags: c.as.Tags}, nil
		}
		adds = true
		if record == "" {
			written = c.record(about, m.Entries+1)
			record, err = c.repo.catalog.PutRecord(c.ctx, c.owner, written)
			if err != nil {
				return nil, c.fail(err)
			}
		}
		return &catalog.Entry{Op: catalog.OpAdd, Root: c.version.Root, Record: record, Tags: c.as.Tags}, nil
	})
	// A record that neither an entry nor a claim accounts for would pass for a lost version.
	// An entry whose writing failed may yet land, so its claim stays until gc fences it off.
	unaccounted := adds && err != nil
	if !adds && record != "" {
		unaccounted = c.repo.backend.Delete(context.WithoutCancel(c.ctx), catalog.RecordDir+"/"+record) != nil
	}
	if unaccounted {
		c.leaveClaim(c.under)
	} else if adds {
		c.noteRecord(record, written)
	}
	return err
}

// aboutAfter returns what the version's record is to say in a model, and whether that takes a new one.
func (c *commit) aboutAfter(m *catalog.Model) (about catalog.About, changed bool, err error) {
	if slices.Contains(m.Fenced, c.under) {
		return about, false, errFenced
	}
	if err := m.CheckTags(c.version.Root, c.as.Tags, c.as.Force); err != nil {
		return about, false, err
	}
	known := m.Version(c.version.Root)
	if known == nil {
		return c.as.About, true, nil
	}
	old, err := c.repo.catalog.Record(c.ctx, known)
	if errors.Is(err, fault.ErrCorrupt) {
		return c.as.About, true, nil
	} else if err != nil {
		return about, false, err
	}
	about, changed = old.Update(c.as.About)
	return about, changed, nil
}
