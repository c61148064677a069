package upstream_test

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

const (
	weights  = "model.safetensors"
	hubToken = "hf_operator"
	always   = time.Nanosecond // as a time to refresh after
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type files = map[string][]byte

var base = gosync.OnceValue(func() modeltest.Model { return modeltest.New(1, 1, 600) })

// repository returns files whose weights are too large to count as a small file.
func repository(m modeltest.Model) files {
	return files{
		weights: m.Safetensors("BF16"), "config.json": []byte(`{"layers": 1}`), "empty": {},
		"docs/100% é #1?.md": []byte("read me"), "other.bin": bytes.Repeat([]byte("never asked for "), 1000),
	}
}

// A mockHub is like the public one: listings come in pages, and weights lie behind
// a redirect to another server. It shares no code with mstore.
type mockHub struct {
	api, cdn *httptest.Server

	mu       gosync.Mutex
	commits  map[string]files
	main     map[string]string // by repository
	closed   map[string]string // "gated" or "private"
	requests []*http.Request
	down     bool
	send     func(w http.ResponseWriter, r *http.Request, data []byte) // in place of the CDN
}

func newHub(t *testing.T) *mockHub {
	h := &mockHub{commits: map[string]files{}, main: map[string]string{}, closed: map[string]string{}}
	api := http.NewServeMux()
	api.HandleFunc("GET /api/models/org/{name}/revision/{rev}", h.atRevision(func(w http.ResponseWriter, _ *http.Request, commit, closed string, _ files) {
		gated := map[bool]string{true: `"manual"`, false: "false"}[closed == "gated"]
		fmt.Fprintf(w, `{"sha": %q, "pipeline_tag": "fill-mask", "siblings": [], "gated": %s, "private": %t}`, commit, gated, closed == "private")
	}))
	api.HandleFunc("GET /api/models/org/{name}/tree/{rev}", h.atRevision(tree))
	api.HandleFunc("GET /api/models/org/{name}/refs", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"tags": [{"name": "v1"}]}`) })
	api.HandleFunc("GET /org/{name}/resolve/{rev}/{path...}", h.atRevision(func(w http.ResponseWriter, r *http.Request, commit, closed string, fs files) {
		switch path := r.PathValue("path"); {
		case closed != "" && r.Header.Get("Authorization") != "Bearer "+hubToken:
			refuse(w, http.StatusUnauthorized, "GatedRepo")
		case inLFS(path):
			http.Redirect(w, r, h.cdn.URL+"/"+commit+"/"+path, http.StatusFound)
		default:
			sendBytes(w, r, fs[path])
		}
	}))
	h.api = h.serve(t, api)
	h.cdn = h.serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		commit, path, _ := strings.Cut(r.URL.Path[1:], "/")
		h.mu.Lock()
		data, send := h.commits[commit][path], h.send
		h.mu.Unlock()
		if send == nil {
			send = sendBytes
		}
		send(w, r, data)
	}))
	return h
}

func inLFS(path string) bool {
	return strings.HasSuffix(path, ".safetensors") || strings.HasSuffix(path, ".gguf")
}

func sendBytes(w http.ResponseWriter, r *http.Request, data []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

func (h *mockHub) serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		h.requests = append(h.requests, r)
		down := h.down
		h.mu.Unlock()
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server
}

func (h *mockHub) atRevision(answer func(w http.ResponseWriter, r *http.Request, commit, closed string, fs files)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, commit := "org/"+r.PathValue("name"), r.PathValue("rev")
		h.mu.Lock()
		main, closed := h.main[name], h.closed[name]
		if commit == "main" {
			commit = main
		}
		fs := h.commits[commit]
		h.mu.Unlock()
		switch {
		case main == "" || closed == "private" && r.Header.Get("Authorization") != "Bearer "+hubToken:
			refuse(w, http.StatusUnauthorized, "RepoNotFound")
		case fs == nil:
			refuse(w, http.StatusNotFound, "RevisionNotFound")
		default:
			answer(w, r, commit, closed, fs)
		}
	}
}

func gitHash(data []byte) string {
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(data)), data...)))
}

func etagOf(path string, data []byte) string {
	if inLFS(path) {
		return fmt.Sprintf(`"%x"`, sha256.Sum256(data))
	}
	return `"` + gitHash(data) + `"`
}

// tree links to its next page under another host's name, as mirrors do.
func tree(w http.ResponseWriter, r *http.Request, _, _ string, fs files) {
	entries := []string{`{"type": "directory", "oid": "00", "size": 0, "path": "docs"}`}
	for _, path := range slices.Sorted(maps.Keys(fs)) {
		oid, lfs := gitHash(fs[path]), ""
		if inLFS(path) {
			oid, lfs = gitHash(nil), fmt.Sprintf(`, "lfs": {"oid": %s, "size": %d, "pointerSize": 134}`, etagOf(path, fs[path]), len(fs[path]))
		}
		entries = append(entries, fmt.Sprintf(`{"type": "file", "oid": %q, "size": %d, "path": %s%s}`, oid, len(fs[path]), must(json.Marshal(path)), lfs))
	}
	first, _ := strconv.Atoi(r.FormValue("cursor"))
	if first+4 < len(entries) {
		w.Header().Set("Link", fmt.Sprintf(`<other://elsewhere/page?recursive=true&cursor=%d>; rel="next"`, first+4))
	}
	fmt.Fprintf(w, "[%s]", strings.Join(entries[first:min(first+4, len(entries))], ","))
}

func (h *mockHub) set(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// publish moves a repository's main branch to a new commit.
func (h *mockHub) publish(name string, fs files) (commit string) {
	h.set(func() {
		commit = gitHash([]byte(strconv.Itoa(len(h.commits))))
		h.commits[commit], h.main[name] = fs, commit
	})
	return commit
}

// seen returns the requests so far whose paths hold part.
func (h *mockHub) seen(part string) (requests []*http.Request) {
	h.set(func() { requests = slices.Clone(h.requests) })
	return slices.DeleteFunc(requests, func(r *http.Request) bool { return !strings.Contains(r.URL.Path, part) })
}

// downloads counts the requests for a file's bytes.
func (h *mockHub) downloads(path string) int {
	return len(slices.DeleteFunc(h.seen(path), func(r *http.Request) bool { return inLFS(path) && strings.Contains(r.URL.Path, "/resolve/") }))
}

// holdBack makes the CDN stop halfway through each file until the result is called.
func (h *mockHub) holdBack(t *testing.T, spoil bool) (release func()) {
	released := make(chan struct{})
	release = gosync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	h.set(func() {
		h.send = func(w http.ResponseWriter, _ *http.Request, data []byte) {
			if spoil {
				data = bytes.Clone(data)
				data[len(data)/4] ^= 1
			}
			w.Header().Set("Content-Length", strconv.Itoa(len(data)))
			_, _ = w.Write(data[:len(data)/2])
			_ = http.NewResponseController(w).Flush()
			<-released
			_, _ = w.Write(data[len(data)/2:])
		}
	})
	return release
}

type server struct {
	t     *testing.T
	url   string
	store *store.Store
	opts  sync.ServerOptions
	log   *lockedBuffer
	stop  func()
}

type lockedBuffer struct {
	mu   gosync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newStore(t *testing.T) *store.Store {
	s := must(store.Open(t.Context(), t.TempDir()))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func serve(t *testing.T, s *store.Store, opts sync.ServerOptions) *server {
	listener, log := conformance.Listen(t), new(lockedBuffer)
	opts.Log = slog.New(slog.NewJSONHandler(log, nil))
	running := must(sync.NewServer(t.Context(), s, listener, opts))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- running.Serve(ctx) }()
	stop := gosync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(log)
		}
	})
	t.Cleanup(stop)
	return &server{t, "http://" + listener.Addr().String(), s, opts, log, stop}
}

func cacheOf(t *testing.T, opts sync.UpstreamOptions) *server {
	return serve(t, newStore(t), sync.ServerOptions{Upstream: &opts})
}

// restart waits until all that has arrived is stored, and starts a server that remembers nothing.
func (s *server) restart() *server {
	s.stop()
	return serve(s.t, s.store, s.opts)
}

func (s *server) remote(token string) *sync.Remote {
	r := must(sync.Open(s.url, sync.RemoteOptions{Token: token}))
	s.t.Cleanup(func() { _ = r.Close() })
	return r
}

// open makes a request with pairs of headers.
func (s *server) open(method, path string, headers ...string) *http.Response {
	req := must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil))
	req.Close = true
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return must(http.DefaultClient.Do(req))
}

type reply struct {
	status int
	header http.Header
	body   []byte
	err    error // of reading the body
}

func finish(r *http.Response) reply {
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	return reply{r.StatusCode, r.Header, body, err}
}

func (s *server) get(path string, headers ...string) reply {
	return finish(s.open(http.MethodGet, path, headers...))
}

func fileURL(name, revision, path string) string {
	return "/" + name + "/resolve/" + revision + "/" + strings.NewReplacer("%", "%25", " ", "%20", "#", "%23", "?", "%3F").Replace(path)
}

func (s *server) wantFile(name, revision, path string, want []byte, headers ...string) reply {
	s.t.Helper()
	got := s.get(fileURL(name, revision, path), headers...)
	if got.status != http.StatusOK || got.err != nil || !bytes.Equal(got.body, want) {
		s.t.Errorf("%s@%s/%s: status %d, %d of %d bytes, %v: %s", name, revision, path, got.status, len(got.body), len(want), got.err, got.header.Get("X-Error-Message"))
	}
	return got
}

func (s *server) wantRefusal(path string, status int, code string, headers ...string) {
	s.t.Helper()
	if got := s.get(path, headers...); got.status != status || got.header.Get("X-Error-Code") != code {
		s.t.Errorf("%s: status %d and code %q, not %d and %q: %.200q", path, got.status, got.header.Get("X-Error-Code"), status, code, got.body)
	}
}

func (s *server) models() (names []string) {
	for _, m := range must(s.store.Models(s.t.Context())) {
		names = append(names, m.Name)
	}
	return names
}

func (s *server) wantSound() {
	s.t.Helper()
	if _, err := s.store.Verify(s.t.Context(), "", store.VerifyOptions{}); err != nil {
		s.t.Error(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("it never happened that", what)
		}
	}
}

func inMemory(fs files) store.ReadOptions {
	memory := map[string]*io.SectionReader{}
	for path, data := range fs {
		memory[path] = io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}
	return store.ReadOptions{Memory: memory}
}

func add(t *testing.T, s *store.Store, ref string, fs files) *store.Added {
	return must(s.Add(t.Context(), ref, ref, store.AddOptions{ReadOptions: inMemory(fs), Force: true}))
}
