package sync

import (
	"net/http"

	"mstore/internal/web"
)

// routeWeb offers the web page to whoever may read. stop ends the work that pages have started.
func (s *Server) routeWeb(mux *http.ServeMux) (stop func()) {
	site := web.New(s.store)
	for pattern, page := range site.Routes() {
		mux.Handle(pattern, s.guard.Read(page))
	}
	return site.Close
}
