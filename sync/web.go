package sync

import (
	"net/http"
	gosync "sync"

	"mstore/internal/web"
)

// routeWeb offers the web page to whoever may read.
func (s *Server) routeWeb(mux *http.ServeMux) {
	site := web.New(s.store)
	var first gosync.Once
	for pattern, page := range site.Routes() {
		mux.Handle(pattern, s.guard.Read(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The work that a page starts outlives its request, and must not outlive the server.
			first.Do(func() { r.Context().Value(http.ServerContextKey).(*http.Server).RegisterOnShutdown(site.Close) })
			page.ServeHTTP(w, r)
		})))
	}
}
