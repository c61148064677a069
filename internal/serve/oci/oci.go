// Package oci answers the pull side of the OCI distribution API from a store.
//
// A model is a repository, and each file is a blob under its SHA-256. A version has a ModelPack
// manifest, and one for ollama for each of its GGUF files. Manifests follow from a version's root
// alone, so nothing is stored for them, and every server gives the same digests.
package oci

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/serve/tokens"
	"mstore/internal/serve/upstream"
)

// Route is the start of every path.
const Route = "/v2/"

// Memory is what a [Handler] keeps beside its Sender's buffers.
const Memory = 16 << 20

type server struct {
	repo     *repo.Repo
	sender   *download.Sender
	hub      http.Handler
	known    *cache.Cache[digestKey, content]
	searches budget.Turns
}

// Handler keeps to the models that a request's grant may read, and asks for a token itself.
// It passes to hub the paths that are not OCI's, such as those of models called v2 and v2/NAME.
func Handler(r *repo.Repo, sender *download.Sender, hub http.Handler) http.Handler {
	const searchesAtOnce = 4
	return &server{r, sender, hub, cache.New[digestKey, content](Memory), budget.NewTurns(searchesAtOnce)}
}

// A request is an HTTP request with the model that its URL names, if any.
type request struct {
	*server
	w     http.ResponseWriter
	r     *http.Request
	grant *tokens.Grant
	model *catalog.Model
}

// A route is the reading of a URL's path.
type route struct {
	pattern         string // for metrics
	answer          func(c *request, reference string) error
	name, reference string
}

// routeOf reads the parts of a path after [Route].
func routeOf(parts []string) (_ route, ok bool) {
	n, last := len(parts), parts[len(parts)-1]
	switch {
	case n == 1 && last == "":
		return route{pattern: "GET /v2/", answer: (*request).ping}, true
	case n == 1 && last == "_catalog", n >= 3 && parts[n-2] == "referrers", n >= 4 && parts[n-3] == "blobs" && parts[n-2] == "uploads":
		return route{pattern: Route, answer: (*request).unsupported}, true
	case n < 3 || parts[0] == "":
		return route{}, false
	}
	name := strings.Join(parts[:n-2], "/")
	switch kind := parts[n-2]; {
	case kind == "manifests":
		return route{manifestPattern, (*request).manifest, name, last}, true
	case kind == "blobs":
		return route{"GET /v2/{name}/blobs/{digest}", (*request).blob, name, last}, true
	case kind == "tags" && last == "list":
		return route{"GET /v2/{name}/tags/list", (*request).tags, name, ""}, true
	}
	return route{}, false
}

// hubModels returns the models whose files the same parts would be on the Hub's route /NAME/resolve/REV/PATH.
func hubModels(parts []string) (names []string) {
	if len(parts) >= 3 && parts[0] == "resolve" {
		names = append(names, "v2")
	}
	if len(parts) >= 4 && parts[1] == "resolve" {
		names = append(names, "v2/"+parts[0])
	}
	return names
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	parts := strings.Split(strings.TrimPrefix(r.URL.EscapedPath(), Route), "/")
	for i := range parts {
		parts[i], _ = url.PathUnescape(parts[i]) // net/http has refused bad escapes
	}
	c := &request{server: s, w: w, r: r, grant: tokens.From(r.Context())}
	ro, ok := routeOf(parts)
	if !ok || c.mayBeOnHub(hubModels(parts)) {
		s.hub.ServeHTTP(w, r)
		return
	}
	// A stored page must not run with the rights of the server's own.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	w.Header().Set("Cache-Control", "private, no-cache")
	w.Header().Set("Docker-Distribution-API-Version", "registry/2.0")
	r.Pattern = ro.pattern
	if err := c.follow(ro); err != nil {
		fail(w, r, err)
	}
}

// mayBeOnHub settles a path that has both readings: the Hub's holds if the request can see such a model.
func (c *request) mayBeOnHub(names []string) bool {
	for _, name := range names {
		if catalog.CheckName(name) == nil && c.grant.May(tokens.Read, name) {
			if _, err := c.repo.Model(c.r.Context(), name); !errors.Is(err, fault.ErrNotFound) {
				return true
			}
		}
	}
	return false
}

func (c *request) follow(ro route) (err error) {
	if c.r.Method != http.MethodGet && c.r.Method != http.MethodHead {
		c.w.Header().Set("Allow", "GET, HEAD")
		return refusal(http.StatusMethodNotAllowed, codeUnsupported, "mstore answers only pulls; upload with `mstore push`")
	}
	if ro.pattern == manifestPattern {
		if err := c.fetch(ro.name, ro.reference); err != nil {
			return err
		}
	}
	if ro.name != "" {
		if c.model, err = c.findModel(ro.name); err != nil {
			return err
		}
	}
	return ro.answer(c, ro.reference)
}

func (c *request) unsupported(string) error {
	return refusal(http.StatusNotFound, codeUnsupported, "mstore has only manifests, blobs and lists of tags")
}

// ping is where clients learn whether to send a token, and where they try one out.
func (c *request) ping(string) error {
	if !c.grant.HasToken() && !c.grant.MayAll(tokens.Read) {
		return c.denied("this registry")
	}
	c.w.Header().Set("Content-Type", "application/json")
	_, _ = c.w.Write([]byte("{}")) // the client has gone
	return nil
}

const manifestPattern = "GET /v2/{name}/manifests/{reference}"

// fetch brings the version that a manifest's reference names from the server's upstream, if it has one.
func (c *request) fetch(name, reference string) error {
	ctx, cache := c.r.Context(), upstream.From(c.r.Context())
	if cache == nil {
		return nil
	}
	if m, err := c.findModel(name); err == nil {
		name = m.Name
	} else if wantsOllama(c.r) {
		name = strings.TrimPrefix(name, library)
	}
	ref, err := catalog.ParseRef(name + ":" + reference)
	if err != nil || ref.Name != name || !c.grant.May(tokens.Read, name) {
		return nil // the route says why
	}
	if wantsOllama(c.r) { // it wants one file, and a hub's repository may have dozens
		refs := []catalog.Ref{ref}
		for end := strings.LastIndex(reference, "-"); end > 0; end = strings.LastIndex(reference[:end], "-") {
			refs = append(refs, catalog.Ref{Name: name, Tag: reference[:end]})
		}
		err = cache.Pull(ctx, append(refs, catalog.Ref{Name: name})...)
	} else {
		err = cache.Fetch(ctx, ref)
	}
	switch {
	case errors.Is(err, fault.ErrNotFound):
		return nil // the reference may be the start of a root
	case !errors.As(err, new(*upstream.Error)):
		return err
	case errors.Is(err, fault.ErrDenied):
		return refusal(http.StatusForbidden, codeDenied, "%s", err)
	}
	return refusal(http.StatusBadGateway, codeUnknown, "%s", err)
}
