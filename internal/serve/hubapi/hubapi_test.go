package hubapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

const weights = "model.safetensors"

type site struct {
	*testing.T
	store    *store.Store
	dir, url string
	server   *server
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{T: t, dir: t.TempDir()}
	s.serve()
	return s
}

// serve starts a server that has read nothing yet.
func (s *site) serve() {
	opened, err := store.Open(s.Context(), s.dir)
	s.must(err)
	s.server = Handler(repo.Of(opened), download.NewSender(1<<20)).(*server)
	server := httptest.NewServer(s.server)
	s.store, s.url = opened, server.URL
	s.Cleanup(func() {
		server.Close()
		s.must(opened.Close())
	})
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// add stores files, given as pairs of path and content, and returns their commit.
func (s *site) add(ref string, opts store.AddOptions, files ...string) string {
	dir := s.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, pair[0])
		s.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(pair[1]), 0o666)))
	}
	added, err := s.store.Add(s.Context(), dir, ref, opts)
	s.must(err)
	return added.Root.String()[:40]
}

type response struct {
	*http.Response
	body string
	err  error // of reading the body
}

func (s *site) do(method, path, form string, headers ...string) response {
	req, err := http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(form))
	s.must(err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	r, err := http.DefaultTransport.RoundTrip(req)
	s.must(err)
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	return response{r, string(body), err}
}

func (s *site) get(path string, headers ...string) response {
	return s.do(http.MethodGet, path, "", headers...)
}

// paths returns the entries of a listing, with a slash after each folder.
func (s *site) paths(r response) string {
	s.Helper()
	var entries []hub.Entry
	s.must(json.Unmarshal([]byte(r.body), &entries))
	var paths []string
	for _, e := range entries {
		paths = append(paths, e.Path+map[string]string{hub.TypeFolder: "/"}[e.Type])
	}
	return strings.Join(paths, " ")
}

func TestRevisions(t *testing.T) {
	s, upstream := newSite(t), strings.Repeat("ab", 20)
	one := s.add("team/m:v1", store.AddOptions{Message: "First\n\nMore.", Labels: map[string]string{hub.CommitLabel: upstream}}, "f", "one")
	two := s.add("team/m:"+one, store.AddOptions{}, "f", "two")
	content := map[string]string{one: "one", two: "two", upstream: "one"}
	for revision, want := range map[string]string{
		"main": two, "latest": two, "refs%2Fheads%2Fmain": two, "v1": one, "refs%2Ftags%2Fv1": one, one: one, one[:8]: one, upstream: upstream,
	} {
		file, info := s.get("/team/m/resolve/"+revision+"/f"), s.get("/api/models/team/m/revision/"+revision)
		if file.body != content[want] || file.Header.Get(hub.CommitHeader) != want || !strings.Contains(info.body, `"sha":"`+want) {
			t.Errorf("%s: %q from %s; %s", revision, file.body, file.Header.Get(hub.CommitHeader), info.body)
		}
	}
	for path, want := range map[string]string{
		"":              `"sha":"` + two,
		"/refs":         `{"name":"v1","ref":"refs/tags/v1","targetCommit":"` + one,
		"/commits/main": `Z","title":"First","message":"More."}]`,
		"/commits/v1":   `[{"id":"` + one,
	} {
		if got := s.get("/api/models/team/m" + path); !strings.Contains(got.body, want) {
			t.Errorf("%s: %s", path, got.body)
		}
	}
	_, err := s.store.Tag(t.Context(), "team/m:v1", "team/m:main", store.TagOptions{})
	s.must(err)
	if s.get("/team/m/resolve/main/f").body != "one" {
		t.Error("a tag called main does not pin the default revision")
	}
}

func TestAbsences(t *testing.T) {
	s := newSite(t)
	if r := s.get("/api/models/m"); r.Header.Get(hub.CodeHeader) != hub.RepoNotFound || strings.Contains(r.body, s.dir) {
		t.Errorf("with no store: %s", r.body)
	}
	s.add("m", store.AddOptions{}, "dir/f", "")
	for path, code := range map[string]string{
		"/other/resolve/main/f":                             hub.RepoNotFound,
		"/m/resolve/v9/dir/f":                               hub.RevisionNotFound,
		"/m/resolve/" + strings.Repeat("0", 40) + "/dir/f":  hub.RevisionNotFound,
		"/m/resolve/main/dir":                               hub.EntryNotFound,
		"/m/resolve/main/zzz%0D%0AInjected:%20é":            hub.EntryNotFound,
		"/m/resolve/main/dir%2F..%2Fdir%2Ff":                hub.EntryNotFound,
		"/api/models/m/tree/main/additional_chat_templates": hub.EntryNotFound,
		"/api/models/m/tree/main/di":                        hub.EntryNotFound,
		"/api/models/m/xet-read-token/main":                 "",
		"/api/agent-harnesses":                              "",
	} {
		r := s.get(path)
		if r.StatusCode != http.StatusNotFound || r.Header.Get(hub.CodeHeader) != code || (r.Header.Get(hub.CommitHeader) != "") != (code == hub.EntryNotFound) ||
			r.Header.Get("Injected") != "" || strings.Contains(r.body, s.dir) {
			t.Errorf("%s: %s %v", path, r.Status, r.Header)
		}
	}
	if r := s.do(http.MethodPost, "/api/repos/create", ""); r.StatusCode != http.StatusMethodNotAllowed || !strings.Contains(r.body, "mstore push") {
		t.Errorf("an upload: %s %s", r.Status, r.body)
	}
}

func TestNamesThatLookLikeRoutes(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"m", "resolve", "org/resolve", "org/refs", "org/tree", "api/models", "tree/main"} {
		s.add(name, store.AddOptions{}, "resolve/main/f", name)
		if file, info := s.get("/"+name+"/resolve/main/resolve/main/f"), s.get("/api/models/"+name); file.body != name || !strings.Contains(info.body, `"id":"`+name+`"`) {
			t.Errorf("%s: %q, %s", name, file.body, info.body)
		}
		if got := s.paths(s.get("/api/models/" + name + "/tree/main")); got != "resolve/" {
			t.Errorf("%s lists %s", name, got)
		}
	}
}

func TestListings(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "a.txt", "", "a/b/c", "", "a/b/d", "", "a/e", "", "a0", "", "z/100% #é?", "<script>")
	for query, want := range map[string]string{
		"":                      "a.txt a/ a0 z/",
		"?recursive=False":      "a.txt a/ a0 z/",
		"?recursive=True":       "a.txt a/ a/b/ a/b/c a/b/d a/e a0 z/ z/100% #é?",
		"/a":                    "a/b/ a/e",
		"/a%2Fb?recursive=true": "a/b/c a/b/d",
		"/a/b/":                 "a/b/c a/b/d",
	} {
		if got := s.paths(s.get("/api/models/m/tree/main" + query)); got != want {
			t.Errorf("%s: %s", query, got)
		}
	}
	form := url.Values{"paths": {"a", "absent", "a/b/c", "a/", "z/100% #é?"}}.Encode()
	if got := s.paths(s.do(http.MethodPost, "/api/models/m/paths-info/main", form)); got != "a/ a/b/c a/ z/100% #é?" {
		t.Errorf("paths-info: %s", got)
	}
	if r := s.do(http.MethodPost, "/api/models/m/paths-info/main", "paths="+strings.Repeat("a", maxRequestBody)); r.StatusCode != http.StatusBadRequest {
		t.Errorf("an endless form: %s", r.Status)
	}
	r := s.get("/m/resolve/main/z/" + url.PathEscape("100% #é?"))
	if r.body != "<script>" || r.Header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(r.Header.Get("Content-Disposition"), "attachment") {
		t.Errorf("a browser might run %q: %v", r.body, r.Header)
	}
	if r := s.get("/m/resolve/main/a0"); r.StatusCode != http.StatusOK || r.ContentLength != 0 {
		t.Errorf("an empty file: %s %v", r.Status, r.Header)
	}
}

// So many files take several pages of the tree.
func TestManyFiles(t *testing.T) {
	s := newSite(t)
	var files, names []string
	for i := range 1500 {
		name := fmt.Sprintf("%d/%04d", i/500, i)
		files, names = append(files, name, name), append(names, name)
	}
	s.add("m", store.AddOptions{}, files...)
	if got := s.paths(s.get("/api/models/m/tree/main/1")); got != strings.Join(names[500:1000], " ") {
		t.Errorf("the folder has %s", got)
	}
	if got := s.paths(s.do(http.MethodPost, "/api/models/m/paths-info/main", url.Values{"paths": names}.Encode())); got != strings.Join(names, " ") {
		t.Errorf("found %s", got)
	}
}

func TestRanges(t *testing.T) {
	s, base := newSite(t), modeltest.New(1, 3, 600)
	s.add("m", store.AddOptions{}, weights, string(base.Safetensors("BF16")))
	want := string(base.Tune(1, 2e-4).Safetensors("BF16"))
	s.add("m", store.AddOptions{}, weights, want)
	path, size, etag := "/m/resolve/main/"+weights, len(want), `"`+merkle.Sum([]byte(want)).String()+`"`

	if r := s.do(http.MethodHead, path, ""); r.ContentLength != int64(size) || r.Header.Get("ETag") != etag || r.Header.Get("Accept-Ranges") != "bytes" {
		t.Errorf("HEAD: %v", r.Header)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20 {
		first := random.IntN(size)
		last := first + random.IntN(min(size-first, 1<<(i+2)))
		r := s.get(path, "Range", fmt.Sprintf("bytes=%d-%d", first, last))
		if r.body != want[first:last+1] || r.Header.Get("Content-Range") != fmt.Sprintf("bytes %d-%d/%d", first, last, size) {
			t.Errorf("%d-%d: %d bytes, %v", first, last, len(r.body), r.Header)
		}
	}
	for _, c := range []struct {
		headers []string
		status  int
		want    string
	}{
		{nil, 200, want},
		{[]string{"Range", "bytes=-5"}, 206, want[size-5:]},
		{[]string{"Range", "bytes=2000000-99999999999"}, 206, want[2000000:]},
		{[]string{"Range", "bytes=0-1,5-6"}, 200, want},
		{[]string{"Range", fmt.Sprintf("bytes=%d-", size)}, 416, ""},
		{[]string{"Range", "bytes=9-1"}, 416, ""},
		{[]string{"Range", "bytes=0-1", "If-Range", etag}, 206, want[:2]},
		{[]string{"Range", "bytes=0-1", "If-Range", `"older"`}, 200, want},
		{[]string{"If-None-Match", etag}, 304, ""},
	} {
		if r := s.get(path, c.headers...); r.StatusCode != c.status || r.body != c.want || r.err != nil {
			t.Errorf("%q: %s, %d bytes, %v", c.headers, r.Status, len(r.body), r.err)
		}
	}
}

// With one chunk damaged, every byte outside it is still served, right up to its edges.
func TestRangesDecodeOnlyTheirChunks(t *testing.T) {
	s, want := newSite(t), string(modeltest.New(1, 3, 600).Safetensors("BF16"))
	s.add("m", store.AddOptions{}, weights, want)
	packs, _ := filepath.Glob(filepath.Join(s.dir, "packs", "*"))
	data, err := os.ReadFile(packs[0])
	s.must(err)
	data[len(data)/2] ^= 1
	s.must(errors.Join(s.store.Close(), os.Remove(packs[0]), os.WriteFile(packs[0], data, 0o666)))
	s.serve()

	path := "/m/resolve/main/" + weights
	whole := s.get(path)
	first := len(whole.body)
	if !errors.Is(whole.err, io.ErrUnexpectedEOF) || first == 0 || whole.body != want[:first] {
		t.Fatalf("%d of %d bytes: %v", first, len(want), whole.err)
	}
	if r := s.get(path, "Range", fmt.Sprintf("bytes=%d-", first)); r.StatusCode != http.StatusInternalServerError || !strings.Contains(r.body, "damaged") {
		t.Errorf("resuming at the damage: %s %.100s", r.Status, r.body)
	}
	v, err := s.store.Version(t.Context(), "m")
	s.must(err)
	tree, err := v.Tree()
	s.must(err)
	end := 0
	for offset, c := range tree.Files[0].Chunks() {
		if int(offset) == first {
			end = first + c.Size
		}
	}
	before, after := s.get(path, "Range", fmt.Sprintf("bytes=0-%d", first-1)), s.get(path, "Range", fmt.Sprintf("bytes=%d-", end))
	if before.body != want[:first] || after.body != want[end:] || errors.Join(before.err, after.err) != nil {
		t.Errorf("around %d-%d: %s, %s", first, end, before.Status, after.Status)
	}
	if r := s.do(http.MethodHead, path, ""); r.StatusCode != http.StatusOK {
		t.Errorf("HEAD: %s", r.Status)
	}
}

func FuzzRoutes(f *testing.F) {
	f.Add("/api/models/a/b/tree/refs%2Fpr%2F1/x%2Fy")
	f.Add("/a/resolve/resolve/main/f")
	f.Fuzz(func(t *testing.T, path string) {
		for _, r := range routesOf(path) {
			if catalog.CheckName(r.name) != nil || r.answer == nil {
				t.Fatalf("%+v", r)
			}
		}
	})
}

func BenchmarkDownload(b *testing.B) {
	s, err := store.Open(b.Context(), b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	base := modeltest.New(1, 30, 1024)
	for _, model := range []modeltest.Model{base, base.Tune(1, 2e-4)} {
		added, err := s.Add(b.Context(), model.Dir(b), "m", store.AddOptions{})
		if err != nil {
			b.Fatal(err)
		}
		b.SetBytes(added.LogicalBytes)
	}
	h, body := Handler(repo.Of(s), download.NewSender(1<<20)), new(bytes.Buffer)
	for b.Loop() {
		body.Reset()
		w := &httptest.ResponseRecorder{Body: body}
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/m/resolve/main/"+weights, nil))
		if w.Code != http.StatusOK {
			b.Fatal(body)
		}
	}
}
