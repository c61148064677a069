package upstream

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// A Content is where a file's bytes are: in a Download, which the caller must close, or else in the store.
type Content struct {
	Download *Download
	View     *repo.View
	File     repo.File
}

// Open returns one of the snapshot's files, and fetches it if the store lacks it.
func (s *Snapshot) Open(ctx context.Context, e hub.Entry) (Content, error) {
	if _, hash := e.Content(); hash == "" {
		return Content{}, notAllowed(s.Name)
	}
	// A Download ends only once its file is stored, so in this order the file is found in one of the two.
	if d, err := s.join(e, false); d != nil || err != nil {
		return Content{Download: d}, err
	}
	if stored, err := s.stored(ctx, e); stored.View != nil || err != nil {
		return stored, err
	}
	d, err := s.join(e, true)
	return Content{Download: d}, err
}

// Refetch is [Snapshot.Open] for a file whose stored copy has proved damaged. Storing it again mends that.
func (s *Snapshot) Refetch(e hub.Entry) (*Download, error) { return s.join(e, true) }

// A donor is a version with fetched files, and the listing of the commit that they are from.
type donor struct {
	root merkle.ID
	*listing
}

// has reports whether the donor's commit has the very same file. The version may still lack it.
func (d donor) has(e hub.Entry) bool {
	own, _ := d.Entry(e.Path)
	ownSize, ownHash := own.Content()
	size, hash := e.Content()
	return own.Type == hub.TypeFile && hash != "" && ownHash == hash && ownSize == size
}

// donors returns the versions that may have the snapshot's files: its own first, then those of the commits
// that were used last. Other models are not searched, or naming a hash would be enough to read their files.
func (s *Snapshot) donors(ctx context.Context, h *holding) (donors []donor, err error) {
	const others = 3
	if root := h.Commits[s.Commit]; h.holds(root) {
		donors = append(donors, donor{root, s.listing})
	}
	commits := slices.DeleteFunc(slices.Sorted(maps.Keys(h.Commits)), func(commit string) bool { return commit == s.Commit || !h.holds(h.Commits[commit]) })
	slices.SortStableFunc(commits, func(a, b string) int { return h.Versions[h.Commits[b]].Used.Compare(h.Versions[h.Commits[a]].Used) })
	for _, commit := range commits[:min(len(commits), others)] {
		l, err := s.cache.knownListing(ctx, s.access, h, commit)
		if err != nil {
			return nil, err
		} else if l != nil {
			donors = append(donors, donor{h.Commits[commit], l})
		}
	}
	return donors, nil
}

// stored looks for a file in the store. Its result has no View if the file is not there.
func (s *Snapshot) stored(ctx context.Context, e hub.Entry) (Content, error) {
	for entries := -1; ; {
		h, err := s.cache.ledgers.holding(ctx, s.Name)
		if err != nil {
			return Content{}, err
		}
		content, err := s.storedIn(ctx, h, e)
		// A version with more files may have taken the place of one meanwhile.
		if !errors.Is(err, fault.ErrNotFound) && (err != nil || content.View != nil) || entries == h.model.Entries {
			return content, err
		}
		entries = h.model.Entries
	}
}

func (s *Snapshot) storedIn(ctx context.Context, h *holding, e hub.Entry) (Content, error) {
	donors, err := s.donors(ctx, h)
	if err != nil {
		return Content{}, err
	}
	for _, d := range donors {
		if !d.has(e) {
			continue
		}
		view, err := s.cache.view(ctx, s.Name, d.root)
		if err != nil {
			return Content{}, err
		}
		f, ok, err := view.FileAt(d.root, e.Path)
		if err != nil {
			return Content{}, err
		} else if !ok {
			continue
		}
		s.cache.evictor.use(s.Name, d.root)
		if d.Commit != s.Commit {
			s.cache.keeper.add(s, nil) // so that this commit keeps the file when the other is evicted
		}
		return Content{View: view, File: f}, nil
	}
	return Content{}, nil
}

// view readies the store for reading a version.
func (c *Cache) view(ctx context.Context, name string, root merkle.ID) (*repo.View, error) {
	_, err := c.repo.Resolve(ctx, catalog.Ref{Name: name, Root: root.String()})
	return c.repo.View(ctx), err
}

// storable returns the files that a version can hold.
func (l *listing) storable() []hub.Entry {
	return slices.DeleteFunc(slices.Clone(l.Entries), func(e hub.Entry) bool { return e.Type != hub.TypeFile || scan.NeverTaken(e.Path) != "" })
}

// complete fetches all the files that the store lacks, and returns the version that has them.
func (s *Snapshot) complete(ctx context.Context) (merkle.ID, error) {
	for attempt := 0; ; attempt++ {
		root, lacking, err := s.lacking(ctx)
		switch {
		case err != nil && (!errors.Is(err, fault.ErrNotFound) || attempt == 3):
			return root, err
		case err == nil && len(lacking) == 0 && root.IsZero():
			return root, noRevision(s.Name, s.Commit)
		case err == nil && len(lacking) == 0:
			return root, nil
		case attempt == 3:
			return root, failure(errors.New("what arrives is evicted before the rest has"))
		}
		g, each := errgroup.WithContext(ctx)
		g.SetLimit(8)
		for _, e := range lacking {
			g.Go(func() error { return s.awaitStored(each, e) })
		}
		if err := g.Wait(); err != nil {
			return root, err
		}
		if _, err := work.Receive(ctx, s.cache.keeper.add(s, nil)); err != nil { // for the files of other commits
			return root, err
		}
	}
}

// lacking returns the snapshot's version, which is zero if it has none, and the files that are not in it.
func (s *Snapshot) lacking(ctx context.Context) (merkle.ID, []hub.Entry, error) {
	h, err := s.cache.ledgers.holding(ctx, s.Name)
	if err != nil {
		return merkle.ID{}, nil, err
	}
	root, files := h.Commits[s.Commit], s.storable()
	if !h.holds(root) {
		return merkle.ID{}, files, nil
	}
	view, err := s.cache.view(ctx, s.Name, root)
	if err != nil {
		return root, nil, err
	}
	held := map[string]bool{}
	for f, err := range view.Files(root, "") {
		if err != nil {
			return root, nil, err
		}
		held[f.Path] = true
	}
	return root, slices.DeleteFunc(files, func(e hub.Entry) bool { return held[e.Path] }), nil
}

func (s *Snapshot) awaitStored(ctx context.Context, e hub.Entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	content, err := s.Open(ctx, e)
	if content.Download == nil {
		return err
	}
	defer content.Download.Close()
	if _, err := work.Receive(ctx, content.Download.ended); err != nil {
		return err
	}
	return content.Download.stored
}
