package store

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/group"
	"mstore/internal/scan"
	"mstore/merkle"
)

// This file merges the parts of a group into what one add would have been given.

// optionsOf merges the parts' options. Where they differ, the lowest part decides, and a note says so.
func optionsOf(parts []*group.Part) (opts AddOptions, notes []string) {
	opts.Labels = map[string]string{}
	for _, p := range parts {
		opts.Force, opts.AllowDamaged = opts.Force || p.Force, opts.AllowDamaged || p.AllowDamaged
		if opts.Message == "" {
			opts.Message = p.Message
		} else if p.Message != "" && p.Message != opts.Message {
			notes = appendNew(notes, "the parts have different messages, and the version has that of the lowest part")
		}
		for _, key := range slices.Sorted(maps.Keys(p.Labels)) {
			if kept, given := opts.Labels[key]; !given {
				opts.Labels[key] = p.Labels[key]
			} else if kept != p.Labels[key] {
				notes = appendNew(notes, fmt.Sprintf("the parts have different values for the label %q, and the version has %q, from the lowest part", key, kept))
			}
		}
	}
	return opts, notes
}

// listParts lists the files of all parts as one folder. It also returns how many bytes a scan must read again.
func listParts(ctx context.Context, view *repo.View, state *group.State, plan addPlan) (l *scan.Listing, toRead int64, err error) {
	merged, files, from := &merkle.Version{}, map[string]*merkle.File{}, map[string]int{}
	var executables []string
	for _, p := range state.Parts {
		tree, err := merkle.Load(view, p.Root)
		if err != nil {
			return nil, 0, fmt.Errorf("part %d: %w", p.Index, err)
		}
		for i, f := range tree.Files {
			if first := files[f.Path]; first == nil {
				merged.Files, files[f.Path], from[f.Path] = append(merged.Files, f), &tree.Files[i], p.Index
			} else if first.SHA256 != f.SHA256 {
				err := fault.Errorf(ErrConflict, "parts %d and %d both have the file %q, with different bytes", from[f.Path], p.Index, f.Path)
				return nil, 0, fault.WithHint(err, "leave it out of all parts but one with --exclude, and run those again with --force")
			}
		}
		executables = append(executables, p.Executables...)
	}
	if l, err = scan.ListInputs(ctx, state.Ref, scan.InputsOf(view, merged, executables), plan.list); err != nil {
		return nil, 0, err
	}
	l = l.InScheme(plan.scheme)
	return l, l.Reuse(files), nil
}
