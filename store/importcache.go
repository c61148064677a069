package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/net/hubcache"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// ImportedCache describes what a Hugging Face cache held.
type ImportedCache struct {
	Versions     []CachedVersion `json:"versions"`      // in the order in which they were taken
	LogicalBytes int64           `json:"logical_bytes"` // of all of them
	StoredBytes  int64           `json:"stored_bytes"`  // the growth of the store's packs
	Notes        []string        `json:"notes,omitempty"`
}

// A CachedVersion is one snapshot of a cache, as the store has it.
type CachedVersion struct {
	Ref          string    `json:"ref"`
	Root         merkle.ID `json:"root"`
	Commit       string    `json:"commit"`
	New          bool      `json:"new"` // false if the model had it already
	LogicalBytes int64     `json:"logical_bytes"`
	StoredBytes  int64     `json:"stored_bytes"`
}

// ImportCache adds each snapshot of each model in a Hugging Face cache, bases first, under the
// repository's name. Branches and tags become tags, and main becomes latest. Snapshots that are
// incomplete are left out with a note, and those that the store has are passed over.
// Of the options, Base, Expected, Part and the Filter's Include fit only one version, and are refused.
func (s *Store) ImportCache(ctx context.Context, dir string, opts AddOptions) (*ImportedCache, error) {
	if opts.Base != "" || opts.Expected != (Expected{}) || opts.Part != (Part{}) || len(opts.Filter.Include) > 0 {
		err := fault.Errorf(ErrUsage, "a cache has many versions, so --base, --include and the checks of one version do not apply")
		return nil, fault.WithHint(err, "leave files out with --exclude, or give one snapshot's folder to `mstore add`")
	}
	models, notes, err := hubcache.Read(dir)
	if err != nil {
		return nil, err
	}
	im := cacheImporter{store: s, opts: opts, ImportedCache: ImportedCache{Versions: []CachedVersion{}, Notes: notes}}
	for _, m := range models {
		if err := im.takeModel(ctx, m); err != nil {
			return nil, err
		}
	}
	return &im.ImportedCache, nil
}

type cacheImporter struct {
	ImportedCache
	store *Store
	opts  AddOptions
}

func (im *cacheImporter) note(format string, args ...any) {
	im.Notes = append(im.Notes, fmt.Sprintf(format, args...))
}

func (im *cacheImporter) takeModel(ctx context.Context, m hubcache.Model) error {
	if err := catalog.CheckName(m.Repo); err != nil {
		im.note("skipped a model: %v", err)
		return nil
	}
	earlier, err := im.store.Versions(ctx, m.Repo)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	first := len(im.Versions)
	for _, snapshot := range m.Snapshots {
		if err := im.takeSnapshot(ctx, m, snapshot, earlier); err != nil {
			return fmt.Errorf("%s at %s: %w", m.Repo, snapshot.Commit, err)
		}
	}
	// Only now is it settled where latest points.
	after, err := im.store.repo().Catalog().Model(ctx, m.Repo)
	if err != nil {
		return err
	}
	for i := first; i < len(im.Versions); i++ {
		v := &im.Versions[i]
		v.Ref = catalog.RefAmong(m.Repo, v.Root, after.TagsOf(v.Root)).String()
	}
	return nil
}

// takeSnapshot is given the versions that the model had before this import.
func (im *cacheImporter) takeSnapshot(ctx context.Context, m hubcache.Model, snapshot hubcache.Snapshot, earlier []Info) error {
	opts, name := im.opts, fmt.Sprintf("%s at %.8s", m.Repo, snapshot.Commit)
	opts.Base, opts.Labels = im.storedBase(ctx, m), map[string]string{hub.RepoLabel: m.Repo, hub.CommitLabel: snapshot.Commit}
	maps.Copy(opts.Labels, im.opts.Labels)
	plan, err := im.store.planAdd(ctx, m.Repo, opts)
	if err != nil {
		return err
	}
	listing, err := scan.List(ctx, snapshot.Dir, plan.list)
	if err == nil && listing.CheckNotEmpty() != nil {
		im.note("skipped %s: it has no files to take", name)
		return nil
	}
	if errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		im.note("skipped %s, which is incomplete or damaged: %v", name, err)
		return nil
	} else if err != nil {
		return err
	}
	v := CachedVersion{Commit: snapshot.Commit, LogicalBytes: listing.Size()}
	if v.Root, err = im.findStored(ctx, plan, snapshot, listing, earlier); err != nil {
		return err
	}
	v.New = v.Root.IsZero()
	tags := im.tagsFor(plan.before, snapshot, v.Root, earlier)
	if v.New {
		plan.as.Tags, plan.as.Force = tags, true
		added, err := im.store.addListing(ctx, plan, listing)
		if err != nil {
			return err
		}
		v.Root, v.StoredBytes = added.Root, added.StoredBytes
		for _, note := range added.Notes {
			im.note("%s: %s", name, note)
		}
	} else {
		for _, tag := range tags {
			if _, err := im.store.Tag(ctx, m.Repo+"@"+v.Root.String(), m.Repo+":"+tag, TagOptions{Force: true}); err != nil {
				return err
			}
		}
	}
	im.Versions = append(im.Versions, v)
	im.LogicalBytes += v.LogicalBytes
	im.StoredBytes += v.StoredBytes
	return nil
}

// storedBase returns the first of the model's bases that the store has, or "".
func (im *cacheImporter) storedBase(ctx context.Context, m hubcache.Model) string {
	for _, base := range m.Bases {
		if _, err := im.store.resolve(ctx, base); err == nil {
			return base
		}
	}
	return ""
}

// findStored returns the root of the earlier version that has the snapshot's files, or zero. One
// with the same commit, paths and sizes is taken at its word, and only other commits are hashed.
func (im *cacheImporter) findStored(ctx context.Context, plan addPlan, snapshot hubcache.Snapshot, l *scan.Listing, earlier []Info) (merkle.ID, error) {
	var alike []merkle.ID
	for _, info := range earlier {
		if info.LogicalBytes != l.Size() {
			continue
		}
		tree, err := merkle.Load(im.store.repo().View(ctx), info.Root)
		if errors.Is(err, ErrCorrupt) {
			continue // adding it again mends it
		} else if err != nil {
			return merkle.ID{}, err
		}
		if !slices.EqualFunc(tree.Files, l.Inputs(), func(f merkle.File, in scan.Input) bool { return f.Path == in.Name && f.Size == in.Size }) {
			continue
		}
		if info.Labels[hub.CommitLabel] == snapshot.Commit {
			return info.Root, nil
		}
		alike = append(alike, info.Root)
	}
	if len(alike) == 0 {
		return merkle.ID{}, nil
	}
	scanned, err := l.InScheme(plan.scheme).Scan(ctx, scan.Visitor{}, plan.progress.Start("hashing", l.Size()))
	if err != nil || !slices.Contains(alike, scanned.Root) {
		return merkle.ID{}, err
	}
	return scanned.Root, nil
}

// tagsFor returns the tags to give a snapshot, whose root is zero unless the model has it.
func (im *cacheImporter) tagsFor(m *catalog.Model, snapshot hubcache.Snapshot, root merkle.ID, earlier []Info) (tags []string) {
	// A tag may leave a version that was taken when fewer of the commit's files had been downloaded.
	isFree := func(tag string) bool {
		named, taken := m.Tags[tag]
		return !taken || slices.ContainsFunc(earlier, func(v Info) bool { return v.Root == named && v.Labels[hub.CommitLabel] == snapshot.Commit })
	}
	if root.IsZero() && (snapshot.IsDefault() || len(earlier) == 0 || isFree(catalog.Latest)) {
		tags = append(tags, catalog.Latest)
	}
	for _, ref := range snapshot.Refs {
		target, err := catalog.ParseTarget(m.Name + ":" + ref)
		switch {
		case err != nil || ref == hub.DefaultRevision || ref == catalog.Latest:
		case !root.IsZero() && m.Tags[ref] == root:
		case im.opts.Force || isFree(ref):
			tags = append(tags, ref)
		default:
			im.note("%s names other content than the cache's %s, and stays as it is; --force moves it", target, ref)
		}
	}
	return tags
}
