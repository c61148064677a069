package repo

import (
	"errors"

	"mstore/internal/chunk/sketch"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/group"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/stamp"
	"mstore/merkle"
)

// CommitPart is [Writer.Commit] for one part of a version, and fills in p's root and size. No log
// names the tree. Its packs stay claimed until the group ends or the claim expires.
func (w *Writer) CommitPart(v *merkle.Version, nodes merkle.NodeMap, sketches map[merkle.ID]*sketch.Sketch, p *group.Part) error {
	p.Root, p.Size = v.Root, v.Size()
	b := w.repo.backend
	var name group.PartName
	c := commit{Writer: w, version: v, nodes: nodes, sketches: sketches}
	// The claim that secures the packs is the one that lasts. gc could miss both of two that overlap.
	c.claimPacks = func(packs []pack.Name) (string, error) {
		name = p.NewName()
		w.claims = append(w.claims, name.Claim())
		return name.Claim(), backend.PutSealed(w.ctx, b, claim.Dir+"/"+name.Claim(), claim.Claim{Stamp: stamp.Now(), Transfer: true, Packs: packs})
	}
	join := func() error { return p.Join(w.ctx, b) }
	checkOutcome := func() error { return p.CheckOutcome(w.ctx, b) }
	// A crash between steps leaves unused bytes, never a part that lacks some.
	for _, step := range []func() error{p.Check, join, checkOutcome, c.secure, c.Seal, c.settle} {
		if err := step(); err != nil {
			return err
		}
	}
	// Even after an error the part may have landed, and replaced an earlier run.
	w.leaveClaim(c.under)
	err := p.Publish(w.ctx, b, name)
	if err == nil || errors.Is(err, group.ErrTwoRuns) {
		w.adoptTransfers(v.Root)
	}
	return err
}
