package sync

import "net/http"

func (s *Server) routeWeb(*http.ServeMux) {}
