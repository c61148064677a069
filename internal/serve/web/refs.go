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

func (v resolvedVersion) crumbs() []anchor {
	return []anchor{{v.Model, link("model", "name", v.Model)}, {v.Ref()[len(v.Model)+1:], link("version", "ref", v.Ref())}}
}

// pageOf returns the address of a version's page, or for a bare name that of the model's.
func pageOf(ref catalog.Ref) string {
	if ref.Tag == "" && ref.Root == "" {
		return link("model", "name", ref.Name)
	}
	return link("version", "ref", ref.String())
}

func (s *Site) resolve(ctx context.Context, ref string) (resolvedVersion, error) {
	parsed, err := catalog.ParseRef(ref)
	if err != nil {
		return resolvedVersion{}, badRef{err, ref}
	}
	if err := tokens.From(ctx).Check(tokens.Read, parsed.Name); err != nil {
		return resolvedVersion{}, badRef{err, ref}
	}
	v, err := s.store.Version(ctx, ref)
	if err != nil {
		return resolvedVersion{}, badRef{err, ref}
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
