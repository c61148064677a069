package repo

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/segment"
)

// Either bound ends a batch. They limit the memory of a rebuild, and how long it holds the index.
const (
	packsPerBatch  = 256
	copiesPerBatch = 1 << 17
)

// Refresh brings the index in line with the packs that exist now.
func (r *Repo) Refresh(ctx context.Context) error {
	if _, err := r.Exists(ctx); err != nil {
		return err
	}
	r.refreshes.Add(1)
	return r.withIndex(ctx, func(x *index.Index) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.fill(ctx, x, r.shared.Load())
	})
}

// Catchup is Refresh, unless the folder of packs shows that nothing has happened
// which the index has not been told of, or the shared index tells what has. Being wrong
// costs space or time, never data: a reader that misses something refreshes, and a commit probes its packs.
func (r *Repo) Catchup(ctx context.Context) error {
	if _, err := r.Exists(ctx); err != nil {
		return err
	}
	if shared := r.shared.Load(); shared != nil {
		return r.catchUpShared(ctx, shared)
	}
	now, ok := r.backend.Changed(pack.Dir)
	var known uint64
	err := r.withIndex(ctx, func(x *index.Index) (err error) {
		known, err = x.Complete()
		return err
	})
	if err != nil || ok && known == now {
		return err
	}
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	if x := r.index.Load(); ok && x != nil {
		_ = x.Advance(nil, known, now) // the index may be read-only
	}
	return nil
}

// Rebuild makes the index anew from the packs. Where there is room for both, the
// old one serves until the new one is complete.
func (r *Repo) Rebuild(ctx context.Context) error {
	x := r.index.Load()
	if x == nil {
		return nil
	}
	r.mu.Lock()
	err := x.Replace(func(fresh *index.Index) error {
		if err := r.fill(ctx, fresh, nil); err != nil {
			return err
		}
		return r.carryOver(ctx, x, fresh)
	})
	r.mu.Unlock()
	if errors.Is(err, index.ErrFailed) {
		return r.replaceIndex(ctx, x, index.ErrDamaged)
	}
	return err
}

// carryOver keeps what the old index knew of packs whose tables have become
// unreadable. Nothing else does, and their chunks may well be sound.
func (r *Repo) carryOver(ctx context.Context, old, fresh *index.Index) error {
	unread, err := r.ListPacks(ctx)
	if err != nil {
		return err
	}
	read, err := fresh.Packs()
	maps.DeleteFunc(unread, func(name pack.Name, _ int64) bool { return read[name].Size > 0 })
	if err != nil || len(unread) == 0 {
		return err
	}
	if remembered, err := old.Remembered(slices.Collect(maps.Keys(unread))); err == nil {
		return fresh.Add(remembered)
	}
	return nil
}

// ListPacks returns the size of every pack.
func (r *Repo) ListPacks(ctx context.Context) (map[pack.Name]int64, error) {
	infos, err := r.backend.List(ctx, pack.Dir)
	return packSizes(infos), err
}

// listPacksFrom is ListPacks for the names that start with one of the prefixes.
func (r *Repo) listPacksFrom(ctx context.Context, prefixes []string) (map[pack.Name]int64, error) {
	infos := make([][]backend.Info, len(prefixes))
	err := work.Requests(ctx, len(prefixes), func(i int) (err error) {
		infos[i], err = r.backend.ListFrom(ctx, pack.Dir, prefixes[i], "")
		return err
	})
	return packSizes(slices.Concat(infos...)), err
}

func packSizes(infos []backend.Info) map[pack.Name]int64 {
	sizes := make(map[pack.Name]int64, len(infos))
	for _, info := range infos {
		if name, ok := pack.ParseName(strings.ToLower(info.Name)); ok && !info.Dir {
			sizes[name] = info.Size
		}
	}
	return sizes
}

// fill lists the packs. If many are new to the index, it takes their contents from shared, unless that is nil.
func (r *Repo) fill(ctx context.Context, x *index.Index, shared *sharedIndex) error {
	// The index is read first: a pack that appears after the listing must not look deleted.
	known, err := x.Packs()
	if err != nil {
		return err
	}
	packs, err := r.ListPacks(ctx)
	if err != nil {
		return err
	}
	set := new(segment.Set)
	if shared != nil {
		gone, fresh := compare(known, packs)
		shared.noteGone(gone)
		if len(fresh) >= worthSegments {
			set, err = shared.segments.Load(ctx)
		}
	}
	if err != nil {
		return err
	}
	return r.fillWith(ctx, x, known, packs, set)
}

// compare returns the known packs that are not among packs, and those of packs that the index has yet to read.
func compare(known map[pack.Name]index.PackInfo, packs map[pack.Name]int64) (gone []pack.Name, fresh map[pack.Name]int64) {
	fresh = map[pack.Name]int64{}
	for name := range known {
		if _, ok := packs[name]; !ok {
			gone = append(gone, name)
		}
	}
	for name, size := range packs {
		if p, ok := known[name]; !ok || p.Unsketched {
			fresh[name] = size
		}
	}
	return gone, fresh
}

// fillWith makes an index that has the known packs have these.
func (r *Repo) fillWith(ctx context.Context, x *index.Index, known map[pack.Name]index.PackInfo, packs map[pack.Name]int64, set *segment.Set) error {
	gone, fresh := compare(known, packs)
	if len(gone) > 0 {
		if err := x.Drop(gone); err != nil {
			return err
		}
	}
	excerpts := set.Over(r.backend)
	return r.addPacks(ctx, x, fresh, func(name pack.Name, size int64) (index.Contents, error) {
		if set.Has(name.Path(), size) {
			if contents, whole, _ := readContents(ctx, excerpts, name, size, false); whole {
				return contents, nil
			}
		}
		return r.readContents(ctx, name, size, false)
	})
}

// learnHinted indexes the packs that the bases of resolved versions were in.
func (r *Repo) learnHinted(ctx context.Context) error {
	r.learning.Lock()
	defer r.learning.Unlock()
	r.mu.Lock()
	hinted := r.hinted
	r.hinted = map[pack.Name]int64{}
	r.mu.Unlock()
	return r.learn(ctx, hinted)
}

// learn indexes the packs of one version, so that reading it needs no listing.
// A reader has no use for sketches, so distant ones are left for a Refresh.
func (r *Repo) learn(ctx context.Context, packs map[pack.Name]int64) error {
	return r.withIndex(ctx, func(x *index.Index) error {
		fresh := map[pack.Name]int64{}
		for name, size := range packs {
			if known, err := x.Pack(name); err != nil {
				return err
			} else if known.Size == 0 {
				fresh[name] = size
			}
		}
		return r.addPacks(ctx, x, fresh, func(name pack.Name, size int64) (index.Contents, error) {
			return r.readContents(ctx, name, size, r.Distant())
		})
	})
}

// A packReader returns what the index takes from a pack of the given size.
type packReader func(pack.Name, int64) (index.Contents, error)

// addPacks leaves out packs that are gone or unreadable. Whoever needs their
// contents finds them missing, and says so.
func (r *Repo) addPacks(ctx context.Context, x *index.Index, sizes map[pack.Name]int64, read packReader) error {
	for names := slices.Collect(maps.Keys(sizes)); len(names) > 0; {
		batch, err := r.readBatch(ctx, names, sizes, read)
		if err != nil {
			return err
		}
		names = names[len(batch):]
		batch = slices.DeleteFunc(batch, func(c index.Contents) bool { return c.Size == 0 })
		if len(batch) > 0 {
			if err := x.Add(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// readBatch reads the first of names, until a batch is full. A lost pack gives the zero Contents.
func (r *Repo) readBatch(ctx context.Context, names []pack.Name, sizes map[pack.Name]int64, read packReader) ([]index.Contents, error) {
	batch := make([]index.Contents, min(len(names), packsPerBatch))
	var taken, copies atomic.Int64
	err := work.Requests(ctx, len(batch), func(int) error {
		if copies.Load() >= copiesPerBatch {
			return nil
		}
		i := taken.Add(1) - 1 // so that those read have no gap between them
		contents, err := read(names[i], sizes[names[i]])
		if errors.Is(err, fault.ErrTooNew) {
			r.tooNewPack.Store(&err)
			return nil
		} else if IsLoss(err) {
			return nil
		}
		batch[i] = contents
		copies.Add(int64(len(contents.Copies)))
		return err
	})
	return batch[:taken.Load()], err
}

// readContents reads what the index takes from a pack, through its parity if it is damaged.
func (r *Repo) readContents(ctx context.Context, name pack.Name, size int64, unsketched bool) (index.Contents, error) {
	contents, whole, err := readContents(ctx, r.backend, name, size, unsketched)
	err = r.AsDamage(ctx, name, err)
	if whole || err != nil && !errors.Is(err, fault.ErrCorrupt) {
		return contents, err
	}
	if source, ok := r.healed(ctx, name); ok {
		healed, _, failed := readContents(ctx, source, name, source.reader.PackSize(), unsketched)
		if failed == nil {
			return healed, nil
		}
	}
	return contents, err
}

// readContents leaves out damaged nodes and sketches, and reports whether there was none.
func readContents(ctx context.Context, b backend.Backend, name pack.Name, size int64, unsketched bool) (contents index.Contents, whole bool, err error) {
	contents = index.Contents{Name: name, Size: size, Unsketched: unsketched}
	table, err := pack.ReadTable(ctx, b, name, size)
	if err != nil {
		return contents, false, err
	}
	contents.Copies = make([]index.Copy, 0, len(table.Entries))
	for _, e := range table.Entries {
		if e.Kind == pack.Chunk {
			contents.Copies = append(contents.Copies, index.Copy{Pack: name, Entry: e})
		}
	}
	whole = true
	wanted := func(e *pack.Entry) bool { return e.Kind == pack.Node || e.Kind == pack.Sketch && !unsketched }
	err = pack.Walk(ctx, b, &table, wanted, func(e *pack.Entry, data []byte, damage error) error {
		if damage != nil {
			whole = false
			return nil
		}
		contents.Copies = append(contents.Copies, index.Copy{Pack: name, Entry: *e, Data: slices.Clone(data)})
		return nil
	})
	return contents, whole && err == nil, err
}
