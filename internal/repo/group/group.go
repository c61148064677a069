// Package group has the files by which several writers make one version, with no coordinator.
//
// A writer claims the packs that its files need, publishes a part that names their tree, and
// then lists the parts. So the last writer sees them all, and commits the version. That commit
// checks every chunk itself: these files decide what a version is made of, never what is safe.
package group

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// The backend folders of definitions and outcomes, and of parts. They are apart
// because every writer lists the second, which is empty unless a group is unfinished.
const (
	Dir     = "groups"
	PartDir = "parts"
)

const (
	maxParts      = 1 << 16
	maxID         = 256
	outcomeSuffix = ".outcome"
	hintNewID     = "give each attempt at each version a group ID of its own"
)

// A Definition is what all parts of a group must agree on. The first to arrive sets it.
type Definition struct {
	ID    string `json:"id"`
	Ref   string `json:"ref"` // NAME or NAME:TAG
	Count int    `json:"count"`
}

// Define checks what the writer of part index says of its group.
func Define(id, ref string, index, count int) (Definition, error) {
	target, err := catalog.ParseTarget(ref)
	switch {
	case err != nil:
		return Definition{}, err
	case id == "" || len(id) > maxID || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl):
		return Definition{}, fault.Errorf(fault.ErrUsage, "a part needs a group ID of 1 to %d bytes of text", maxID)
	case count < 1 || count > maxParts:
		return Definition{}, fault.Errorf(fault.ErrUsage, "a group has 1 to %d parts, not %d", maxParts, count)
	case index < 0 || index >= count:
		return Definition{}, fault.Errorf(fault.ErrUsage, "there is no part %d/%d: the parts are numbered from 0 to %d", index, count, count-1)
	}
	if target.Tag == catalog.Latest {
		target.Tag = ""
	}
	return Definition{id, target.String(), count}, nil
}

// keyOf returns what the names of a group's files and claims have in place of its ID.
func keyOf(id string) string { return merkle.Sum([]byte("mstore group\n" + id)).String() }

func definitionPath(key string) string { return Dir + "/" + key }

func outcomePath(key string) string { return Dir + "/" + key + outcomeSuffix }

type definitionFile struct {
	Definition
	Time time.Time `json:"time"`
}

// Join starts the group if need be, and refuses a writer that disagrees with it.
func (d Definition) Join(ctx context.Context, b backend.Backend) error {
	set, err := putFirst(ctx, b, definitionPath(keyOf(d.ID)), definitionFile{d, time.Now().UTC()})
	if err != nil || set.Definition == d {
		return err
	}
	err = fault.Errorf(fault.ErrConflict, "group %q is for %s with a part count of %d, and this part is for %s with a count of %d", d.ID, set.Ref, set.Count, d.Ref, d.Count)
	return fault.WithHint(err, "give every part the same ref and count; "+hintNewID)
}

// putFirst publishes v unless the file exists, and returns what the file says. Either way it is durable.
func putFirst[T any](ctx context.Context, b backend.Backend, name string, v T) (T, error) {
	for {
		first, err := read[T](ctx, b, name)
		if err != nil {
			return v, err
		} else if first != nil {
			return *first, b.Settle(Dir)
		}
		if err := backend.PutSealed(ctx, b, name, v); !errors.Is(err, fs.ErrExist) {
			return v, err
		}
	}
}

// read returns nil for a file that does not exist.
func read[T any](ctx context.Context, b backend.Backend, name string) (*T, error) {
	v, err := backend.ReadSealed[T](ctx, b, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fault.ErrCorrupt):
		return nil, fault.WithHint(fault.Errorf(fault.ErrCorrupt, "the store's file %s is damaged", name), "store the parts again under a new group ID")
	case err != nil:
		return nil, err
	}
	return &v, nil
}

// An Outcome is the one version that a group may make. It is written before that
// version is committed, and outlasts the parts, so that a late or repeated part gets an answer.
type Outcome struct {
	Root  merkle.ID   `json:"root"`
	Parts []merkle.ID `json:"parts"` // the root of each part's own tree
	Time  time.Time   `json:"time"`
}

// Decide binds the group to the version that parts make, unless it is bound to another.
func (d Definition) Decide(ctx context.Context, b backend.Backend, root merkle.ID, parts []*Part) error {
	outcome := Outcome{Root: root, Time: time.Now().UTC()}
	for _, p := range parts {
		outcome.Parts = append(outcome.Parts, p.Root)
	}
	first, err := putFirst(ctx, b, outcomePath(keyOf(d.ID)), outcome)
	if err != nil || first.Root == root {
		return err
	}
	return fault.WithHint(fault.Errorf(fault.ErrConflict, "group %q has already made another version, %s", d.ID, first.Root.Short()), hintNewID)
}

// has reports whether the version is made of this part.
func (o *Outcome) has(p *Part) bool { return p.Index < len(o.Parts) && o.Parts[p.Index] == p.Root }

// CheckOutcome refuses a part whose group has been completed with other files in its place.
func (p *Part) CheckOutcome(ctx context.Context, b backend.Backend) error {
	outcome, err := read[Outcome](ctx, b, outcomePath(keyOf(p.ID)))
	if outcome == nil || outcome.has(p) {
		return err
	}
	err = fault.Errorf(fault.ErrConflict, "group %q was completed as %s with other files for part %d; if all parts were being run again, that version may mix two attempts",
		p.ID, outcome.Root.Short(), p.Index)
	return fault.WithHint(err, fmt.Sprintf("store all parts under a new group ID, with --force to replace %s", p.Ref))
}
