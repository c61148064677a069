package serve

import (
	"net/http"

	"mstore/internal/serve/tokens"
	"mstore/internal/serve/web"
)

// keepsToScope says of each route, apart from the sync protocol's and /healthz, whether its handler
// shows only the models that a request may read. Any other route needs the right to read them all.
var keepsToScope = map[string]bool{
	"GET /metrics":    false, // they count the requests and bytes of every token
	"GET /{$}":        true,
	"GET /login":      true,
	"GET /-/model":    true,
	"GET /-/version":  true,
	"GET /-/diff":     true,
	"GET /-/progress": true,
	"/":               true,
}

func needOf(pattern string) tokens.Need {
	return tokens.Need{Right: tokens.Read, OnSome: keepsToScope[pattern]}
}

// guardedRoutes returns those routes' handlers, by their patterns.
func guardedRoutes(site *web.Site, hub, metrics http.Handler) map[string]http.Handler {
	routes := site.Routes()
	routes["GET /metrics"] = metrics
	routes["/"] = hub // its paths begin with a model's name, so it takes all that no other route does
	return routes
}
