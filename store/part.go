package store

import (
	"context"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/group"
	"mstore/internal/scan"
)

// A Part is one writer's share of a version. Each of Count writers stores its own files under the same
// ref, and the last one to finish makes the version, as an add of all the files in one folder would.
// The zero Part means the whole version.
type Part struct {
	// Group must be the same for all writers, and new for each attempt at each version: the store
	// cannot tell a part that an earlier attempt left from one of this attempt. A run with the same
	// files may repeat it.
	Group string
	Index int // from 0 to Count-1
	Count int
}

// planPart turns the plan of an add into that of a part, if opts ask for one.
func (p *addPlan) planPart(ref string, opts AddOptions) error {
	if opts.Part == (Part{}) {
		return nil
	}
	if opts.Expected != (Expected{}) {
		err := fault.Errorf(ErrUsage, "a root, a manifest, a signature or --strict checks a whole version, and this is one part")
		return fault.WithHint(err, "check the version once it is complete, with `mstore verify`")
	}
	defined, err := group.Define(opts.Part.Group, ref, opts.Part.Index, opts.Part.Count)
	p.part = &group.Part{Definition: defined, Index: opts.Part.Index, Force: opts.Force, AllowDamaged: opts.AllowDamaged}
	p.list.Partial = true
	return err
}

// commit names the version, or publishes the part.
func (p *addPlan) commit(w *repo.Writer, scanned *scan.Scanned) error {
	if p.part == nil {
		return w.Commit(scanned.Version, scanned.Nodes, scanned.Sketches, p.as)
	}
	p.part.About = p.as.About
	return w.CommitPart(scanned.Version, scanned.Nodes, scanned.Sketches, p.part)
}

// afterPart makes the version if the part that added describes was the last.
func (s *Store) afterPart(ctx context.Context, plan addPlan, added *Added) (*Added, error) {
	whole, err := s.finishGroup(ctx, plan.part.ID, plan.progress)
	if err != nil {
		return nil, err
	}
	if err := plan.part.CheckOutcome(ctx, s.repo().Backend()); err != nil {
		return nil, err
	}
	added.Root, added.Complete, added.MissingParts = whole.Root, whole.Complete, whole.MissingParts
	added.StoredBytes += whole.StoredBytes
	added.Notes = appendNew(added.Notes, whole.Notes...)
	return added, nil
}
