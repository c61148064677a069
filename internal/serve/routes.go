package serve

import (
	"net/http"
	"slices"

	"mstore/internal/serve/tokens"
	"mstore/internal/serve/web"
)

// keepsToScope says of each route, apart from the sync protocol's, /healthz and signInRoutes, whether its handler
// shows only the models that a request may read. Any other route needs the right to read them all.
var keepsToScope = map[string]bool{
	"GET /metrics":    false, // they count the requests and bytes of every token
	"GET /{$}":        true,
	"GET /-/model":    true,
	"GET /-/version":  true,
	"GET /-/file":     true,
	"GET /-/diff":     true,
	"GET /-/progress": true,
	"/":               true,
}

// signInRoutes need no right, and show nothing of the store.
var signInRoutes = []string{"GET /login", "POST /login", "POST /logout"}

func needOf(pattern string) tokens.Need {
	return tokens.Need{Right: tokens.Read, OnSome: keepsToScope[pattern], Nothing: slices.Contains(signInRoutes, pattern)}
}

// guardedRoutes returns those routes' handlers, by their patterns.
func guardedRoutes(site *web.Site, hub, metrics http.Handler) map[string]http.Handler {
	routes := site.Routes()
	routes["GET /metrics"] = metrics
	routes["/"] = web.OpenModels(hub) // its paths begin with a model's name, so it takes all that no other route does
	return routes
}
