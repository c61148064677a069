package store

import (
	"context"

	"mstore/internal/upkeep"
)

// RepairOptions adjust [Store.Repair].
type RepairOptions struct {
	// From has good bytes, usually plain files opened with [Hash]. They need not
	// be a whole version. Package sync repairs from a remote.
	From     *Version
	Progress Progress
}

// Mended counts what a repair did.
type Mended struct {
	Files        int      `json:"mended_files"`        // log entries, records and the like
	Corrected    int      `json:"corrected_objects"`   // chunks and nodes in which one bit had flipped
	FromParity   int      `json:"objects_from_parity"` // chunks, nodes and tables that parity gave back
	Fetched      int      `json:"fetched_objects"`
	DeletedPacks int      `json:"deleted_packs"`               // damaged ones, once nothing needed them
	Restored     []string `json:"restored_versions,omitempty"` // refs of those that a merge of two copies of the store had hidden
	Losses       []string `json:"losses,omitempty"`            // tags, messages and labels that are gone
}

// Repaired is what a repair did, and the verdict on the store after it.
type Repaired struct {
	Mended
	Verdict
}

// Repair rebuilds the index, mends what the store can mend by itself, and fetches
// what else is damaged or missing. It removes no version. Then it verifies the store.
func (s *Store) Repair(ctx context.Context, opts RepairOptions) (*Repaired, error) {
	var supplier upkeep.Supplier
	if opts.From != nil {
		supplier = upkeep.LocalSupplier{Source: opts.From.opened().Source}
	}
	var mended *upkeep.Mended
	err := s.repo().Repairing(ctx, func() (err error) {
		mended, err = upkeep.Repair(ctx, s.repo(), supplier, opts.Progress)
		return err
	})
	if err != nil {
		return nil, err
	}
	verdict, err := s.Verify(ctx, "", VerifyOptions{Progress: opts.Progress})
	if err != nil {
		return nil, err
	}
	return &Repaired{Mended(*mended), *verdict}, nil
}
