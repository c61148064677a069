package web

import (
	"context"
	"net/http"
	"slices"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
)

// models returns those that the request may read.
func (s *Site) models(ctx context.Context) ([]*catalog.Model, error) {
	grant := tokens.From(ctx)
	models, err := s.catalog().Models(ctx)
	return slices.DeleteFunc(models, func(m *catalog.Model) bool { return !grant.May(tokens.Read, m.Name) }), err
}

// taskPrefix starts the key of each task that a request may ask after. A scoped token
// has tasks of its own, since a task's progress tells the size of a root.
func taskPrefix(r *http.Request) string {
	grant := tokens.From(r.Context())
	if grant.MayAll(tokens.Read) {
		return ""
	}
	return grant.Hash.Short() + " "
}
