package web

import (
	"context"
	"net/http"
	"slices"

	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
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

// login has a browser ask for a token, which it would not do where some models are open to all.
func login(w http.ResponseWriter, r *http.Request) {
	grant := tokens.From(r.Context())
	if !grant.HasToken() && !grant.MayAll(tokens.Read) {
		httpd.AskForToken(w, r)
		return
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}
