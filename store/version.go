package store

import (
	"context"
	"fmt"
	"time"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// Info is what a store says about a version, beside its tree.
type Info struct {
	Root         merkle.ID         `json:"root"`
	Tags         []string          `json:"tags"`
	LogicalBytes int64             `json:"logical_bytes"`
	Created      time.Time         `json:"created,omitzero"`
	Message      string            `json:"message,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Protected    []string          `json:"protected,omitempty"` // those of Tags that are
	SlimOf       merkle.ID         `json:"slim_of,omitzero"`    // the root that it had with all its files, if it has been slimmed
}

func infoOf(m *catalog.Model, v *catalog.Version, r *catalog.Record, tags []string) Info {
	return Info{r.Root, append([]string{}, tags...), r.Size, r.Created, r.Message, r.Labels, m.ProtectedTagsOf(v.Root), v.SlimOf}
}

// A Version is open for reading, from a store or from plain files. The context
// that it was opened with governs its methods.
type Version struct {
	Info
	Notes []string // for plain files: what was left out, or taken as plain bytes

	handle
}

// handle lets package sync see inside a Version, and nobody else.
type handle = repo.Handle

func (v *Version) opened() *repo.Opened { return repo.Unwrap(v) }

func (s *Store) resolve(ctx context.Context, ref string) (repo.Found, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return repo.Found{}, err
	}
	return s.repo().Resolve(ctx, parsed)
}

// Version opens the version that ref names.
func (s *Store) Version(ctx context.Context, ref string) (*Version, error) {
	found, err := s.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	view := s.repo().View(ctx)
	opened := &repo.Opened{Context: ctx, Called: ref, Model: found.Model.Name, About: found.About, Source: view, View: view}
	opened.Scheme, _ = merkle.SchemeOf(view, found.Root) // whatever needs the tree reports what is wrong with it
	return &Version{Info: infoOf(found.Model, found.Model.Version(found.Root), found.Record, found.Tags()), handle: repo.Wrap(opened)}, nil
}

// Hash reads a file or folder, and returns it as the version that adding it
// to a new store would make. It needs no store and writes nothing.
func Hash(ctx context.Context, path string, opts ReadOptions) (*Version, error) {
	list := opts.list()
	list.Partial = opts.Partial
	listing, err := scan.List(ctx, path, list)
	if err != nil {
		return nil, err
	}
	if err := listing.CheckNotEmpty(); err != nil {
		return nil, err
	}
	opened, root, err := hashListing(ctx, listing, opts.Progress)
	if err != nil {
		return nil, err
	}
	return &Version{Info{Root: root, Tags: []string{}, LogicalBytes: listing.Size()}, listing.Notes, repo.Wrap(opened)}, nil
}

func hashListing(ctx context.Context, l *scan.Listing, progress Progress) (*repo.Opened, merkle.ID, error) {
	hashed := scan.NewHashed()
	tree, err := hashed.Add(ctx, l, progress)
	if err != nil {
		return nil, merkle.ID{}, err
	}
	root := tree.Root
	about := catalog.About{Created: time.Now().UTC(), Executables: l.Executables()}
	opened := &repo.Opened{Context: ctx, Called: l.Origin(), About: about, Source: hashed, Scheme: tree.Scheme, AllowDamaged: l.AllowDamaged}
	opened.InScheme = func(scheme int) (*repo.Opened, merkle.ID, error) {
		other := l.InScheme(scheme)
		if other.Scheme() == l.Scheme() {
			return opened, root, nil
		}
		return hashListing(ctx, other, progress)
	}
	return opened, root, nil
}

// Tree returns the version's files, weight sets and tensors.
func (v *Version) Tree() (*merkle.Version, error) {
	tree, err := merkle.Load(v.opened().Source, v.Root)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.opened().Called, err)
	}
	return tree, nil
}

// Diff says how b differs from a, from their hashes alone. The same files are
// identical even if two schemes have given them different roots.
func Diff(a, b *Version) (*merkle.Diff, error) {
	return merkle.Compare(a.opened().Source, a.Root, b.opened().Source, b.Root)
}
