package store

import (
	"context"
	"errors"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/internal/upkeep"
	"mstore/internal/upkeep/optimize"
	"mstore/merkle"
)

// OptimizeOptions adjust [Store.Optimize].
type OptimizeOptions struct {
	// Names limits the work to these models, or with a tag or a root to single
	// versions. Any stored tensor may still become their base.
	Names    []string
	DryRun   bool // predict the result from a sample of the tensors, and change nothing
	Progress Progress
}

// Optimized describes a run of [Store.Optimize].
type Optimized struct {
	FreedBytes     int64    `json:"freed_bytes"`      // how much smaller the packs are
	LowRankTensors int      `json:"low_rank_tensors"` // that became low-rank deltas
	RebasedTensors int      `json:"rebased_tensors"`  // that got a better base
	DerivedTensors int      `json:"derived_tensors"`  // that now follow from another version by a recipe
	Notes          []string `json:"notes,omitempty"`
}

// Optimize spends time to save space. It finds better bases, stores merged LoRAs as low-rank
// deltas, and finds the sources of derived copies, wherever that is smaller. No root changes. It ends
// with [Store.GC], and so also frees removed versions.
//
// It runs beside readers and writers. If it is interrupted or fails, the next run
// carries on from there, and until then the store holds old and new copies.
func (s *Store) Optimize(ctx context.Context, opts OptimizeOptions) (*Optimized, error) {
	roots, err := s.rootsOf(ctx, opts.Names)
	if err != nil {
		return nil, err
	}
	if exists, err := s.repo().ExistsOrIsEmpty(ctx); err != nil {
		return nil, err
	} else if !exists {
		return &Optimized{}, nil
	}
	o, err := s.optimize(ctx, optimize.Options{Roots: roots, DryRun: opts.DryRun, Progress: opts.Progress})
	if errors.Is(err, ErrCorrupt) {
		err = fault.WithHint(err, "run `mstore verify`, then `mstore repair`")
	}
	return o, err
}

func (s *Store) optimize(ctx context.Context, opts optimize.Options) (*Optimized, error) {
	o := new(Optimized)
	for _, opts.Stage = range []optimize.Stage{optimize.Bases, optimize.Sources} {
		if err := s.optimizeStage(ctx, opts, o); err != nil {
			return nil, err
		}
	}
	if opts.DryRun {
		return o, nil
	}
	collected, err := s.GC(ctx, GCOptions{Progress: opts.Progress})
	if err != nil {
		return nil, err
	}
	o.FreedBytes, o.Notes = o.FreedBytes+collected.FreedBytes, collected.Notes
	if len(collected.Final) > 0 {
		o.Notes = append(o.Notes, "optimize ends with a gc, which has made the removal of "+text.Count(len(collected.Final), "version")+" final")
	}
	return o, nil
}

// optimizeStage writes one kind of better copies, frees the old ones, and adds the result to sum.
func (s *Store) optimizeStage(ctx context.Context, opts optimize.Options, sum *Optimized) error {
	done, err := optimize.Run(ctx, s.repo(), opts)
	if err != nil {
		return err
	}
	sum.LowRankTensors += done.Predicted
	sum.RebasedTensors += done.Rebased
	sum.DerivedTensors += done.Derived
	if opts.DryRun || len(done.Chosen) == 0 {
		sum.FreedBytes += done.Saved
		return nil
	}
	return s.repo().Reorganise(ctx, func() error {
		freed, err := upkeep.Supersede(ctx, s.repo(), done.Chosen, opts.Progress)
		sum.FreedBytes += freed - done.Written
		return err
	})
}

// rootsOf returns nil for no names.
func (s *Store) rootsOf(ctx context.Context, names []string) (map[merkle.ID]bool, error) {
	if len(names) == 0 {
		return nil, nil
	}
	roots := map[merkle.ID]bool{}
	for _, name := range names {
		if strings.ContainsAny(name, ":@") {
			found, err := s.resolve(ctx, name)
			if err != nil {
				return nil, err
			}
			roots[found.Root] = true
			continue
		}
		if err := catalog.CheckName(name); err != nil {
			return nil, err
		}
		m, err := s.repo().Model(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, v := range m.Versions {
			roots[v.Root] = true
		}
	}
	return roots, nil
}
