package repo

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/segment"
)

// This file writes the shared index. Failing to do so costs requests, and never data.

// maxAdopted bounds the packs of others that one writer reads for the shared index. gc takes the rest.
const maxAdopted = 256

// share puts the Writer's packs and records into the shared index. It comes before the Writer drops
// its claims, so a pack that is in no segment can be found by its owner's claim.
func (w *Writer) share() {
	shared := w.repo.shared.Load()
	if shared == nil || w.oneWay {
		return
	}
	own := w.excerpts()
	if len(own) == 0 {
		return
	}
	ctx := context.WithoutCancel(w.ctx)
	set, err := shared.segments.Load(ctx)
	if err != nil {
		return
	}
	gone, unshared := shared.takeFindings()
	update := shared.segments.Update(ctx, set, func(path string) bool { return gone[path] })
	for _, e := range own {
		delete(unshared, e.Path)
		if !set.Has(e.Path, e.Size) && update.Add(e) != nil {
			return
		}
	}
	maps.DeleteFunc(unshared, set.Has)
	_ = w.repo.addExcerpts(w.ctx, update, unshared)
	if update.Finish() == nil {
		_ = w.repo.deleteAll(ctx, set.Damaged)
	}
}

func (w *Writer) excerpts() (excerpts []segment.Excerpt) {
	for _, p := range w.packs {
		if !p.published {
			continue
		}
		e, table := segment.Excerpt{Path: p.Name.Path(), Size: p.Size}, p.Table
		table.Entries = make([]pack.Entry, len(p.copies))
		for i, c := range p.copies {
			table.Entries[i] = c.Entry
			if c.Kind != pack.Chunk {
				e.Append(c.Offset, c.Data)
			}
		}
		e.Append(table.Tail())
		excerpts = append(excerpts, e)
	}
	return append(excerpts, w.records...)
}

// noteRecord keeps a record that a log entry has come to cite.
func (w *Writer) noteRecord(file string, record *catalog.Record) {
	if w.repo.shared.Load() == nil {
		return
	}
	path := catalog.RecordDir + "/" + file
	if data, err := backend.Seal(path, record); err == nil {
		w.records = append(w.records, segment.Whole(path, data))
	}
}

// addExcerpts reads packs and records, whose sizes are given by path. It leaves out those that are gone or not sound.
func (r *Repo) addExcerpts(ctx context.Context, update *segment.Update, sizes map[string]int64) error {
	var mu sync.Mutex
	paths := slices.Collect(maps.Keys(sizes))
	return work.Requests(ctx, len(paths), func(i int) error {
		e, err := r.readExcerpt(ctx, paths[i], sizes[paths[i]])
		if IsLoss(err) || errors.Is(err, fault.ErrTooNew) {
			return nil
		} else if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return update.Add(e)
	})
}

func (r *Repo) readExcerpt(ctx context.Context, path string, size int64) (segment.Excerpt, error) {
	name, isPack := pack.ParseName(strings.TrimPrefix(path, pack.Dir+"/"))
	if !isPack {
		data, err := r.backend.ReadAll(ctx, path)
		if _, sound := backend.Unseal[catalog.Record](path, data); err == nil && !sound {
			err = fault.ErrCorrupt
		}
		return segment.Whole(path, data), err
	}
	e := segment.Excerpt{Path: path, Size: size}
	table, err := pack.ReadTable(ctx, r.backend, name, size)
	if err != nil {
		return e, err
	}
	wanted := func(entry *pack.Entry) bool { return entry.Kind != pack.Chunk }
	err = pack.Walk(ctx, r.backend, &table, wanted, func(entry *pack.Entry, data []byte, damage error) error {
		e.Append(entry.Offset, data)
		return damage
	})
	e.Append(table.Tail())
	return e, err
}

func (r *Repo) deleteAll(ctx context.Context, paths []string) error {
	return work.Requests(ctx, len(paths), func(i int) error { return r.backend.Delete(ctx, paths[i]) })
}

// Reorganise runs change, which may delete packs and write others that no segment tells of.
// Until the shared index has been brought in line with that, writers list all packs.
func (r *Repo) Reorganise(ctx context.Context, change func() error) error {
	if r.shared.Load() != nil && r.CheckFormat(ctx) == nil {
		_ = segment.PutNotice(ctx, r.backend) // a bucket that is over its quota must still let gc free space
	}
	err := change()
	if err == nil {
		r.UpdateShared(ctx)
	}
	return err
}

// UpdateShared brings the shared index and the snapshots in line with the store, if it keeps any and can be written to.
func (r *Repo) UpdateShared(ctx context.Context) { _ = r.updateShared(ctx) }

// updateShared ends by deleting the notices. Should one be that of a gc that still runs, a writer may
// meanwhile choose a pack that has gone, and finds that out when it commits.
func (r *Repo) updateShared(ctx context.Context) error {
	shared := r.shared.Load()
	if shared == nil {
		return nil
	}
	if err := r.CheckFormat(ctx); err != nil {
		return err
	}
	// The segments come first: a file that appears after the listing must not look deleted.
	set, err := shared.segments.Load(ctx)
	if err != nil {
		return err
	}
	sizes := map[string]int64{}
	packs, err := r.ListPacks(ctx)
	if err != nil {
		return err
	}
	for name, size := range packs {
		sizes[name.Path()] = size
	}
	records, err := r.catalog.RecordSizes(ctx)
	if err != nil {
		return err
	}
	for file, size := range records {
		sizes[catalog.RecordDir+"/"+file] = size
	}
	update := shared.segments.Update(ctx, set, func(path string) bool { return !set.Has(path, sizes[path]) })
	unshared := maps.Clone(sizes)
	maps.DeleteFunc(unshared, set.Has)
	if err := r.addExcerpts(ctx, update, unshared); err != nil {
		return err
	}
	if err := update.Finish(); err != nil {
		return err
	}
	return errors.Join(r.deleteAll(ctx, slices.Concat(set.Damaged, set.Notices)), r.catalog.UpdateSnapshots(ctx))
}

// CheckShared reads the segments and the snapshots past every cache, and returns the paths of those that are damaged or wrong.
func (r *Repo) CheckShared(ctx context.Context) ([]string, error) {
	if !r.Distant() || r.Format() < 2 {
		return nil, nil
	}
	segments, err := segment.Check(ctx, r.backend)
	if err != nil {
		return nil, err
	}
	snapshots, err := r.catalog.CheckSnapshots(ctx)
	return append(segments, snapshots...), err
}

// Repairing is [Repo.Reorganise] for a repair. It also replaces what [Repo.CheckShared] finds afterwards.
func (r *Repo) Repairing(ctx context.Context, repair func() error) error {
	return r.Reorganise(ctx, func() error {
		if err := repair(); err != nil {
			return err
		}
		flawed, err := r.CheckShared(ctx)
		if err != nil {
			return err
		}
		return r.deleteAll(ctx, flawed)
	})
}
