package hub_test

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/testkit/modeltest"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

const (
	commit  = "0123456789abcdef0123456789abcdef01234567"
	weights = "model.safetensors"
	token   = "hf_s3cret"
)

// A mock is the repository org/m on a hub like the public one: its listing comes in
// pages, and its weights are in LFS, behind a redirect to a signed URL on another server.
// It shares no code with the client, or with mstore's own server.
type mock struct {
	hub, cdn *httptest.Server
	files    map[string][]byte

	mu       sync.Mutex
	requests []*http.Request
	before   func(http.ResponseWriter, *http.Request) (answered bool)
}

func newMock(t *testing.T, model modeltest.Model) *mock {
	m := &mock{files: map[string][]byte{
		weights: model.Safetensors("BF16"), "config.json": []byte(`{"layers": 2}`), "empty": {},
		".gitattributes": []byte("*.safetensors filter=lfs\n"), "docs/100% é #1?.md": bytes.Repeat([]byte("read me\r\n"), 20_000),
	}}
	hub, cdn := http.NewServeMux(), http.NewServeMux()
	hub.HandleFunc("GET /api/models/org/m/revision/{rev}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"id": "org/m", "sha": %q}`, commit)
	})
	hub.HandleFunc("GET /api/models/org/m/tree/"+commit, m.tree)
	hub.HandleFunc("GET /org/m/resolve/"+commit+"/{path...}", func(w http.ResponseWriter, r *http.Request) {
		if inLFS(r.PathValue("path")) {
			http.Redirect(w, r, m.cdn.URL+"/"+r.PathValue("path")+"?signature=s1gned&only="+r.Header.Get("Range"), http.StatusFound)
		} else {
			m.send(w, r)
		}
	})
	// A URL that was resolved with a range is good for that range alone.
	cdn.HandleFunc("GET /{path...}", func(w http.ResponseWriter, r *http.Request) {
		if only := r.FormValue("only"); only != "" && only != r.Header.Get("Range") {
			http.Error(w, "Auth failed: invalid range", http.StatusForbidden)
		} else {
			m.send(w, r)
		}
	})
	m.hub, m.cdn = m.serve(t, hub), m.serve(t, cdn)
	return m
}

func inLFS(path string) bool { return strings.HasSuffix(path, ".safetensors") }

func (m *mock) serve(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		before := m.before
		m.requests = append(m.requests, r)
		m.mu.Unlock()
		if before == nil || !before(w, r) {
			h.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server
}

// intercept lets a test answer in the mock's place.
func (m *mock) intercept(before func(http.ResponseWriter, *http.Request) (answered bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.before = before
}

// seen returns the requests so far, and forgets them.
func (m *mock) seen() []*http.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer func() { m.requests = nil }()
	return m.requests
}

func (m *mock) onCDN(r *http.Request) bool { return "http://"+r.Host == m.cdn.URL }

func (m *mock) tree(w http.ResponseWriter, r *http.Request) {
	entries := []string{`{"type": "directory", "oid": "00", "size": 0, "path": "docs"}`}
	for _, path := range slices.Sorted(maps.Keys(m.files)) {
		data, lfs := m.files[path], ""
		oid := sha1.Sum(append(fmt.Appendf(nil, "blob %d\x00", len(data)), data...))
		if inLFS(path) {
			oid, lfs = sha1.Sum(nil), fmt.Sprintf(`, "lfs": {"oid": "%x", "size": %d, "pointerSize": 134}, "xetHash": "00"`, sha256.Sum256(data), len(data))
		}
		quoted, _ := json.Marshal(path)
		entries = append(entries, fmt.Sprintf(`{"type": "file", "oid": "%x", "size": %d, "path": %s%s}`, oid, len(data), quoted, lfs))
	}
	first, _ := strconv.Atoi(r.FormValue("cursor"))
	if first+2 < len(entries) {
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, m.hub.URL, r.URL.Path, first+2))
	}
	fmt.Fprintf(w, "[%s]", strings.Join(entries[first:min(first+2, len(entries))], ","))
}

func (m *mock) send(w http.ResponseWriter, r *http.Request) {
	sendBytes(w, r, m.files[r.PathValue("path")])
}

func sendBytes(w http.ResponseWriter, r *http.Request, data []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
}

// cut drops the connection once a response has so many bytes.
type cut struct {
	http.ResponseWriter
	left int
}

func (c *cut) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	c.left -= n
	if n < len(p) {
		_ = http.NewResponseController(c.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// span returns the range that a request asks for.
func span(r *http.Request) (first, last int) {
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
	return first, last
}

// dir returns a folder with the repository's files.
func (m *mock) dir(t *testing.T) string {
	dir := t.TempDir()
	for name, data := range m.files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.WriteFile(path, data, 0o666))
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
