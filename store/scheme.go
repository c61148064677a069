package store

import (
	"context"
	"errors"
	"fmt"

	"mstore/internal/lib/text"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/merkle"
)

// errOlderScheme means that the files must be added again, in scheme 1.
var errOlderScheme = errors.New("the version must have an older scheme")

// newestScheme returns the newest scheme that the version of an add may take.
func (s *Store) newestScheme(ctx context.Context, p *addPlan) int {
	if s.repo().Format() == 1 {
		return merkle.Scheme
	}
	newest := p.expect.newestScheme()
	// A tag that stays put admits only the root that it names, and so only that root's scheme.
	for _, tag := range p.as.Tags {
		root, taken := p.before.Tags[tag]
		if !taken || tag == catalog.Latest || p.as.Force {
			continue
		}
		scheme, err := merkle.SchemeOf(s.repo().View(ctx), root)
		if err == nil {
			newest = min(newest, scheme)
		}
	}
	return newest
}

// checkScheme has the last word on a tree whose files are as expected. The first
// release may have created the store since the add was planned.
func (s *Store) checkScheme(p *addPlan, tree *merkle.Version) error {
	otherRoot := p.expect.root != nil && *p.expect.root != tree.Root
	if tree.Scheme > merkle.Scheme && (otherRoot || s.repo().Format() == 1) {
		return errOlderScheme
	}
	return nil
}

// schemeNotes tells of the tensors that a version holds as plain bytes, because it keeps to scheme 1.
func (s *Store) schemeNotes(l *scan.Listing) []string {
	names, size := l.Unparsed()
	if len(names) == 0 {
		return nil
	}
	what := fmt.Sprintf("the %s of tensors in %s are taken as plain bytes", text.Bytes(size), scan.Some(names))
	if s.repo().Format() == 1 {
		return []string{what + ", because the store has format 1: after `mstore upgrade`, " +
			"they would cost next to nothing where the store has the same tensors, and only their changes where it has a relative"}
	}
	return []string{what + ", to keep the scheme 1 root that the tag names or that was expected"}
}
