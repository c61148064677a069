package upstream_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

func TestColdWarmAndWithTheHubDown(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), repository(base())
	commit := hub.publish("org/m", fs)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, Refresh: always})
	asked := []string{"config.json", weights, "empty", "docs/100% é #1?.md"}
	check := func() {
		t.Helper()
		for _, path := range asked {
			for _, revision := range []string{"main", commit} {
				got := cache.wantFile("org/m", revision, path, fs[path])
				if got.header.Get("ETag") != etagOf(path, fs[path]) || got.header.Get("X-Repo-Commit") != commit {
					t.Errorf("%s has the headers %v", path, got.header)
				}
			}
		}
		if got := finish(cache.open(http.MethodHead, fileURL("org/m", commit, "other.bin"))); got.header.Get("Content-Length") != "16000" {
			t.Errorf("a file that is not held: %+v", got)
		}
		var info struct {
			SHA      string
			Task     string `json:"pipeline_tag"`
			Siblings []struct{ RFilename string }
		}
		must(0, json.Unmarshal(cache.get("/api/models/org/m/revision/"+commit).body, &info))
		if info.SHA != commit || info.Task != "fill-mask" || len(info.Siblings) != len(fs) {
			t.Errorf("the description is %+v", info)
		}
		for query, want := range map[string]int{"": 5, "?recursive=true": 6, "/docs": 1} {
			var entries []struct{ Path string }
			must(0, json.Unmarshal(cache.get("/api/models/org/m/tree/"+commit+query).body, &entries))
			if len(entries) != want {
				t.Errorf("tree%s lists %v", query, entries)
			}
		}
		cache.wantRefusal(fileURL("org/m", commit, "absent"), http.StatusNotFound, "EntryNotFound")
		cache.wantRefusal(fileURL("org/m", commit, "docs"), http.StatusNotFound, "EntryNotFound")
	}
	check()
	cache.wantRefusal("/api/models/org/absent", http.StatusNotFound, "RepoNotFound")
	cache.wantRefusal(fileURL("org/m", "v9", weights), http.StatusNotFound, "RevisionNotFound")
	cache.wantRefusal(fileURL("org/m", "%2E%2E", weights), http.StatusNotFound, "RevisionNotFound")
	eventually(t, "the hub's refs came", func() bool { return bytes.Contains(cache.get("/api/models/org/m/refs").body, []byte("v1")) })
	cache = cache.restart()
	check()
	hub.set(func() { hub.down = true })
	cache = cache.restart()
	check()
	cache.wantRefusal("/api/models/org/unknown", http.StatusBadGateway, "")
	cache.wantRefusal(fileURL("org/m", commit, "other.bin"), http.StatusBadGateway, "")
	if got := cache.get("/api/models/org/m/refs"); !json.Valid(got.body) || !bytes.Contains(got.body, []byte(commit)) {
		t.Errorf("the refs are %s", got.body)
	}

	if hub.downloads(weights) != 1 || hub.downloads("config.json") != 1 {
		t.Errorf("%d and %d downloads", hub.downloads(weights), hub.downloads("config.json"))
	}
	maps.DeleteFunc(fs, func(path string, _ []byte) bool { return !slices.Contains(asked, path) })
	versions := must(cache.store.Versions(t.Context(), "org/m"))
	if len(versions) != 1 || versions[0].Root != add(t, newStore(t), "m", fs).Root {
		t.Errorf("the store lists %+v, and not one version of the files that were asked for", versions)
	}
	cache.wantSound()
}

func TestABranchIsLookedUpAgainOnlyWhenDue(t *testing.T) {
	t.Parallel()
	hub, old := newHub(t), repository(base())
	first := hub.publish("org/m", old)
	slow := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, Refresh: time.Hour})
	slow.wantFile("org/m", "main", weights, old[weights])
	slow = slow.restart()
	slow.wantFile("org/m", "main", weights, old[weights])
	moved := maps.Clone(old)
	moved["config.json"] = []byte(`{"layers": 2}`) // of the same size
	hub.publish("org/m", moved)
	slow.wantFile("org/m", "main", "config.json", old["config.json"])
	slow.stop()

	quick := serve(t, slow.store, sync.ServerOptions{Upstream: &sync.UpstreamOptions{URL: hub.api.URL, Refresh: always}})
	eventually(t, "the branch moved", func() bool {
		return bytes.Equal(quick.get(fileURL("org/m", "main", "config.json")).body, moved["config.json"])
	})
	quick.wantFile("org/m", "main", weights, old[weights])
	quick.wantFile("org/m", first, "config.json", old["config.json"])
	if got := hub.downloads(weights); got != 1 {
		t.Errorf("weights that have not changed were downloaded %d times", got)
	}
}

func TestAHubThatDoesNotAnswerHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), repository(base())
	hub.publish("org/m", fs)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, Refresh: always})
	cache.wantFile("org/m", "main", "config.json", fs["config.json"])
	hub.mu.Lock() // every request now hangs
	defer hub.mu.Unlock()
	cache.wantFile("org/m", "main", "config.json", fs["config.json"])
}

func TestEightColdClientsShareOneDownloadAsItArrives(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), repository(base())
	hub.publish("org/m", fs)
	release, data, url := hub.holdBack(t, false), fs[weights], fileURL("org/m", "main", weights)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL})

	first := cache.open(http.MethodGet, url) // it starts the download, and leaves
	must(io.ReadFull(first.Body, make([]byte, 1000)))
	_ = first.Body.Close()
	var started, done gosync.WaitGroup
	for range 8 {
		started.Add(1)
		done.Go(func() {
			r := cache.open(http.MethodGet, url)
			start := make([]byte, len(data)/2)
			_, _ = io.ReadFull(r.Body, start)
			started.Done()
			if rest := finish(r); rest.err != nil || !bytes.Equal(append(start, rest.body...), data) {
				t.Errorf("status %d, %v", rest.status, rest.err)
			}
		})
	}
	for _, span := range [][2]int{{0, 0}, {100, 99_999}, {len(data) / 4, len(data) - 1}, {len(data) - 10, len(data) - 1}} {
		done.Go(func() {
			got := cache.get(url, "Range", fmt.Sprintf("bytes=%d-%d", span[0], span[1]))
			if got.status != http.StatusPartialContent || got.err != nil || !bytes.Equal(got.body, data[span[0]:span[1]+1]) {
				t.Errorf("range %v: status %d, %v", span, got.status, got.err)
			}
		})
	}
	started.Wait() // all have half, while the hub has sent no more
	release()
	done.Wait()
	if hub.downloads(weights) != 1 || len(hub.seen("/revision/")) != 1 {
		t.Errorf("%d downloads and %d look-ups", hub.downloads(weights), len(hub.seen("/revision/")))
	}
}

func TestWrongBytesNeverMakeAWholeReply(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), repository(base())
	fs["small.safetensors"] = modeltest.New(1, 0, 2).Safetensors("BF16")
	hub.publish("org/m", fs)
	release, data, url := hub.holdBack(t, true), fs[weights], fileURL("org/m", "main", weights)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL})
	whole := cache.open(http.MethodGet, url)
	part := cache.open(http.MethodGet, url, "Range", fmt.Sprintf("bytes=0-%d", len(data)/3)) // all of it has arrived
	tiny := cache.open(http.MethodGet, url, "Range", "bytes=0-999")                          // this gets a sign of life
	release()
	for _, r := range []*http.Response{whole, part, tiny} {
		if got := finish(r); !errors.Is(got.err, io.ErrUnexpectedEOF) {
			t.Errorf("status %d with %d bytes ended in %v", got.status, len(got.body), got.err)
		}
	}
	cache.wantRefusal(fileURL("org/m", "main", "small.safetensors"), http.StatusBadGateway, "")
	if len(cache.models()) > 0 {
		t.Error("wrong bytes were stored")
	}
	hub.set(func() { hub.send = nil })
	// A client that resumed would add a sound end to its wrong start.
	cache.wantFile("org/m", "main", weights, data, "Range", fmt.Sprintf("bytes=%d-", len(data)-5000))
}

func TestABrokenDownloadGoesOn(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), repository(base())
	hub.publish("org/m", fs)
	hub.set(func() {
		hub.send = func(w http.ResponseWriter, r *http.Request, data []byte) {
			if !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
				sendBytes(w, r, data)
				return
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(data)))
			_, _ = w.Write(data[:len(data)/2])
		}
	})
	cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL}).wantFile("org/m", "main", weights, fs[weights])
}

func TestFetchedFilesGetDeltasAndRecipes(t *testing.T) {
	t.Parallel()
	hub := newHub(t)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL})
	source := base().Rounded()
	gguf, quantised := modeltest.Q8(source)
	var before int64
	for _, c := range []struct {
		name, path string
		data       []byte
		share      float64 // of its size that it may take
	}{
		{"org/base", weights, source.Safetensors("BF16"), 1},
		{"org/tuned", weights, source.Tune(2, 2e-5).Safetensors("BF16"), 0.25},
		{"org/q8", gguf, quantised, 0.1},
	} {
		hub.publish(c.name, files{c.path: c.data, "config.json": []byte("{}")})
		cache.wantFile(c.name, "main", "config.json", []byte("{}"))
		cache = cache.restart() // so that the weights join a version that exists
		cache.wantFile(c.name, "main", c.path, c.data)
		cache = cache.restart()
		cache.wantFile(c.name, "main", c.path, c.data)
		now := must(cache.store.GC(t.Context(), store.GCOptions{})).StoredBytes
		if float64(now-before) > c.share*float64(len(c.data)) {
			t.Errorf("%s takes %d bytes for %d", c.name, now-before, len(c.data))
		}
		before = now
	}
	cache.wantSound()
}

func TestAPullThroughAHubGetsEveryFile(t *testing.T) {
	t.Parallel()
	hub := newHub(t)
	fs := files{
		"model-00001-of-00002.safetensors": modeltest.New(1, 0, 8).Renamed("a.").Safetensors("BF16"),
		"model-00002-of-00002.safetensors": modeltest.New(2, 0, 8).Renamed("b.").Safetensors("BF16"),
		"config.json":                      []byte("{}"),
	}
	hub.publish("org/m", fs)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL})
	cache.wantFile("org/m", "main", "model-00002-of-00002.safetensors", fs["model-00002-of-00002.safetensors"])
	cache = cache.restart()
	hub.set(func() { hub.down = true })
	if _, err := cache.remote("").Pull(t.Context(), newStore(t), "org/m", sync.Options{}); !errors.Is(err, store.ErrUnreachable) {
		t.Errorf("a pull of a model that lacks files: %v", err)
	}
	hub.set(func() { hub.down = false })
	cache = cache.restart()
	if got := must(cache.remote("").Pull(t.Context(), newStore(t), "org/m", sync.Options{})); got.Root != add(t, newStore(t), "m", fs).Root {
		t.Errorf("the root is %s, and not that of an add", got.Root)
	}
	if _, err := cache.remote("").Resolve(t.Context(), "org/m:v9"); !errors.Is(err, store.ErrNotFound) {
		t.Error(err)
	}
}

func TestAPushedModelWins(t *testing.T) {
	t.Parallel()
	hub, theirs, ours := newHub(t), files{"config.json": []byte("theirs")}, files{"config.json": []byte("ours")}
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, Refresh: always})
	hub.publish("org/early", theirs)
	add(t, cache.store, "org/early", ours)
	cache.wantFile("org/early", "main", "config.json", ours["config.json"])
	hub.publish("org/twin", theirs) // a push asks about the name when the receiver has the root
	add(t, cache.store, "org/newer", noise(1))
	must(cache.remote("").Push(t.Context(), must(store.Hash(t.Context(), "ours", inMemory(ours))), sync.PushOptions{As: "org/twin"}))
	if len(hub.seen("")) > 0 {
		t.Error("the hub was asked")
	}

	hub.publish("org/late", repository(base()))
	release := hub.holdBack(t, false)
	underWay := cache.open(http.MethodGet, fileURL("org/late", "main", weights))
	add(t, cache.store, "org/late", ours)
	release()
	finish(underWay)
	cache = cache.restart()
	cache.wantFile("org/late", "main", "config.json", ours["config.json"])
	cache.wantRefusal(fileURL("org/late", "main", weights), http.StatusNotFound, "EntryNotFound")
}

func TestADamagedFileIsFetchedAgain(t *testing.T) {
	t.Parallel()
	hub, fs, dir := newHub(t), noise(1), t.TempDir()
	hub.publish("org/m", fs)
	s := must(store.Open(t.Context(), dir))
	t.Cleanup(func() { _ = s.Close() })
	cache := serve(t, s, sync.ServerOptions{Upstream: &sync.UpstreamOptions{URL: hub.api.URL}})
	cache.wantFile("org/m", "main", "data", fs["data"])
	cache = cache.restart()
	for _, pack := range must(filepath.Glob(filepath.Join(dir, "packs", "*"))) {
		data := must(os.ReadFile(pack))
		if at := bytes.Index(data, fs["data"][:64]); at >= 0 {
			data[at] ^= 1
			must(0, errors.Join(os.Remove(pack), os.WriteFile(pack, data, 0o600)))
		}
	}
	for range 2 {
		cache.wantFile("org/m", "main", "data", fs["data"])
		cache = cache.restart()
	}
	if got := hub.downloads("data"); got != 2 {
		t.Errorf("%d downloads", got)
	}
}

func TestServersShareAStore(t *testing.T) {
	t.Parallel()
	hub, fs := newHub(t), files{}
	for i := range 12 {
		fs[fmt.Sprint("file", i)] = fmt.Append(nil, "content ", i)
	}
	hub.publish("org/m", fs)
	one := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL})
	servers := []*server{one, serve(t, one.store, one.opts)}
	var clients gosync.WaitGroup
	for i, path := range slices.Sorted(maps.Keys(fs)) {
		clients.Go(func() { servers[i%2].wantFile("org/m", "main", path, fs[path]) })
	}
	clients.Wait()
	servers[1].stop()
	one = one.restart()
	if got := must(one.remote("").Resolve(t.Context(), "org/m")); got.Root != add(t, newStore(t), "m", fs).Root {
		t.Errorf("the model is %+v", got)
	}
	one.wantSound()
}
