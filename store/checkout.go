package store

import (
	"context"
	"fmt"

	"mstore/internal/checkout"
	"mstore/internal/chunk"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/scan"
)

// CheckoutOptions adjust [Version.Checkout].
type CheckoutOptions struct {
	Filter Filter
	// Force replaces files that are in the way, and removes other weights beside
	// the version's, even if mstore could not bring them back.
	Force bool
	// Atomic makes the path a symbolic link, switched once to a complete sibling folder.
	Atomic   bool
	Progress Progress
	// Note, if set, hears after a successful checkout of each thing that the user
	// should know, such as the files that Force replaced.
	Note func(string)
}

// Checkout writes the version's files into dir, and returns the size of those
// that were not there already. No file appears before all are complete and checked.
//
// Unless forced, it replaces or removes a file only if a listed version has it and
// it can be read back, or if mstore wrote it from a version of the same model that
// has since been removed. Otherwise the error is [ErrConflict].
func (v *Version) Checkout(dir string, opts CheckoutOptions) (written int64, err error) {
	tree, err := v.Tree()
	if err != nil {
		return 0, err
	}
	opened := v.opened()
	write := checkout.WriteOptions{
		Filter: scan.Filter(opts.Filter), Force: opts.Force, Atomic: opts.Atomic, Progress: opts.Progress,
		Executables: opened.About.Executables, Model: opened.Model, Store: storeFolder(opened), CheckFiles: fileChecker(opened, opts.Progress),
	}
	if opened.View != nil {
		write.ChunksOf = opened.View.ChunksOf
	}
	target, err := checkout.OpenTarget(opened.Context, dir, tree, write)
	if err != nil {
		return 0, err
	}
	defer target.Close()
	if err := target.Fill(opened.Source, target.Wanted()); err != nil {
		return 0, fmt.Errorf("%s: %w", opened.Called, err)
	}
	if written, err = target.Finish(); err != nil {
		return written, err
	}
	if opts.Note != nil {
		for _, note := range append(target.Notes(), damageNotes(opened)...) {
			opts.Note(note)
		}
	}
	return written, nil
}

// damageNotes tells of damage that parity or another copy has hidden from the reader.
func damageNotes(opened *repo.Opened) []string {
	if opened.View == nil {
		return nil
	}
	damage := opened.View.Damage()
	if len(damage) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("the files are right, but the store has damage, such as: %v; run `mstore repair`", damage[0])}
}

// fileChecker returns what asks the version's store about files, or nil if it has none.
func fileChecker(opened *repo.Opened, progress Progress) func([]checkout.Query) ([]repo.FileStatus, error) {
	if opened.View == nil {
		return nil
	}
	return func(queries []checkout.Query) ([]repo.FileStatus, error) {
		check := repo.FileCheck{Model: opened.Model, Pool: chunk.NewPool(), Progress: progress}
		for _, q := range queries {
			check.Files = append(check.Files, q.FileQuery)
		}
		statuses, err := opened.View.Repo().CheckFiles(opened.Context, check)
		for i, q := range queries[:len(statuses)] {
			elsewhere := q.Store != "" && q.Store != storeFolder(opened)
			if statuses[i] != repo.FileSound && elsewhere && soundInOwnStore(opened.Context, q, check) {
				statuses[i] = repo.FileSound
			}
		}
		return statuses, err
	}
}

// storeFolder returns where the version's store is, or "" if that is no folder.
func storeFolder(opened *repo.Opened) string {
	if opened.View == nil || opened.View.Repo().Distant() {
		return ""
	}
	return opened.View.Repo().Location()
}

// soundInOwnStore asks the store that a file was checked out of. One that cannot be read vouches for nothing.
func soundInOwnStore(ctx context.Context, q checkout.Query, check repo.FileCheck) bool {
	r, err := repo.Open(ctx, q.Store, link.Dialer{})
	if err != nil {
		return false
	}
	defer r.Close()
	check.Files = []repo.FileQuery{q.FileQuery}
	statuses, err := r.CheckFiles(ctx, check)
	return err == nil && statuses[0] == repo.FileSound
}
