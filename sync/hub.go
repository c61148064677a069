package sync

import (
	"net/http"

	"mstore/internal/hubd"
	"mstore/internal/repo"
)

// routeHub takes every path that no other route does: the Hub's own begin with a model's name.
func (s *Server) routeHub(mux *http.ServeMux) {
	mux.Handle("/", s.guard.Read(hubd.Handler((*repo.Repo)(s.store))))
}
