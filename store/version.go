package store

import (
	"context"
	"fmt"
	"time"

	"mstore/internal/catalog"
	"mstore/internal/folder"
	"mstore/internal/repo"
	"mstore/internal/source"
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
}

func infoOf(r *catalog.Record, tags []string) Info {
	return Info{r.Root, append([]string{}, tags...), r.Size, r.Created, r.Message, r.Labels}
}

// A Version is open for reading, from a store or from plain files. The context
// that it was opened with governs its methods.
type Version struct {
	Info
	Notes []string // for plain files: what was left out, or taken as plain bytes

	ctx         context.Context
	name        string
	source      source.Source
	executables []string
	restorable  func(merkle.ID) (bool, error)
	tree        *merkle.Version
}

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
	return &Version{
		Info: infoOf(found.Record, found.Tags()),
		ctx:  ctx, name: ref, source: view, executables: found.Executables, restorable: view.HoldsFile,
	}, nil
}

// Hash reads a file or folder, and returns it as the version that adding it
// would make. It needs no store and writes nothing.
func Hash(ctx context.Context, path string, opts ReadOptions) (*Version, error) {
	listing, err := folder.List(ctx, path, opts.list())
	if err != nil {
		return nil, err
	}
	if err := listing.CheckNotEmpty(); err != nil {
		return nil, err
	}
	hashed := folder.NewHashed()
	tree, err := hashed.Add(ctx, listing, opts.Progress)
	if err != nil {
		return nil, err
	}
	return &Version{
		Info: Info{Root: tree.Root, Tags: []string{}, LogicalBytes: tree.Size()}, Notes: listing.Notes,
		ctx: ctx, name: path, source: hashed, executables: listing.Executables(), tree: tree,
	}, nil
}

// Tree returns the version's files, weight sets and tensors.
func (v *Version) Tree() (*merkle.Version, error) {
	if v.tree != nil {
		return v.tree, nil
	}
	tree, err := merkle.Load(v.source, v.Root)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.name, err)
	}
	return tree, nil
}

// Diff says how b differs from a, from their hashes alone.
func Diff(a, b *Version) (*merkle.Diff, error) {
	return merkle.Compare(a.source, a.Root, b.source, b.Root)
}
