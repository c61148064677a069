package store

import (
	"context"
	"fmt"
	"slices"

	"mstore/internal/lib/text"
	"mstore/internal/scan"
	"mstore/merkle"
)

// filterNote says which files, on disk or in a claim, the filters kept from being checked.
func (e *expectation) filterNote(l *scan.Listing) []string {
	names := slices.Clone(l.Filtered())
	for _, m := range e.matches {
		names = append(names, m.Filtered...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("the filters left %s unchecked: %s", text.Count(len(names), "file"), scan.Some(names))}
}

// addStoredCopy completes the verdict on files that were compared with v. People
// delete such files once they pass, so it fails if the store is known to be unable
// to bring them back, and otherwise says that the stored copy was not read.
// damage is what reading its headers met, if anything.
func (v *Version) addStoredCopy(ctx context.Context, verdict *Verdict, path string, damage error) error {
	o := v.opened()
	if o.View == nil {
		return damage
	}
	harmed, err := v.unrestorableFiles(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", o.Called, err)
	}
	if len(harmed) == 0 && damage == nil {
		note := fmt.Sprintf("the stored copy was not read, only its hashes and headers; `mstore verify %s` reads it", o.Called)
		verdict.Notes = append(verdict.Notes, note)
		return nil
	}
	if verdict.OK {
		note := fmt.Sprintf("keep %[1]s: it matches %[2]s, and may be the only good copy; `mstore repair --from %[1]s` mends the store from it", path, o.Called)
		verdict.Notes = append(verdict.Notes, note)
	}
	verdict.OK = false
	if len(harmed) == 0 {
		verdict.Problems = append(verdict.Problems, Problem{Reason: "the stored copy is damaged: " + damage.Error()})
	}
	for _, file := range harmed {
		verdict.Problems = append(verdict.Problems, Problem{Version: o.Called, File: file, Reason: "the stored copy is damaged or incomplete"})
	}
	return nil
}

// unrestorableFiles returns the files with a chunk that the store lacks, or has marked as damaged. It reads no chunk.
func (v *Version) unrestorableFiles(ctx context.Context) (paths []string, err error) {
	tree, err := v.Tree()
	if err != nil {
		return nil, err
	}
	view := v.opened().View.Repo().View(ctx) // one of its own, so that v may still try every copy
	if err := view.SkipUnsafePacks(); err != nil {
		return nil, err
	}
	// Only after that, so that the index knows where gc has moved what it is deleting.
	if err := view.Repo().Refresh(ctx); err != nil {
		return nil, err
	}
	for _, f := range tree.Files {
		for _, chunk := range f.Chunks() {
			held, err := view.Holds(merkle.KindChunk, chunk.ID)
			if err != nil {
				return nil, err
			}
			if !held {
				paths = append(paths, f.Path)
				break
			}
		}
	}
	return paths, nil
}
