package web

import (
	"context"
	"slices"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
	"mstore/store"
)

// A resolvedVersion is a version, as a ref found it.
type resolvedVersion struct {
	store.Info
	Model string
}

// pinned returns a ref that no moving tag can change.
func (v resolvedVersion) pinned() string { return v.Model + "@" + v.Root.String() }

// Ref returns the most readable ref that does not use latest.
func (v resolvedVersion) Ref() string { return refTo(v.Model, v.Root, v.Tags) }

func (s *Site) resolve(ctx context.Context, ref string) (resolvedVersion, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return resolvedVersion{}, err
	}
	if err := tokens.From(ctx).Check(tokens.Read, parsed.Name); err != nil {
		return resolvedVersion{}, err
	}
	v, err := s.store.Version(ctx, ref)
	if err != nil {
		return resolvedVersion{}, err
	}
	return resolvedVersion{v.Info, parsed.Name}, nil
}

func modelOf(ref string) string {
	parsed, _ := catalog.ParseRef(ref)
	return parsed.Name
}

// refTo never uses latest, so that a link keeps its meaning.
func refTo(model string, root merkle.ID, tags []string) string {
	return catalog.RefAmong(model, root, tagsWithoutLatest(tags)).String()
}

func tagsWithoutLatest(all []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(tag string) bool { return tag == catalog.Latest })
}
