package catalog

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// This file keeps snapshots of long logs in the store itself, for hosts that have none in their cache.
// A reader always goes on with the entries after a snapshot, so an old one costs requests and nothing else.

const (
	snapshotDir = "snapshots"
	// snapshotEvery is how many entries lie between one snapshot and the next.
	snapshotEvery = 16
	// snapshotTries bounds the snapshots that a reader tries, before it reads the whole log.
	snapshotTries = 3
)

// ShareSnapshots says whether the catalog reads and writes snapshots in the store.
// A model that starts from one has only the later removals in Removed.
func (c *Catalog) ShareSnapshots(on bool) { c.shares.Store(on) }

func snapshotPath(name string, entries int) string {
	return snapshotDir + "/" + escape(name) + "/" + entryName(entries)
}

// snapshots returns how many entries each of a model's snapshots covers, the newest first.
func (c *Catalog) snapshots(ctx context.Context, name string) ([]int, error) {
	infos, err := c.backend.List(ctx, snapshotDir+"/"+escape(name))
	var numbers []int
	for _, info := range infos {
		if n, ok := entryNumber(info.Name); ok && !info.Dir && info.Size <= backend.MaxSmallFile {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers, err
}

// newerSnapshot returns the model in the newest sound snapshot that covers more than so many entries, or nil.
func (c *Catalog) newerSnapshot(ctx context.Context, name string, than int) (*Model, error) {
	for range snapshotTries {
		numbers, err := c.snapshots(ctx, name)
		if err != nil {
			return nil, err
		}
		m, err := c.firstSound(ctx, name, slices.DeleteFunc(numbers, func(n int) bool { return n <= than }))
		if !errors.Is(err, fs.ErrNotExist) { // or else a newer one has just replaced it
			return m, err
		}
	}
	return nil, nil
}

func (c *Catalog) firstSound(ctx context.Context, name string, numbers []int) (*Model, error) {
	for _, n := range numbers[:min(len(numbers), snapshotTries)] {
		if m, err := c.readSnapshot(ctx, name, n); m != nil || err != nil {
			return m, err
		}
	}
	return nil, nil
}

// readSnapshot returns nil for one that is damaged, or that is not of the log which the store has now.
func (c *Catalog) readSnapshot(ctx context.Context, name string, entries int) (*Model, error) {
	data, err := c.backend.ReadAll(ctx, snapshotPath(name, entries))
	m := decodeSnapshot(name, data)
	if err != nil || m == nil || m.Entries != entries || !m.consistent() {
		return nil, err
	}
	if fits, err := c.fitsLog(ctx, m); !fits {
		return nil, err
	}
	m.cached, m.Removed = 0, c.emptyModel(name).Removed
	return m, nil
}

// consistent reports whether each tag names a listed version, and latest is among them, as after any log.
func (m *Model) consistent() bool {
	listed := m.ByRoot()
	for _, root := range m.Tags {
		if _, ok := listed[root]; !ok {
			return false
		}
	}
	_, hasLatest := m.Tags[Latest]
	return hasLatest || len(m.Versions) == 0
}

// snapshotAfter follows the writing of e. A snapshot that is due and lost is made up for by the next
// writer that has had to read far, or by gc.
func (c *Catalog) snapshotAfter(ctx context.Context, m *Model, e *Entry) {
	_, readFar := c.readFar.LoadAndDelete(m.Name)
	// What is known of a log that has just been repaired may be wrong.
	if !c.shares.Load() || e.Op == OpLost || !readFar && (m.Entries+1)%snapshotEvery != 0 {
		return
	}
	if next, err := m.after([]Entry{*e}); err == nil {
		_ = c.putSnapshot(ctx, next)
	}
}

// putSnapshot replaces the older snapshots of a model.
func (c *Catalog) putSnapshot(ctx context.Context, m *Model) error {
	data := m.snapshot()
	if len(data) > backend.MaxSmallFile {
		return nil
	}
	if err := backend.Put(ctx, c.backend, snapshotPath(m.Name, m.Entries), data); err != nil {
		return err
	}
	numbers, err := c.snapshots(ctx, m.Name)
	if err != nil {
		return err
	}
	return c.deleteSnapshots(ctx, m.Name, slices.DeleteFunc(numbers, func(n int) bool { return n >= m.Entries }))
}

func (c *Catalog) deleteSnapshots(ctx context.Context, name string, numbers []int) error {
	return work.Requests(ctx, len(numbers), func(i int) error { return c.backend.Delete(ctx, snapshotPath(name, numbers[i])) })
}

// UpdateSnapshots leaves each long log with one snapshot, which is sound and recent.
func (c *Catalog) UpdateSnapshots(ctx context.Context) error {
	names, err := c.Names(ctx)
	if err != nil {
		return err
	}
	return work.Requests(ctx, len(names), func(i int) error {
		err := c.updateSnapshot(ctx, names[i])
		if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
			return nil // the log is for repair to see to, or a writer has got in first
		}
		return err
	})
}

func (c *Catalog) updateSnapshot(ctx context.Context, name string) error {
	m, err := c.Model(ctx, name)
	if err != nil || m.Entries < snapshotEvery {
		return err
	}
	numbers, err := c.snapshots(ctx, name)
	if err != nil {
		return err
	}
	newest, err := c.firstSound(ctx, name, numbers)
	if err != nil {
		return err
	}
	if newest != nil && newest.Entries > m.Entries-snapshotEvery && newest.Entries >= m.repaired {
		return c.deleteSnapshots(ctx, name, slices.DeleteFunc(numbers, func(n int) bool { return n == newest.Entries }))
	}
	if err := c.deleteSnapshots(ctx, name, numbers); err != nil {
		return err
	}
	return c.putSnapshot(ctx, m)
}

// CheckSnapshots returns the paths of the snapshots that are damaged, or that say something other than their logs.
func (c *Catalog) CheckSnapshots(ctx context.Context) (flawed []string, err error) {
	names, err := c.Names(ctx)
	if err != nil {
		return nil, err
	}
	found := make([][]string, len(names))
	err = work.Requests(ctx, len(names), func(i int) error {
		numbers, err := c.snapshots(ctx, names[i])
		for _, n := range numbers {
			sound, err := c.checkSnapshot(ctx, names[i], n)
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fault.ErrCorrupt) {
				return err
			} else if err == nil && !sound {
				found[i] = append(found[i], snapshotPath(names[i], n))
			}
		}
		return err
	})
	return slices.Concat(found...), err
}

func (c *Catalog) checkSnapshot(ctx context.Context, name string, entries int) (sound bool, err error) {
	got, err := c.readSnapshot(ctx, name, entries)
	if got == nil {
		return false, err
	}
	log, err := c.Log(ctx, got)
	if err != nil {
		return false, err
	}
	want, err := Replay(name, log)
	if err != nil {
		return false, err
	}
	sameVersion := func(a, b Version) bool {
		return a.Root == b.Root && a.Record == b.Record && a.Number == b.Number && a.Order == b.Order && a.SlimOf == b.SlimOf && a.Notes.Equal(b.Notes)
	}
	return slices.EqualFunc(got.Versions, want.Versions, sameVersion) && maps.Equal(got.Tags, want.Tags) && maps.Equal(got.Protected, want.Protected) &&
		slices.Equal(got.Fenced, want.Fenced) && got.Numbered == want.Numbered && got.Ordered == want.Ordered, nil
}
