package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// A SlimmedVersion is a version that has given its place to one with fewer files.
type SlimmedVersion struct {
	Ref          string    `json:"ref"`
	Root         merkle.ID `json:"root"` // of the slim version
	From         merkle.ID `json:"from"` // the root that it replaces
	Tags         []string  `json:"tags"`
	DroppedBytes int64     `json:"dropped_bytes"` // the size of the files that it lost
}

// A slimmer is one run of prune that slims versions in place of removing them.
type slimmer struct {
	store  *Store
	filter scan.Filter
	edit   *repo.Edit // nil in a dry run
	known  map[merkle.ID]slimmed
}

// slimmed is what becomes of one version. The root is zero if no file is left, and its own if none matches.
type slimmed struct {
	root    merkle.ID
	dropped int64
}

func (s *Store) slim(ctx context.Context, name string, opts PruneOptions, choose func(*catalog.Model) (decision, error)) (*Removed, error) {
	sl := &slimmer{store: s, filter: scan.Filter{Exclude: opts.Slim}, known: map[merkle.ID]slimmed{}}
	if _, err := sl.filter.Apply(nil); err != nil {
		return nil, err
	}
	if err := s.checkEdits(ctx, "prune --slim"); err != nil {
		return nil, err
	}
	var report Removed
	decide := func(m *catalog.Model) (e *catalog.Entry, err error) {
		d, err := choose(m)
		if err == nil {
			report, e, err = sl.decide(ctx, m, d)
		}
		return e, err
	}
	_, err := s.repo().WithModel(ctx, name, func(m *catalog.Model) error {
		if opts.DryRun {
			_, err := decide(m)
			return err
		}
		w, err := s.repo().NewWriter(ctx)
		if err != nil {
			return err
		}
		defer w.Close()
		sl.edit = w.NewEdit(name)
		return sl.edit.Append(decide)
	})
	if err != nil {
		return nil, err
	}
	report.Notes = append(report.Notes, s.warningNotes()...)
	return &report, nil
}

// decide returns the report and the entry for the versions that no rule keeps.
func (sl *slimmer) decide(ctx context.Context, m *catalog.Model, d decision) (Removed, *catalog.Entry, error) {
	r := Removed{Versions: []RemovedVersion{}, Untagged: []string{}, Slimmed: []SlimmedVersion{}, Notes: d.notes}
	e := &catalog.Entry{Op: catalog.OpSlim}
	versions, tags := m.ByRoot(), m.TagsByRoot()
	// Of versions that differ only in the files that go, the newest gives its place and its labels.
	for _, root := range slices.Backward(d.roots) {
		v := versions[root]
		ref := lastingRef(m.Name, root, tags[root])
		result, err := sl.slimOne(ctx, v, versions)
		if err != nil {
			return r, nil, fmt.Errorf("%s: %w", ref, err)
		} else if result.root == root {
			continue
		}
		e.Roots = append(e.Roots, root)
		if result.root.IsZero() {
			r.Versions = append(r.Versions, RemovedVersion{ref, root, append([]string{}, tags[root]...)})
			r.Notes = append(r.Notes, fmt.Sprintf("every file of %s matches, so no slim version is left of it", ref))
			continue
		}
		if _, listed := versions[result.root]; listed {
			r.Notes = append(r.Notes, fmt.Sprintf("the rest of %s is the same as %s, which takes its tags and keeps its own labels", ref, result.root.Short()))
		} else {
			v.Root, v.Record, v.SlimOf = result.root, "", cmp.Or(v.SlimOf, root)
			versions[v.Root], e.Versions = v, append(e.Versions, v)
		}
		for _, tag := range tags[root] {
			e.SetTag(tag, result.root)
		}
		r.Slimmed = append(r.Slimmed, SlimmedVersion{lastingRef(m.Name, result.root, tags[root]), result.root, root, append([]string{}, tags[root]...), result.dropped})
	}
	slices.Reverse(e.Roots)
	slices.Reverse(r.Versions)
	slices.Reverse(r.Slimmed)
	r.Kept = len(m.Versions) - len(e.Roots) + len(e.Versions)
	if len(e.Roots) == 0 && len(d.roots) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%s matches no file in the %s that no rule keeps", strings.Join(sl.filter.Exclude, " or "), text.Count(len(d.roots), "version")))
	}
	return r, e.OrNil(), nil
}

// slimOne works out a version's slim form, and secures that unless it is listed.
func (sl *slimmer) slimOne(ctx context.Context, v catalog.Version, listed map[merkle.ID]catalog.Version) (slimmed, error) {
	ready := func(root merkle.ID) bool {
		_, isListed := listed[root]
		return isListed || root.IsZero() || sl.edit == nil || sl.edit.Secured(root)
	}
	if result, ok := sl.known[v.Root]; ok && ready(result.root) {
		return result, nil
	}
	view := sl.store.repo().View(ctx)
	tree, err := merkle.Load(view, v.Root)
	if err != nil {
		return slimmed{}, err
	}
	rest := &merkle.Version{Scheme: tree.Scheme}
	rest.Files = slices.DeleteFunc(slices.Clone(tree.Files), func(f merkle.File) bool { return !sl.filter.Selects(f.Path) })
	result := slimmed{dropped: tree.Size() - rest.Size()}
	if len(rest.Files) == len(tree.Files) {
		result.root = v.Root
	} else if len(rest.Files) > 0 {
		scanned, err := treeOfFiles(ctx, view, rest)
		if err == nil && !ready(scanned.Root) {
			err = sl.secure(ctx, v, scanned)
		}
		if err != nil {
			return slimmed{}, err
		}
		result.root = scanned.Root
	}
	sl.known[v.Root] = result
	return result, nil
}

func (sl *slimmer) secure(ctx context.Context, from catalog.Version, slim *scan.Scanned) error {
	record, err := sl.store.repo().Catalog().Record(ctx, &from)
	if err != nil {
		return err
	}
	record.Executables = slices.DeleteFunc(record.Executables, func(path string) bool { return !sl.filter.Selects(path) })
	return sl.edit.Secure(slim.Version, slim.Nodes, record)
}

// treeOfFiles returns the tree that adding some of a version's files would make. It has to parse their
// headers, because the names of weight sets and the scheme depend on which files stand together.
func treeOfFiles(ctx context.Context, view *repo.View, some *merkle.Version) (*scan.Scanned, error) {
	opts := scan.ListOptions{AllowDamaged: true, Lenient: true, Scheme: some.Scheme}
	listing, err := scan.ListInputs(ctx, "the slim version", scan.InputsOf(view, some, nil), opts)
	if err != nil {
		return nil, err
	}
	hashed := map[string]*merkle.File{}
	for i := range some.Files {
		hashed[some.Files[i].Path] = &some.Files[i]
	}
	if listing.Reuse(hashed) > 0 {
		err := errors.New("one of the files that would stay has its tensors described by one that would go")
		return nil, fault.WithHint(err, "let --slim match both files, or neither")
	}
	return listing.Scan(ctx, scan.Visitor{}, work.Progress(nil).Start("slimming", 0))
}
