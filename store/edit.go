package store

import (
	"context"
	"slices"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// This file has what the commands share that append an edit to a log.

// checkEdits refuses a store whose format has no edits.
func (s *Store) checkEdits(ctx context.Context, command string) error {
	if err := s.CheckExists(ctx); err != nil {
		return err
	}
	if err := s.repo().CheckFormat(ctx); err != nil {
		return err
	}
	return s.repo().Catalog().CheckEdits(command)
}

// editVersion appends the entry that decide makes for the version that ref names, unless that is nil.
func (s *Store) editVersion(ctx context.Context, command string, ref catalog.Ref, decide func(*catalog.Model, catalog.Version) (*catalog.Entry, error)) error {
	if err := s.checkEdits(ctx, command); err != nil {
		return err
	}
	s.repo().CheckConditions(ctx)
	return s.repo().Append(ctx, ref.Name, func(m *catalog.Model) (*catalog.Entry, error) {
		v, err := m.Resolve(ref)
		if err != nil {
			return nil, err
		}
		return decide(m, *v)
	})
}

// secureAgain readies a version that some model has, or had, to be listed by an edit. It reads its record and its tree.
func (s *Store) secureAgain(ctx context.Context, edit *repo.Edit, v catalog.Version) error {
	if edit.Secured(v.Root) {
		return nil
	}
	record, err := s.repo().Catalog().Record(ctx, &v)
	if err != nil {
		return err
	}
	tree, nodes, err := merkle.Check(s.repo().View(ctx), v.Root)
	if err != nil {
		return err
	}
	return edit.Secure(tree, nodes, record)
}

// lastingRef returns a ref to a version that does not rest on latest.
func lastingRef(name string, root merkle.ID, tags []string) string {
	return catalog.RefAmong(name, root, lastingTags(tags)).String()
}

func lastingTags(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return tag == catalog.Latest })
}
