package upstream_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

func step(n int) files {
	m := base()
	for i := range n {
		m = m.Tune(uint64(2+i), 2e-7)
	}
	return files{weights: m.Safetensors("BF16"), "config.json": fmt.Appendf(nil, `{"step": %d}`, n)}
}

// rack returns an mstore server, and a cache that reaches it over a link which counts bytes.
func rack(t *testing.T, refresh time.Duration) (origin, cache *server, link *conformance.Proxy) {
	origin = serve(t, newStore(t), sync.ServerOptions{})
	link = conformance.NewProxy(t, strings.TrimPrefix(origin.url, "http://"))
	return origin, cacheOf(t, sync.UpstreamOptions{URL: "http://" + link.Addr, Refresh: refresh}), link
}

func TestARackPullsEachStepOnceAsADelta(t *testing.T) {
	t.Parallel()
	origin, cache, link := rack(t, time.Hour)
	for n := range 3 {
		ref, before := fmt.Sprint("team/run:step-", n), link.Bytes()
		added := add(t, origin.store, ref, step(n))
		var nodes gosync.WaitGroup
		for range 8 {
			nodes.Go(func() {
				if got, err := cache.remote("").Pull(t.Context(), newStore(t), ref, sync.Options{}); err != nil || got.Root != added.Root {
					t.Errorf("%s: %+v, %v", ref, got, err)
				}
			})
		}
		nodes.Wait()
		moved := link.Bytes() - before
		t.Logf("%s: %d bytes crossed the link, for %d stored and %d in the files", ref, moved, added.StoredBytes, added.LogicalBytes)
		if moved > added.StoredBytes*5/4+20_000 || n > 0 && moved > added.LogicalBytes/10 {
			t.Error("that is too much")
		}
	}
	cache.wantSound()
}

func TestAServerUpstreamIsFollowedAndOutlived(t *testing.T) {
	t.Parallel()
	origin, cache, link := rack(t, always)
	imported := strings.Repeat("ab", 20)
	old := must(origin.store.Add(t.Context(), "old", "team/run:prod", store.AddOptions{ReadOptions: inMemory(step(0)), Labels: map[string]string{"hf.commit": imported}}))
	newer := add(t, origin.store, "team/run:next", step(1))
	add(t, origin.store, "team/other", noise(1))
	add(t, cache.store, "own", noise(2))
	remote := cache.remote("")
	eventually(t, "ls showed the upstream's models", func() bool { return len(must(remote.Models(t.Context()))) == 3 })
	if versions := must(remote.Versions(t.Context(), "team/run")); len(versions) != 2 || len(cache.models()) != 1 {
		t.Errorf("ls shows %v, and the store has %v", versions, cache.models())
	}
	for _, revision := range []string{imported, "prod", "refs%2Ftags%2Fprod", old.Root.String()[:40]} {
		cache.wantFile("team/run", revision, weights, step(0)[weights])
	}
	eventually(t, "main was the latest", func() bool {
		return cache.get(fileURL("team/run", "main", weights)).header.Get("X-Repo-Commit") == newer.Root.String()[:40]
	})
	cache.wantRefusal(fileURL("team/run", "v9", weights), http.StatusNotFound, "RevisionNotFound")
	cache.wantRefusal(fileURL("team/absent", "main", weights), http.StatusNotFound, "RepoNotFound")
	if _, err := remote.Resolve(t.Context(), "team/absent"); !errors.Is(err, store.ErrNotFound) {
		t.Error(err)
	}
	must(origin.store.Tag(t.Context(), "team/run:next", "team/run:prod", store.TagOptions{Force: true}))
	eventually(t, "the tag moved", func() bool { return must(remote.Resolve(t.Context(), "team/run:prod")).Root == newer.Root })

	link.Refuse()
	origin.stop()
	for range 2 {
		remote := cache.remote("")
		if got := must(remote.Pull(t.Context(), newStore(t), "team/run:prod", sync.Options{})); got.Root != newer.Root {
			t.Errorf("prod is %s", got.Root)
		}
		if len(must(remote.Models(t.Context()))) != 2 || len(must(remote.Versions(t.Context(), "team/run"))) != 2 {
			t.Error("ls does not show what is held")
		}
		cache.wantFile("team/run", "main", weights, step(1)[weights])
		cache = cache.restart()
	}
	cache.wantFile("team/run", imported, weights, step(0)[weights])
	cache.wantRefusal(fileURL("team/other", "main", "data"), http.StatusBadGateway, "")
	if _, err := cache.remote("").Resolve(t.Context(), "team/other"); !errors.Is(err, store.ErrUnreachable) {
		t.Error(err)
	}
}

func TestTheRegistryFetchesToo(t *testing.T) {
	t.Parallel()
	gguf, data := modeltest.Q8(modeltest.New(1, 0, 32))
	fs, digest := files{gguf: data}, fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	origin, ofServer, _ := rack(t, time.Hour)
	hub := newHub(t)
	add(t, origin.store, "org/m", fs)
	add(t, origin.store, "tiny:v1", fs)
	hub.publish("org/m", fs)
	const oras, ollama = "application/vnd.oci.image.manifest.v1+json", "application/vnd.docker.distribution.manifest.v2+json"
	for _, c := range []struct {
		cache             *server
		name, tag, accept string
	}{
		{ofServer, "org/m", "latest", oras},
		{ofServer, "library/tiny", "v1", ollama},
		{cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL}), "org/m", "latest", oras},
	} {
		if got := c.cache.get("/v2/"+c.name+"/manifests/"+c.tag, "Accept", c.accept); !bytes.Contains(got.body, []byte(digest)) {
			t.Errorf("%s: status %d: %s", c.name, got.status, got.body)
		}
		if got := c.cache.get("/v2/" + c.name + "/blobs/" + digest); !bytes.Equal(got.body, data) {
			t.Errorf("%s: the blob has status %d", c.name, got.status)
		}
		c.cache.wantRefusal("/v2/org/absent/manifests/latest", http.StatusNotFound, "")
	}
}

func TestFollowersGetEachStepWithoutWaitingForARefresh(t *testing.T) {
	t.Parallel()
	origin, cache, _ := rack(t, time.Hour)
	ctx, stop := context.WithCancel(t.Context())
	var followers gosync.WaitGroup
	defer followers.Wait()
	defer stop()
	const count = 3
	updates := make(chan sync.Update, 100)
	for range count {
		followers.Go(func() {
			err := cache.remote("").Follow(ctx, "team/run", filepath.Join(t.TempDir(), "live"), sync.FollowOptions{}, func(u sync.Update) error {
				updates <- u
				return nil
			})
			if ctx.Err() == nil {
				t.Error(err)
				stop()
			}
		})
	}
	for _, n := range []int{0, 1, 2, 1} { // the last is a rollback
		added := add(t, origin.store, fmt.Sprint("team/run:step-", n), step(n))
		for range count {
			select {
			case u := <-updates:
				if u.Root != added.Root {
					t.Fatalf("step %d: a follower got %s", n, u.Ref)
				}
			case <-ctx.Done():
				return
			}
		}
		// The look-up of an hour ago must not move the tag back.
		if got := must(cache.remote("").Resolve(t.Context(), "team/run")); got.Root != added.Root {
			t.Fatalf("step %d: latest is %v", n, got.Tags)
		}
	}
}

func TestAServersPrivateModelsNeedTheOperatorsWord(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "tokens.json")
	token := createToken(file, "rack", "*")
	createToken(file, tokens.Anonymous, "open/*")
	origin := serve(t, newStore(t), sync.ServerOptions{TokensFile: file})
	for i, name := range []string{"open/m", "team/m", "secret/m"} {
		add(t, origin.store, name, noise(byte(i)))
	}
	cache := serve(t, newStore(t), sync.ServerOptions{ReadToken: "r3ad", Upstream: &sync.UpstreamOptions{URL: origin.url, Token: token, Private: []string{"team/*"}}})
	eventually(t, "ls showed two models", func() bool { return len(must(cache.remote("r3ad").Models(t.Context()))) >= 2 })
	var listed []string
	for _, m := range must(cache.remote("r3ad").Models(t.Context())) {
		listed = append(listed, m.Name)
		must(cache.remote("r3ad").Pull(t.Context(), newStore(t), m.Name, sync.Options{}))
	}
	if !slices.Equal(listed, []string{"open/m", "team/m"}) {
		t.Errorf("ls shows %v", listed)
	}
	if _, err := cache.remote("r3ad").Resolve(t.Context(), "secret/m"); !errors.Is(err, store.ErrDenied) {
		t.Error(err)
	}
	if got := cache.get(fileURL("secret/m", "main", "data"), bearer("r3ad")...); bytes.Equal(got.body, noise(2)["data"]) {
		t.Error("the Hub API gave it away")
	}
	if strings.Contains(origin.log.String(), "token_problem") {
		t.Error("a client's token went upstream")
	}
}
