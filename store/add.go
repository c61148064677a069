package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mstore/internal/catalog"
	"mstore/internal/folder"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/internal/work"
	"mstore/merkle"
)

// AddOptions adjust [Store.Add].
type AddOptions struct {
	ReadOptions
	Base    string // the ref of a version to try first for deltas; bases are also found by content
	Message string
	Labels  map[string]string
	Force   bool // move the tag even if it names other content

	expect expectation // set by AddExpected
}

// Added describes a stored version. Its last three sizes split LogicalBytes by
// how each chunk was stored.
type Added struct {
	Root           merkle.ID `json:"root"`
	LogicalBytes   int64     `json:"logical_bytes"`   // the size of the files
	StoredBytes    int64     `json:"stored_bytes"`    // the growth of the store's packs
	IdenticalBytes int64     `json:"identical_bytes"` // the store had them
	DeltaBytes     int64     `json:"delta_bytes"`     // coded against a relative
	NewBytes       int64     `json:"new_bytes"`       // coded alone
	Notes          []string  `json:"notes,omitempty"` // what was left out, or taken as plain bytes
}

// Add stores a file or folder as NAME or NAME:TAG, and makes it NAME:latest.
// Once it has returned nil the version survives a crash. If it fails, the store
// names nothing new.
func (s *Store) Add(ctx context.Context, path, ref string, opts AddOptions) (*Added, error) {
	return s.add(ctx, ref, opts, func(listOpts folder.ListOptions) (*folder.Listing, error) {
		return folder.List(ctx, path, listOpts)
	})
}

// add is [Store.Add] for files from anywhere. It calls list once the arguments have proved sound.
func (s *Store) add(ctx context.Context, ref string, opts AddOptions, list func(folder.ListOptions) (*folder.Listing, error)) (*Added, error) {
	target, err := catalog.ParseTarget(ref)
	if err != nil {
		return nil, err
	}
	as := repo.Naming{Name: target.Name, Tags: target.Tags(), Force: opts.Force}
	as.About = catalog.About{Created: time.Now().UTC(), Message: opts.Message, Labels: opts.Labels}
	if err := as.About.Check(); err != nil {
		return nil, err
	}
	hints, err := s.hints(ctx, target.Name, opts.Base)
	if err != nil {
		return nil, err
	}
	listOpts := opts.list()
	listOpts.Store = s.repo().Location()
	opts.expect.prepare(&listOpts)
	listing, err := list(listOpts)
	if err != nil {
		return nil, err
	}
	if err := listing.CheckNotEmpty(); err != nil {
		return nil, err
	}
	if err := opts.expect.match(ctx, listing); err != nil {
		return nil, err
	}
	if err := refusal(listing, opts.expect.known()); err != nil {
		return nil, err
	}
	as.About.Executables = listing.Executables()

	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	// A commit finds chunks lacking only if gc, or damage, took them during the add.
	const attempts = 3
	for attempt := 1; ; attempt++ {
		a := adder{Writer: w, hints: hints}
		root, notes, err := a.add(ctx, listing, as, &opts)
		if err == nil {
			size, delta, alone := listing.Size(), a.delta.Load(), a.alone.Load()
			return &Added{root, size, w.StoredBytes(), size - delta - alone, delta, alone, slices.Concat(listing.Notes, notes, s.repo().Warnings())}, nil
		}
		if incomplete := (*repo.IncompleteError)(nil); !errors.As(err, &incomplete) || attempt == attempts {
			return nil, err
		}
	}
}

// hints returns the versions to try first for bases: the one asked for, then the model's previous.
func (s *Store) hints(ctx context.Context, name, base string) (roots []merkle.ID, err error) {
	if base != "" {
		found, err := s.resolve(ctx, base)
		if err != nil {
			return nil, fmt.Errorf("base: %w", err)
		}
		roots = append(roots, found.Root)
	}
	m, err := s.repo().Catalog().Model(ctx, name)
	if err != nil {
		return nil, err
	}
	if previous, ok := m.Tags[catalog.Latest]; ok {
		roots = append(roots, previous)
	}
	return roots, nil
}

type adder struct {
	*repo.Writer
	hints        []merkle.ID
	delta, alone atomic.Int64
}

func (a *adder) add(ctx context.Context, l *folder.Listing, as repo.Naming, opts *AddOptions) (root merkle.ID, notes []string, err error) {
	meter := work.Progress(opts.Progress).Start("adding", l.Size())
	scanned, report, err := opts.expect.scan(ctx, l, folder.Visitor{Tensor: a.tensor, Piece: a.piece}, meter)
	if err == nil {
		err = refusal(l, report.Problems)
	}
	if err != nil {
		return root, nil, err
	}
	return scanned.Root, report.Notes, a.Commit(scanned.Version, scanned.Nodes, scanned.Sketches, as)
}

// tensor arranges for a base to be sought when the first new chunk needs one.
func (a *adder) tensor(t *folder.Tensor) {
	t.Base = sync.OnceValues(func() (source.Base, error) {
		return source.Find(a, a.hints, source.Want(t.Set, t.Name, t.Label, t.Sketch))
	})
}

func (a *adder) piece(s *source.Scratch, p *folder.Piece) error {
	fresh, err := a.Reserve(p.ID)
	if !fresh {
		return err
	}
	var base source.Base
	if p.Tensor != nil {
		if base, err = p.Tensor.Base(); err != nil {
			return err
		}
	}
	delta, err := a.Put(s, p.ID, p.Chunk, base.Chunk(p.Index))
	if delta {
		a.delta.Add(int64(len(p.Data)))
	} else {
		a.alone.Add(int64(len(p.Data)))
	}
	return err
}
