package upstream_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/conformance"
	"mstore/store"
	"mstore/sync"
)

func createToken(path, name string, read ...string) (secret string) {
	must(0, tokens.Update(path, func(f *tokens.File) (err error) {
		secret, err = f.Create(tokens.Token{Name: name, Scopes: tokens.Scopes{Read: read}})
		return err
	}))
	return secret
}

func bearer(token string) []string { return []string{"Authorization", "Bearer " + token} }

func TestOnlyAllowedClientsGetGatedAndPrivateModels(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), files{"small.safetensors": []byte("the secret weights")}
	for name, closed := range map[string]string{
		"org/gated": "gated", "org/private": "private", "org/unnamed-gated": "gated", "org/unnamed-private": "private", "org/open-gated": "gated", "org/open": "",
	} {
		hub.publish(name, fs)
		hub.set(func() { hub.closed[name] = closed })
	}
	file := filepath.Join(t.TempDir(), "tokens.json")
	allowed, other := createToken(file, "allowed", "*"), createToken(file, "other", "team/*")
	createToken(file, tokens.Anonymous, "org/open*")
	opts := sync.UpstreamOptions{URL: hub.api.URL, Token: hubToken, Private: []string{"org/gated", "org/private", "org/open-gated"}}
	cache := serve(t, newStore(t), sync.ServerOptions{TokensFile: file, Upstream: &opts})
	url := func(name string) string { return fileURL(name, "main", "small.safetensors") }

	cache.wantRefusal(url("org/gated"), http.StatusUnauthorized, "")
	cache.wantRefusal(url("org/gated"), http.StatusNotFound, "RepoNotFound", bearer(other)...)
	if len(hub.seen("")) > 0 {
		t.Error("a client made the server ask for a model that it may not read")
	}
	cache.wantRefusal(url("org/unnamed-gated"), http.StatusForbidden, "GatedRepo", bearer(allowed)...)
	cache.wantRefusal(url("org/unnamed-private"), http.StatusNotFound, "RepoNotFound", bearer(allowed)...)
	cache.wantRefusal(url("org/open-gated"), http.StatusForbidden, "GatedRepo", bearer(allowed)...)
	cache.wantRefusal(url("org/open-gated"), http.StatusForbidden, "GatedRepo", bearer(hubToken)...) // a client's own token counts for nothing
	for _, name := range []string{"org/gated", "org/private", "org/open"} {
		cache.wantFile(name, "main", "small.safetensors", fs["small.safetensors"], bearer(allowed)...)
	}
	if got := hub.downloads("small.safetensors"); got != 3 {
		t.Errorf("%d downloads: a hash was enough to get another model's file", got)
	}
	for _, r := range hub.seen("") {
		want := ""
		if "http://"+r.Host == hub.api.URL && (strings.Contains(r.URL.Path, "org/gated") || strings.Contains(r.URL.Path, "org/private")) {
			want = "Bearer " + hubToken
		}
		if got := r.Header.Get("Authorization"); got != want {
			t.Errorf("%s%s got the token %q", r.Host, r.URL.Path, got)
		}
	}
	if strings.Contains(cache.log.String(), hubToken) {
		t.Error("the log has the token")
	}

	cache = cache.restart()
	for _, token := range []string{"", other} {
		for _, path := range []string{url("org/gated"), "/api/models/org/gated", "/-/model?name=org/gated", "/v2/org/gated/manifests/latest"} {
			if got := cache.get(path, bearer(token)...); got.status < http.StatusBadRequest {
				t.Errorf("%s: status %d", path, got.status)
			}
		}
		if _, err := cache.remote(token).Resolve(t.Context(), "org/gated"); !errors.Is(err, store.ErrDenied) {
			t.Error(err)
		}
	}
	cache.stop()
	_, err := sync.NewServer(t.Context(), cache.store, conformance.Listen(t), sync.ServerOptions{Upstream: &sync.UpstreamOptions{URL: hub.api.URL}})
	if !errors.Is(err, store.ErrUsage) {
		t.Errorf("an open cache on a store with private models: %v", err)
	}
}

func TestAModelThatClosesIsWithdrawn(t *testing.T) {
	t.Parallel()
	for closed, code := range map[string]string{"gated": "GatedRepo", "private": "RepoNotFound"} {
		hub, fs := newHub(t), files{"config.json": []byte("{}")}
		commit := hub.publish("org/m", fs)
		cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, Refresh: always})
		cache.wantFile("org/m", "main", "config.json", fs["config.json"])
		cache = cache.restart()
		hub.set(func() { hub.closed["org/m"] = closed })
		eventually(t, "it was refused", func() bool {
			return cache.get(fileURL("org/m", "main", "config.json")).header.Get("X-Error-Code") == code
		})
		if got := cache.get(fileURL("org/m", commit, "config.json")); got.status == http.StatusOK || len(cache.models()) > 0 {
			t.Errorf("%s: status %d, and the store has %v", closed, got.status, cache.models())
		}
	}
}

func TestUnsafeOptionsAreRefused(t *testing.T) {
	t.Parallel()
	const url = "http://127.0.0.1:1" // nothing is contacted
	private := &sync.UpstreamOptions{URL: url, Token: "s3cret", Private: []string{"org/*"}}
	for i, opts := range []sync.ServerOptions{
		{Upstream: private},
		{Upstream: private, WriteToken: "w", AllowAnonymous: true},
		{ReadToken: "r", Upstream: &sync.UpstreamOptions{URL: url, Token: "s3cret"}},
		{ReadToken: "r", Upstream: &sync.UpstreamOptions{URL: url, Private: []string{"*"}}},
		{ReadToken: "r", Upstream: &sync.UpstreamOptions{URL: url, Token: "s3cret", Private: []string{"org/[a"}}},
		{Upstream: &sync.UpstreamOptions{URL: "http://user:s3cret@127.0.0.1:1"}},
		{Upstream: &sync.UpstreamOptions{URL: "./store"}},
		{Upstream: &sync.UpstreamOptions{URL: url, MaxBytes: -1}},
	} {
		if _, err := sync.NewServer(t.Context(), newStore(t), conformance.Listen(t), opts); !errors.Is(err, store.ErrUsage) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("case %d: %v", i, err)
		}
	}
}
