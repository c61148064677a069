package store

import (
	"context"

	"mstore/internal/upkeep"
)

// Parity says how much Reed-Solomon parity a store keeps. With it, a pack that has
// a bad sector still reads, and [Store.Repair] heals it with no other copy.
type Parity struct {
	On             bool     `json:"on"` // new packs get parity
	ParityBytes    int64    `json:"parity_bytes"`
	PackBytes      int64    `json:"pack_bytes"`
	Packs          int      `json:"packs"`
	ProtectedPacks int      `json:"protected_packs"` // those with parity
	Notes          []string `json:"notes,omitempty"`
}

// ParityOptions adjust [Store.SetParity].
type ParityOptions struct {
	Progress Progress
}

// SetParity turns parity on for all packs, old and new, or off, which deletes it. A damaged pack
// gets none, and the error is then [ErrCorrupt]. It may be interrupted, and run again. Turning it on creates the store if there is none.
func (s *Store) SetParity(ctx context.Context, on bool, opts ParityOptions) (*Parity, error) {
	if !on {
		if err := s.CheckExists(ctx); err != nil {
			return nil, err
		}
	}
	p, err := upkeep.SetParity(ctx, s.repo(), on, opts.Progress)
	return (*Parity)(p), err
}

// Parity lists the store's parity. It reads none of it: [Store.Verify] does.
func (s *Store) Parity(ctx context.Context) (*Parity, error) {
	if err := s.CheckExists(ctx); err != nil {
		return nil, err
	}
	p, err := upkeep.ParityOf(ctx, s.repo())
	return (*Parity)(p), err
}
