package store

import (
	"context"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/internal/upkeep/estimate"
)

// An Estimate says what adding a file or folder would store. Its sizes are those of [Added], and
// all but LogicalBytes come from a sample.
type Estimate struct {
	Path           string `json:"path"`
	LogicalBytes   int64  `json:"logical_bytes"`
	StoredBytes    int64  `json:"stored_bytes"`
	IdenticalBytes int64  `json:"identical_bytes"`
	DeltaBytes     int64  `json:"delta_bytes"`
	NewBytes       int64  `json:"new_bytes"`
	// BasedOn is set by [EstimateTogether]: the earlier path that this one mostly rests on, if any.
	BasedOn string   `json:"based_on,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

func newEstimate(l *scan.Listing, c estimate.Cost) Estimate {
	return Estimate{
		Path: l.Origin(), LogicalBytes: l.Size(), StoredBytes: c.Stored, Notes: l.Notes,
		IdenticalBytes: max(0, l.Size()-c.Delta-c.Alone), DeltaBytes: c.Delta, NewBytes: c.Alone,
	}
}

// EstimateAdd says what [Store.Add] would store. It changes nothing, and creates no store.
// It does not hash the files, so it takes neither Expected nor Part, and cannot tell whether the tag is in the way.
func (s *Store) EstimateAdd(ctx context.Context, path, ref string, opts AddOptions) (*Estimate, error) {
	if opts.Part != (Part{}) || opts.Expected != (Expected{}) {
		err := fault.Errorf(ErrUsage, "an estimate reads only a sample, so it can neither check the files nor be of a part")
		return nil, fault.WithHint(err, "leave out --part and the checks; `mstore verify PATH` checks files")
	}
	plan, err := s.planAdd(ctx, ref, opts)
	if err != nil {
		return nil, err
	}
	plan.list.Store = s.repo().Location()
	listing, err := listToEstimate(ctx, path, plan.list)
	if err != nil {
		return nil, err
	}
	listing = listing.InScheme(plan.scheme)
	if err := s.repo().CheckIsStore(ctx); err != nil {
		return nil, err
	}
	if err := s.repo().Catchup(ctx); err != nil {
		return nil, err
	}
	cost, err := estimate.Add(ctx, s.repo().View(ctx), plan.hints, listing, plan.progress.Start("sampling", listing.Size()))
	if err != nil {
		return nil, err
	}
	e := newEstimate(listing, cost)
	e.Notes = append(e.Notes, s.schemeNotes(listing)...)
	return &e, nil
}

// EstimateTogether says what each of the paths would take if they were added to a new store in this order.
func EstimateTogether(ctx context.Context, paths []string, opts ReadOptions) ([]Estimate, error) {
	var listings []*scan.Listing
	var size int64
	for _, path := range paths {
		l, err := listToEstimate(ctx, path, opts.list())
		if err != nil {
			return nil, err
		}
		listings, size = append(listings, l), size+l.Size()
	}
	costs, err := estimate.Together(ctx, listings, work.Progress(opts.Progress).Start("sampling", size))
	if err != nil {
		return nil, err
	}
	estimates := make([]Estimate, len(costs))
	for i, cost := range costs {
		estimates[i] = newEstimate(listings[i], cost)
		if cost.BasedOn >= 0 {
			estimates[i].BasedOn = paths[cost.BasedOn]
		}
	}
	return estimates, nil
}

func listToEstimate(ctx context.Context, path string, opts scan.ListOptions) (*scan.Listing, error) {
	l, err := scan.List(ctx, path, opts)
	if err != nil {
		return nil, err
	}
	return l, l.CheckNotEmpty()
}
