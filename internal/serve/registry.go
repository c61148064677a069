package serve

import (
	"net/http"
	"strings"

	"mstore/internal/repo"
	"mstore/internal/serve/download"
	"mstore/internal/serve/oci"
	"mstore/internal/serve/tokens"
)

// addRegistry adds the OCI endpoint. It takes its paths from rest, the handler of "/", and gives back those that are not its own.
func (s *Server) addRegistry(mux *http.ServeMux, r *repo.Repo, sender *download.Sender, rest http.Handler) {
	rest = s.guard.Require(needOf("/"), rest)
	registry := sender.FurtherRanges(oci.Handler(r, sender, rest))
	// It checks tokens itself, since its clients need refusals in their own form.
	mux.Handle(oci.Route, s.guard.Require(tokens.Need{Right: tokens.Read, Nothing: true}, registry))
	mux.Handle(strings.TrimSuffix(oci.Route, "/"), rest) // a model's name, which the mux would redirect
}
