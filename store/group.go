package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mstore/internal/intake"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/group"
)

// A Group is a version of which some parts have been stored. See [Part].
type Group struct {
	ID           string `json:"group"`
	Ref          string `json:"ref"`
	Count        int    `json:"part_count"`
	MissingParts []int  `json:"missing_parts"`
	// ConflictingParts were stored twice with different files. Each must be stored again with Force.
	ConflictingParts []int     `json:"conflicting_parts,omitempty"`
	LogicalBytes     int64     `json:"logical_bytes"` // of the parts that are in
	Updated          time.Time `json:"updated"`       // when the newest of them was
}

// Groups lists the unfinished groups by ID.
func (s *Store) Groups(ctx context.Context) ([]Group, error) {
	if err := s.repo().CheckIsStore(ctx); err != nil {
		return nil, err
	}
	states, err := group.List(ctx, s.repo().Backend())
	if err != nil {
		return nil, err
	}
	var groups []Group
	for _, state := range states {
		if made, err := s.hasOutcome(ctx, state); err != nil {
			return nil, err
		} else if !made {
			groups = append(groups, groupOf(state))
		}
	}
	return groups, nil
}

func groupOf(state *group.State) Group {
	g := Group{ID: state.ID, Ref: state.Ref, Count: state.Count, MissingParts: append([]int{}, state.Missing...), ConflictingParts: state.TwoRuns}
	for _, p := range state.Parts {
		if p == nil {
			continue
		}
		g.LogicalBytes += p.Size
		if p.Created.After(g.Updated) {
			g.Updated = p.Created
		}
	}
	return g
}

// FinishGroup makes a group's version if all of its parts are in, and otherwise says which are
// missing. Storing a part does this too, so it is needed only to ask, or after the last writer has died.
func (s *Store) FinishGroup(ctx context.Context, id string) (*Added, error) {
	return s.finishGroup(ctx, id, nil)
}

func (s *Store) finishGroup(ctx context.Context, id string, progress work.Progress) (*Added, error) {
	b := s.repo().Backend()
	state, err := group.Read(ctx, b, id)
	if err != nil {
		return nil, err
	}
	if state.Missing != nil {
		return s.withoutAllParts(ctx, state)
	}
	if err := state.CheckOneRunEach(); err != nil {
		return nil, err
	}
	added, err := s.commitParts(ctx, state, progress)
	if err == nil {
		state.End(ctx, b)
		return added, nil
	}
	// Another writer may have finished meanwhile, or gc have dropped the parts.
	now, errNow := group.Read(ctx, b, id)
	if errNow == nil && now.Missing != nil {
		return s.withoutAllParts(ctx, now)
	}
	err = fmt.Errorf("all parts of group %q are in, but they made no version: %w", id, err)
	if errors.Is(err, ErrCorrupt) {
		err = fault.WithHint(err, "store the parts again")
	}
	return nil, err
}

// withoutAllParts tells a group whose version has been made from one that is still waiting.
func (s *Store) withoutAllParts(ctx context.Context, state *group.State) (*Added, error) {
	made, err := s.hasOutcome(ctx, state)
	if err != nil {
		return nil, err
	} else if !made {
		return &Added{MissingParts: state.Missing}, nil
	}
	state.End(ctx, s.repo().Backend())
	return &Added{Root: state.Outcome.Root, Complete: true}, nil
}

// hasOutcome reports whether the store has the group's version under the group's ref.
func (s *Store) hasOutcome(ctx context.Context, state *group.State) (bool, error) {
	if state.Outcome == nil {
		return false, nil
	}
	target, err := catalog.ParseTarget(state.Ref)
	if err != nil {
		return false, err
	}
	m, err := s.repo().Catalog().Model(ctx, target.Name)
	if err != nil {
		return false, err
	}
	root := state.Outcome.Root
	if m.Version(root) == nil || target.Tag != "" && m.Tags[target.Tag] != root {
		return false, nil
	}
	return true, s.repo().Catalog().Settle(m) // the writer that made it may have died before it was durable
}

// commitParts makes the version. It reads the files' headers from the store, and parses them
// together, because one file can decide the tensors, names and set of another.
func (s *Store) commitParts(ctx context.Context, state *group.State, progress work.Progress) (*Added, error) {
	opts, notes := optionsOf(state.Parts)
	plan, err := s.planAdd(ctx, state.Ref, opts)
	if err != nil {
		return nil, err
	}
	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	listing, toRead, err := listParts(ctx, s.repo().View(ctx), state, plan)
	if err != nil {
		return nil, err
	}
	if err := plan.admit(ctx, listing); err != nil {
		return nil, err
	}
	a, err := intake.NewWriter(ctx, w, plan.hints, listing)
	if err != nil {
		return nil, err
	}
	scanned, err := listing.Scan(ctx, a.Visitor(), progress.Start("joining", toRead))
	if err != nil {
		return nil, err
	}
	// A tag that is in the way must not bind the group, or its parts could no longer be replaced.
	if err := plan.before.CheckTags(scanned.Root, plan.as.Tags, plan.as.Force); err != nil {
		return nil, err
	}
	if err := state.Decide(ctx, s.repo().Backend(), scanned.Root, state.Parts); err != nil {
		return nil, err
	}
	if err := plan.commit(w, scanned); err != nil {
		return nil, err
	}
	added := new(Added)
	added.count(a)
	added.describe(a, scanned.Version, slices.Concat(notes, listing.Notes, s.schemeNotes(listing), plan.latestNotes(scanned.Root)))
	return added, nil
}

func appendNew(notes []string, more ...string) []string {
	for _, note := range more {
		if !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}
