package store

import (
	"context"

	"mstore/internal/upkeep"
)

// GCOptions adjust [Store.GC].
type GCOptions struct {
	DryRun bool // work out the result, and change nothing
	// Unfinished also frees what interrupted writes and transfers have left, which
	// otherwise stays for seven days. Those still running may fail, and lose nothing.
	Unfinished bool
	Progress   Progress
}

// Collected describes a run of [Store.GC].
type Collected struct {
	FreedBytes    int64    `json:"freed_bytes"`   // deleted, less written
	StoredBytes   int64    `json:"stored_bytes"`  // the size of the packs afterwards
	WrittenBytes  int64    `json:"written_bytes"` // the size of the new packs
	DeletedPacks  int      `json:"deleted_packs"`
	RecodedChunks int      `json:"recoded_chunks"` // to let go of removed bases
	Notes         []string `json:"notes,omitempty"`
}

// GC frees what no version needs. Of several copies of a chunk it keeps the one
// with the cheapest chain, and it lets go of a removed base where that saves space.
// It runs beside readers, writers and other runs, and may be interrupted at any
// point. If it meets anything unreadable it stops with [ErrCorrupt].
func (s *Store) GC(ctx context.Context, opts GCOptions) (*Collected, error) {
	c, err := upkeep.GC(ctx, s.repo(), upkeep.GCOptions{DryRun: opts.DryRun, Unfinished: opts.Unfinished, Progress: opts.Progress})
	return (*Collected)(c), err
}
