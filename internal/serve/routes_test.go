package serve

import (
	"maps"
	"slices"
	"testing"

	"mstore/internal/serve/tokens"
	"mstore/internal/serve/web"
)

func TestEveryRouteIsClassified(t *testing.T) {
	site := web.New(nil, nil)
	defer site.Close()
	routes := slices.Sorted(maps.Keys(guardedRoutes(site, nil, nil)))
	if classified := slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(signInRoutes), maps.Keys(keepsToScope)))); !slices.Equal(routes, classified) {
		t.Errorf("the routes are %q, and keepsToScope has %q", routes, classified)
	}
	if needOf("GET /-/new").MetBy(&tokens.Grant{Scopes: tokens.Scopes{Read: []string{"a/*"}}}) {
		t.Error("a scoped token may use a route that is not classified")
	}
}
