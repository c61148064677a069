package sync

import "net/http"

func (s *Server) routeHub(*http.ServeMux) {}
