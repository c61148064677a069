// Package store keeps versions of models, each chunk once, and most chunks as
// small numeric deltas against a relative. Every file comes back byte for byte.
//
// A version is named by a ref: NAME, NAME:TAG or NAME@ROOT, where NAME is name
// or org/name, a bare NAME means NAME:latest, and ROOT is at least 8 hex digits.
//
// Later releases may add fields to any struct, so name the fields in a literal. The
// zero value of a new option changes nothing. The wording of errors, notes and phases may change.
package store

import (
	"context"
	"io"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/scan"
)

// The kinds of error, for [errors.Is]. Package sync returns them too.
var (
	ErrUsage    = fault.ErrUsage    // an argument is malformed
	ErrNotFound = fault.ErrNotFound // there is no such store, model, version, file or tensor
	ErrCorrupt  = fault.ErrCorrupt  // data is damaged or missing, in a store or in what was given to it
	ErrConflict = fault.ErrConflict // a tag or a file is in the way, and Force would replace it
	ErrTooNew   = fault.ErrTooNew   // a later release wrote it, and this one leaves it alone

	ErrUnreachable = fault.ErrUnreachable // a remote, bucket or hub did not answer, or the link kept failing
	ErrDenied      = fault.ErrDenied      // it refused the login or the token
)

// A Store is safe for concurrent use, also beside other processes.
type Store struct{ holder } //nolint:unused // repo.Of and repo.As reach it through its method

// holder lets package sync see inside a Store, and nobody else.
type holder = repo.Holder //nolint:unused // as above

func (s *Store) repo() *repo.Repo { return repo.Of(s) }

// Open returns the store in a folder, or at s3://bucket/prefix. It writes nothing:
// the first Add creates the store, and until then it is empty.
func Open(ctx context.Context, location string) (*Store, error) {
	r, err := repo.Open(ctx, location, link.Dialer{})
	if err != nil {
		return nil, err
	}
	return repo.As[Store](r), nil
}

// CheckExists returns [ErrNotFound] if the store has not been created, and so tells
// a mistyped location from a store that is empty.
func (s *Store) CheckExists(ctx context.Context) error { return checkExists(ctx, s.repo()) }

func checkExists(ctx context.Context, r *repo.Repo) error {
	if exists, err := r.ExistsOrIsEmpty(ctx); exists || err != nil {
		return err
	}
	err := fault.Errorf(ErrNotFound, "there is no store in %s", r.Location())
	return fault.WithHint(err, "check where --store, MSTORE_DIR or --remote points; the first add, push or pull creates a store")
}

// Close releases the store's index.
func (s *Store) Close() error { return s.repo().Close() }

// A Filter selects files by glob (*, ?, [a-z], {a,b}, **). A pattern with no
// slash is tried on every part of a path, any other from the top, and one that
// matches a folder matches all beneath it. The zero Filter selects everything.
type Filter struct {
	Include []string // if there are any, only what they match; each must match something
	Exclude []string // less what these match
}

// Progress receives the bytes done so far in one phase of an operation, such as
// "adding". Calls never overlap, and should return quickly. It may be nil.
type Progress = func(phase string, done, total int64)

// ReadOptions say how a file or folder is read.
type ReadOptions struct {
	Filter       Filter
	AllowDamaged bool // take damaged weight files byte for byte, instead of refusing them
	// Partial tells [Hash] that the files are to be pushed as a [Part]. They may then be none, or lack shards that they list.
	Partial  bool
	Progress Progress
	// Memory, if set, holds the files by path, with slashes. They are taken in place of a folder,
	// whose path then only names them in messages. They must not change while they are in use.
	Memory map[string]*io.SectionReader
}

func (o ReadOptions) list() scan.ListOptions {
	return scan.ListOptions{Filter: scan.Filter(o.Filter), AllowDamaged: o.AllowDamaged, Memory: o.Memory}
}
