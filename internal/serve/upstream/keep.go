package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"mstore/internal/intake"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// A keeper stores the files that have arrived, one commit at a time. The files of a commit
// are one version, and each batch makes a version with more of them that takes its place.
type keeper struct {
	due chan struct{}
	// listing is held from when a version is listed until the one that it replaces is removed.
	listing sync.Mutex

	mu      sync.Mutex
	batches []*batch
}

// A batch is the files of one commit that have arrived while the keeper was busy.
type batch struct {
	*Snapshot
	files []*Download
	done  chan struct{}
}

func (k *keeper) init() { k.due = make(chan struct{}, 1) }

// add queues a snapshot, with a file or nil. The result is closed when it has had its turn.
func (k *keeper) add(s *Snapshot, d *Download) <-chan struct{} {
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.batches, func(b *batch) bool { return b.Name == s.Name && b.Commit == s.Commit && b.access == s.access })
	if i < 0 {
		i, k.batches = len(k.batches), append(k.batches, &batch{Snapshot: s, done: make(chan struct{})})
	}
	if d != nil {
		k.batches[i].files = append(k.batches[i].files, d)
	}
	signal(k.due)
	return k.batches[i].done
}

// close follows the last add.
func (k *keeper) close() { close(k.due) }

func (k *keeper) next() *batch {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.batches) == 0 {
		return nil
	}
	b := k.batches[0]
	k.batches = slices.Delete(k.batches, 0, 1)
	return b
}

// keepArrivals runs until the keeper is closed, and has nothing left.
func (c *Cache) keepArrivals(ctx context.Context) {
	for range c.keeper.due {
		for b := c.keeper.next(); b != nil; b = c.keeper.next() {
			err := b.keep(ctx, true)
			if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrNotFound) { // the earlier files are damaged, or have just been evicted
				err = b.keep(ctx, false)
			}
			if !errors.Is(err, errPushed) {
				c.report(err, b.Name)
			}
			for _, d := range b.files {
				d.end(err)
			}
			close(b.done)
		}
	}
}

// keep stores the batch's files, and lists them together with those that were fetched earlier.
func (b *batch) keep(ctx context.Context, withEarlier bool) error {
	c := b.cache
	h, err := c.ledgers.holding(ctx, b.Name)
	if err != nil {
		return err
	} else if h.pushed() {
		return errPushed
	}
	var donors []donor
	if withEarlier {
		if donors, err = b.donors(ctx, h); err != nil {
			return err
		}
	}
	earlier, hints, err := b.earlierFiles(ctx, donors)
	if err != nil {
		return err
	}
	w, err := c.repo.NewWriter(ctx)
	if err != nil {
		return err
	}
	defer w.Close()
	scanned, err := b.scan(ctx, w, earlier, hints)
	if err != nil || scanned == nil {
		return err
	}
	if h.holds(scanned.Root) { // there will be no commit, and damaged chunks may have been replaced
		if err := w.Seal(); err != nil {
			return err
		}
	}
	c.keeper.listing.Lock()
	defer c.keeper.listing.Unlock()
	// A crash between steps leaves a file to be fetched again, never a commit with a version but no listing.
	if !h.holds(h.Commits[b.Commit]) {
		err := backend.PutSealed(ctx, c.repo.Backend(), listingFile(b.Name, b.Commit), b.listing)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	err = c.list(ctx, b.access, b.Name, scanned.Root, scanned.Size(), b.Commit, func() error {
		return w.Commit(scanned.Version, scanned.Nodes, scanned.Sketches, repo.Naming{Name: b.Name, About: b.about(len(scanned.Files))})
	})
	if err != nil {
		return err
	}
	if main := h.Revisions[hub.DefaultRevision]; len(main) > 0 && main[0] == b.Commit {
		if err := c.tag(ctx, b.Name, scanned.Root, []string{catalog.Latest}); err != nil {
			return err
		}
	}
	_, err = c.remove(ctx, b.Name, func(h *holding, root merkle.ID) bool {
		return h.Versions[root].Record != "" && !slices.Contains(slices.Collect(maps.Values(h.Commits)), root)
	})
	return err
}

// earlierFiles returns the commit's files that the donors have, and the other commits' versions as hints for bases.
func (b *batch) earlierFiles(ctx context.Context, donors []donor) (files map[string]*merkle.File, hints []merkle.ID, err error) {
	files = map[string]*merkle.File{}
	for _, d := range donors {
		view, err := b.cache.view(ctx, b.Name, d.root)
		if err != nil {
			return nil, nil, err
		}
		tree, err := merkle.Load(view, d.root)
		if err != nil {
			return nil, nil, err
		}
		for i, f := range tree.Files {
			if e, ok := b.Entry(f.Path); ok && d.has(e) {
				files[f.Path] = &tree.Files[i]
			}
		}
		if d.Commit != b.Commit {
			hints = append(hints, d.root)
		}
	}
	return files, hints, nil
}

// scan stores the chunks of the batch's files, and returns the tree of those and the earlier ones, or nil if there are none.
// It reads only the headers of the earlier files, because the names of weight sets depend on which files stand together.
func (b *batch) scan(ctx context.Context, w *repo.Writer, earlier map[string]*merkle.File, hints []merkle.ID) (*scan.Scanned, error) {
	origin := hub.Address{Repo: b.Name, Revision: b.Commit}.String()
	opts := scan.ListOptions{AllowDamaged: true, Partial: true}
	if w.Repo().Format() == 1 {
		opts.Scheme = merkle.Scheme
	}
	arrived := opts
	arrived.Memory = map[string]*io.SectionReader{}
	for _, d := range b.files {
		if size, _ := d.entry.Content(); scan.NeverTaken(d.entry.Path) == "" {
			arrived.Memory[d.entry.Path] = io.NewSectionReader(d, 0, size)
			delete(earlier, d.entry.Path)
		}
	}
	if len(arrived.Memory)+len(earlier) == 0 {
		return nil, nil
	}
	held := new(merkle.Version)
	for _, f := range earlier {
		held.Files = append(held.Files, *f)
	}
	inputs, first := scan.InputsOf(w.Repo().View(ctx), held, nil), new(scan.Scanned)
	// The new files go first and alone: recipes are sought only for files that are quick to read at random.
	if len(arrived.Memory) > 0 {
		l, err := scan.List(ctx, origin, arrived)
		if err != nil {
			return nil, err
		}
		if first, err = storeChunks(ctx, w, hints, l); err != nil || len(earlier) == 0 {
			return first, err
		}
		inputs = append(inputs, l.Inputs()...)
		for i, f := range first.Files {
			earlier[f.Path] = &first.Files[i]
		}
	}
	l, err := scan.ListInputs(ctx, origin, inputs, opts)
	if err != nil {
		return nil, err
	}
	l.Reuse(earlier)
	all, err := storeChunks(ctx, w, nil, l)
	if err == nil {
		all.Sketches = cloneMap(all.Sketches)
		maps.Copy(all.Sketches, first.Sketches)
	}
	return all, err
}

func storeChunks(ctx context.Context, w *repo.Writer, hints []merkle.ID, l *scan.Listing) (*scan.Scanned, error) {
	in, err := intake.NewWriter(ctx, w, hints, l)
	if err != nil {
		return nil, err
	}
	return l.Scan(ctx, in.Visitor(), work.Progress(nil).Start("storing", 0))
}

func (b *batch) about(files int) catalog.About {
	about := catalog.About{
		Created: time.Now().UTC(),
		Labels:  map[string]string{hub.EndpointLabel: b.cache.opts.URL, hub.RepoLabel: b.Name, hub.CommitLabel: b.Commit},
	}
	if all := len(b.storable()); files < all {
		about.Message = fmt.Sprintf("%d of the commit's %d files have been fetched", files, all)
		// A server with no upstream would otherwise tell clients that the commit lacks the rest, and they remember that.
		delete(about.Labels, hub.CommitLabel)
	}
	return about
}
