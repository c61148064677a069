package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// A versionLister is the method Versions of a store or a remote.
type versionLister func(ctx context.Context, name string) ([]store.Info, error)

// leftOutNotes tells, for each bare NAME among refs, of the sender's other versions. Whoever
// makes a backup with a bare NAME may take it for the whole model. Versions that are among
// sent, or that the receiver has, are not told of. A list that cannot be had gives no note.
func leftOutNotes(ctx context.Context, refs []string, sent []merkle.ID, sender, receiver versionLister) (notes []string) {
	for _, name := range refs {
		if catalog.CheckName(name) != nil {
			continue
		}
		others, _ := sender(ctx, name)
		others = withoutRoots(others, sent)
		if len(others) > 0 && receiver != nil {
			held, _ := receiver(ctx, name)
			others = withoutRoots(others, rootsOf(held))
		}
		if len(others) > 0 {
			notes = append(notes, leftOutNote(name, others))
		}
	}
	return notes
}

func rootsOf(versions []store.Info) (roots []merkle.ID) {
	for _, v := range versions {
		roots = append(roots, v.Root)
	}
	return roots
}

func withoutRoots(versions []store.Info, roots []merkle.ID) []store.Info {
	drop := map[merkle.ID]bool{}
	for _, root := range roots {
		drop[root] = true
	}
	return slices.DeleteFunc(versions, func(v store.Info) bool { return drop[v.Root] })
}

// leftOutNote takes the versions with the newest first, and names the oldest first.
func leftOutNote(name string, versions []store.Info) string {
	const maxNamed = 5
	var refs []string
	for _, v := range slices.Backward(versions) {
		if len(refs) == maxNamed {
			refs = append(refs, "and the rest that `mstore ls "+name+"` lists at the sender")
			break
		}
		refs = append(refs, catalog.RefAmong(name, v.Root, v.Tags).String())
	}
	return fmt.Sprintf("%s means only %s:latest, which left out %s; for a full copy, also name %s",
		name, name, text.Count(len(versions), "other version"), strings.Join(refs, " "))
}
