package store

import (
	"context"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/upkeep"
)

// GCOptions adjust [Store.GC].
type GCOptions struct {
	DryRun bool // work out the result, and change nothing
	// Unfinished also frees what interrupted writes and transfers have left, which
	// otherwise stays for seven days. Those still running may fail, and lose nothing.
	Unfinished bool
	Progress   Progress
	// KeepRemoved keeps the versions that were removed less than this long ago, so that [Store.Undo] still works.
	KeepRemoved time.Duration
	// Thorough frees all that can be freed. Otherwise GC puts off what would take
	// more than 8 bytes of writing for each byte freed.
	Thorough bool
	// Purge is Thorough, and also lets go of the removed chunks that others rest on
	// where that takes more room. No data of a removed version is then left.
	Purge bool
}

// Collected describes a run of [Store.GC].
type Collected struct {
	FreedBytes    int64    `json:"freed_bytes"`   // deleted, less written
	StoredBytes   int64    `json:"stored_bytes"`  // the size of the packs afterwards
	WrittenBytes  int64    `json:"written_bytes"` // the size of the new packs
	DeletedPacks  int      `json:"deleted_packs"`
	RecodedChunks int      `json:"recoded_chunks"` // to let go of removed bases
	Notes         []string `json:"notes,omitempty"`
	Final         []string `json:"final,omitempty"`          // NAME@ROOT of the removed versions that can no longer be brought back
	KeptRemoved   int      `json:"kept_removed,omitempty"`   // how many still can
	DeferredBytes int64    `json:"deferred_bytes,omitempty"` // about how much more a Thorough run would free
}

// GC frees what no version needs. Of several copies of a chunk it keeps the one
// with the cheapest chain, and it lets go of a removed base where that saves space.
// It runs beside readers, writers and other runs, and may be interrupted at any
// point. If it meets anything unreadable it stops with [ErrCorrupt].
func (s *Store) GC(ctx context.Context, opts GCOptions) (*Collected, error) {
	if opts.KeepRemoved < 0 {
		return nil, fault.Errorf(ErrUsage, "the time to keep removed versions cannot be negative")
	}
	var c *upkeep.Collected
	collect := func(r *repo.Repo) (err error) {
		c, err = upkeep.GC(ctx, r, upkeep.GCOptions{
			DryRun: opts.DryRun, Unfinished: opts.Unfinished, Thorough: opts.Thorough, Purge: opts.Purge, KeepRemoved: opts.KeepRemoved, Progress: opts.Progress,
		})
		return err
	}
	var err error
	switch r := s.repo(); {
	case opts.DryRun:
		err = collect(r)
	case r.Preview(ctx, collect): // a run that gets through with no write and no delete had nothing to do
		r.UpdateShared(ctx)
	default:
		err = r.Reorganise(ctx, func() error { return collect(r) })
	}
	return (*Collected)(c), err
}
