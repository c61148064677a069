package store

import (
	"context"

	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/scan/unchanged"
	"mstore/merkle"
)

// This file is [AddOptions.TrustTimes].

// addTrustingTimes is addInAnyScheme, but reads only the files that have changed since it last ran on this path.
func (s *Store) addTrustingTimes(ctx context.Context, plan addPlan, listing *scan.Listing) (*Added, error) {
	paths := map[string]string{}
	for _, in := range listing.Inputs() {
		paths[in.Name] = in.Where
	}
	folder, err := unchanged.Look(ctx, listing.Origin(), paths)
	if err != nil {
		return nil, err
	}
	plan.folder = folder
	added, err := s.addInAnyScheme(ctx, plan, listing)
	if err == nil && folder.Untrusted {
		added.Notes = append(added.Notes, "--trust-times spares no reading on this kind of disk, whose times may not show a change")
	}
	return added, err
}

// withoutUnchanged returns a copy of the listing that will not read the unchanged files, and the size of those.
func (p *addPlan) withoutUnchanged(view *repo.View, listing *scan.Listing) (_ *scan.Listing, unread int64) {
	if p.folder == nil || p.folder.Root().IsZero() {
		return listing, 0
	}
	earlier, err := merkle.Load(view, p.folder.Root())
	if err != nil { // it went into another store, or has been removed
		return listing, 0
	}
	trees := map[string]*merkle.File{}
	for i, f := range earlier.Files {
		if p.folder.Same(f.Path) {
			trees[f.Path] = &earlier.Files[i]
		}
	}
	listing = listing.InScheme(listing.Scheme())
	return listing, listing.Size() - listing.Reuse(trees)
}
