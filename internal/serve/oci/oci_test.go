package oci

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

type site struct {
	*testing.T
	store   *store.Store
	handler http.Handler
	grant   *tokens.Grant
}

func newSite(t *testing.T) *site {
	t.Parallel()
	opened, err := store.Open(t.Context(), t.TempDir())
	s := &site{T: t, store: opened, grant: &tokens.Grant{Name: tokens.Anonymous, Scopes: tokens.Everything()}}
	s.must(err)
	s.Cleanup(func() { s.must(opened.Close()) })
	s.restart()
	return s
}

// restart makes the site forget the digests that it has given out.
func (s *site) restart() {
	hub := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hub") })
	s.handler = Handler(repo.Of(s.store), download.NewSender(100), hub)
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// add stores files, given as pairs of path and content, and returns their root.
func (s *site) add(ref string, files ...string) string {
	s.Helper()
	dir := s.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, pair[0])
		s.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(pair[1]), 0o666)))
	}
	added, err := s.store.Add(s.Context(), dir, ref, store.AddOptions{})
	s.must(err)
	return added.Root.String()
}

func (s *site) do(method, path string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(tokens.With(s.Context(), s.grant), method, Route+path, nil)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	s.handler.ServeHTTP(w, r)
	return w
}

// fetch returns a body that has the digest, size and ETag that its head and a HEAD give.
func (s *site) fetch(path string, headers ...string) string {
	s.Helper()
	w := s.do(http.MethodGet, path, headers...)
	if w.Code != http.StatusOK || w.Header().Get(digestHeader) != sumOf(w.Body.String()) {
		s.Fatalf("%s: %d with %v: %.300s", path, w.Code, w.Header(), w.Body)
	}
	head := s.do(http.MethodHead, path, headers...)
	if head.Body.Len() > 0 || marshalled(head.Header()) != marshalled(w.Header()) || w.Result().ContentLength != int64(w.Body.Len()) { //nolint:bodyclose // it is in memory
		s.Errorf("%s: HEAD gives %v, and GET %v", path, head.Header(), w.Header())
	}
	return w.Body.String()
}

func (s *site) manifest(path string, headers ...string) (m v1.Manifest) {
	s.Helper()
	s.must(json.Unmarshal([]byte(s.fetch(path, headers...)), &m))
	return m
}

// wantError returns the message.
func (s *site) wantError(status int, code, path string, headers ...string) string {
	s.Helper()
	w := s.do(http.MethodGet, path, headers...)
	var body struct{ Errors []clientError }
	if json.Unmarshal(w.Body.Bytes(), &body) != nil || len(body.Errors) != 1 || w.Code != status || body.Errors[0].Code != code {
		s.Fatalf("%s: want %d %s, got %d %.300s", path, status, code, w.Code, w.Body)
	}
	if challenge := w.Header().Values("WWW-Authenticate"); (status == http.StatusUnauthorized) != slices.Equal(challenge, []string{`Basic realm="mstore"`}) {
		s.Errorf("%s: %d with the challenge %q", path, status, challenge)
	}
	return body.Errors[0].Message
}

func sumOf(content string) string { return digestOf(merkle.Sum([]byte(content))).String() }

func TestModelPackHasEveryFile(t *testing.T) {
	s := newSite(t)
	files := []string{"README.md", "same", "a/<ü>\".py", "same", "config.json", "{}", "empty", "", "w.bin", strings.Repeat("w", 70_000)}
	root := s.add("team/m:v1", files...)
	s.add("team/m:v2", "config.json", "[]")
	text, m := s.fetch("team/m/manifests/v1"), s.manifest("team/m/manifests/"+root[:8])
	// Users pin this.
	if want := "sha256:f7131bccf07a48487f648fb6991e21ccd986bd93deef62b1191f79c32a880d86"; sumOf(text) != want {
		t.Errorf("the manifest's digest has changed to %s:\n%s", sumOf(text), text)
	}
	if m.ArtifactType != packArtifact || m.Annotations[v1.AnnotationRevision] != root || len(m.Layers) != len(files)/2 {
		t.Fatalf("the manifest is %s", text)
	}
	var config struct{ ModelFS struct{ DiffIDs []string } }
	s.restart()
	s.must(json.Unmarshal([]byte(s.fetch("team/m/blobs/"+m.Config.Digest.String())), &config))
	for i, layer := range m.Layers {
		s.restart()
		path, want := files[2*i], files[2*i+1]
		if got := s.fetch("team/m/blobs/" + layer.Digest.String()); got != want || layer.Size != int64(len(want)) || config.ModelFS.DiffIDs[i] != sumOf(want) {
			t.Errorf("%s: %d bytes for %+v", path, len(got), layer)
		}
		wantType := []string{packDoc, packCode, packWeightConfig, packWeightConfig, packWeight}[i]
		if layer.Annotations[v1.AnnotationTitle] != path || layer.Annotations[packFilePath] != path || layer.MediaType != wantType {
			t.Errorf("%s: %+v", path, layer)
		}
	}
	s.restart()
	if got := s.fetch("team/m/manifests/" + sumOf(text)); got != text {
		t.Errorf("by digest, the manifest is %s", got)
	}
	if got := s.do(http.MethodGet, "team/m/manifests/v1").Header().Get("Content-Type"); got != v1.MediaTypeImageManifest {
		t.Errorf("the manifest's type is %s", got)
	}
	if w := s.do(http.MethodGet, "team/m/blobs/"+sumOf("same"), "Range", "bytes=1-"); w.Code != http.StatusPartialContent || w.Body.String() != "ame" {
		t.Errorf("a range: %d %s", w.Code, w.Body)
	}
}

func TestErrorsHaveTheSpecificationsShape(t *testing.T) {
	s := newSite(t)
	s.add("m", "f", "content")
	manifest := sumOf(s.fetch("m/manifests/latest"))
	s.wantError(http.StatusNotFound, codeNameUnknown, "absent/tags/list")
	s.wantError(http.StatusBadRequest, codeNameInvalid, "a/b/c/manifests/latest")
	s.wantError(http.StatusNotFound, codeManifestUnknown, "m/manifests/absent")
	s.wantError(http.StatusNotFound, codeManifestUnknown, "m/manifests/"+sumOf("content"))
	s.wantError(http.StatusNotFound, codeBlobUnknown, "m/blobs/"+manifest)
	s.wantError(http.StatusNotFound, codeBlobUnknown, "m/blobs/sha512:"+strings.Repeat("0", 128))
	s.wantError(http.StatusBadRequest, codeDigestInvalid, "m/blobs/sha256:00")
	s.wantError(http.StatusNotFound, codeUnsupported, "m/referrers/"+manifest)
	if w := s.do(http.MethodPost, "m/blobs/uploads/"); w.Code != http.StatusMethodNotAllowed || !strings.Contains(w.Body.String(), codeUnsupported) {
		t.Errorf("an upload: %d %s", w.Code, w.Body)
	}
}

func TestTagsComeInPages(t *testing.T) {
	s := newSite(t)
	for _, tag := range []string{"b", "a", "c"} {
		s.add("m:"+tag, "f", "")
	}
	for query, want := range map[string][2]string{
		"":               {`"a","b","c","latest"`},
		"?n=2":           {`"a","b"`, `<?last=b&n=2>; rel="next"`},
		"?n=2&last=b":    {`"c","latest"`},
		"?last=bb":       {`"c","latest"`},
		"?n=0":           {},
		"?last=zz&n=100": {},
	} {
		if w := s.do(http.MethodGet, "m/tags/list"+query); w.Body.String() != `{"name":"m","tags":[`+want[0]+`]}` || w.Header().Get("Link") != want[1] {
			t.Errorf("%s: %s with %v", query, w.Body, w.Header())
		}
	}
	s.wantError(http.StatusBadRequest, codeUnsupported, "m/tags/list?n=-1")
}

func TestScopesHoldForNamesAndDigests(t *testing.T) {
	s := newSite(t)
	s.add("open/m", "f", "public")
	s.add("Closed/M", "f", "secret")
	text := s.fetch("closed/m/manifests/latest")
	config := s.manifest("closed/m/manifests/latest").Config.Digest.String()
	for name, want := range map[string]struct {
		status int
		code   string
	}{"ana": {http.StatusForbidden, codeDenied}, tokens.Anonymous: {http.StatusUnauthorized, codeUnauthorized}} {
		s.grant = &tokens.Grant{Name: name, Scopes: tokens.Scopes{Read: []string{"open/*"}}}
		s.fetch("open/m/blobs/" + sumOf("public"))
		s.wantError(http.StatusNotFound, codeBlobUnknown, "open/m/blobs/"+sumOf("secret"))
		s.wantError(http.StatusNotFound, codeBlobUnknown, "open/m/blobs/"+config)
		s.wantError(http.StatusNotFound, codeManifestUnknown, "open/m/manifests/"+sumOf(text))
		for _, path := range []string{"/manifests/latest", "/blobs/" + sumOf("secret"), "/tags/list"} {
			for _, hidden := range []string{"Closed/M", "closed/m"} {
				got, absent := s.wantError(want.status, want.code, hidden+path), s.wantError(want.status, want.code, "absent/m"+path)
				if strings.Replace(got, hidden, "absent/m", 1) != absent {
					t.Errorf("a hidden model gives %q, and an absent one %q", got, absent)
				}
			}
		}
		s.wantError(http.StatusForbidden, codeDenied, "closed/m/manifests/latest", asOllama...)
		if w := s.do(http.MethodGet, ""); (w.Code == http.StatusOK) != (name == "ana") {
			t.Errorf("%s's ping: %d", name, w.Code)
		}
	}
}

func TestADigestGoesWithItsLastVersion(t *testing.T) {
	s := newSite(t)
	s.add("m:v1", "kept", "kept")
	root := s.add("m:v2", "kept", "kept", "gone", "gone")
	manifest := sumOf(s.fetch("m/manifests/v2"))
	_, err := s.store.Remove(t.Context(), []string{"m@" + root}, store.RemoveOptions{})
	s.must(err)
	s.fetch("m/blobs/" + sumOf("kept"))
	s.wantError(http.StatusNotFound, codeBlobUnknown, "m/blobs/"+sumOf("gone"))
	s.wantError(http.StatusNotFound, codeManifestUnknown, "m/manifests/"+manifest)
}

func TestNamesThatClientsCannotSpell(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"Org.AI/Smol-135M", "single", "_x.._y-", "Twin", "TWIN", "exact", "Exact", "library/own", "own"} {
		s.add(name, "f", name)
	}
	for spelling, name := range map[string]string{
		"Org.AI/Smol-135M": "Org.AI/Smol-135M", "org.ai/smol-135m": "Org.AI/Smol-135M", "Org-AI/Smol-135M": "Org.AI/Smol-135M",
		"library/single": "single", "x-y": "_x.._y-", "library/x-y": "_x.._y-", "exact": "exact", "library/Exact": "Exact", "library/own": "library/own",
	} {
		if got := s.manifest(spelling + "/manifests/latest").Layers[0].Digest.String(); got != sumOf(name) {
			t.Errorf("%s is not %s", spelling, name)
		}
	}
	s.wantError(http.StatusBadRequest, codeNameInvalid, "twin/manifests/latest")
	s.wantError(http.StatusNotFound, codeNameUnknown, "org.ai/smol.135m/manifests/latest")
	s.grant.Scopes = tokens.Scopes{Read: []string{"Twin"}}
	s.fetch("twin/blobs/" + sumOf("Twin"))
}

func TestModelsCalledV2StayOnTheHub(t *testing.T) {
	s := newSite(t)
	s.add("resolve", "f", "")
	s.add("x/resolve", "f", "")
	both := []string{"resolve/manifests/latest", "x/resolve/manifests/latest"}
	for _, path := range both {
		s.fetch(path)
	}
	s.add("v2", "f", "")
	s.add("v2/x", "f", "")
	for _, path := range append(both, "x", "resolve/main/f", "resolve/main/tags/list", "x/resolve/main/a/blobs/b", "absent/resolve/main/f", "manifests/resolve/main/f") {
		if w := s.do(http.MethodGet, path); w.Body.String() != "hub" {
			t.Errorf("%s: %d %s", path, w.Code, w.Body)
		}
	}
	s.fetch("v2/manifests/latest")
	s.fetch("v2/x/manifests/latest")
}

func FuzzRepositoryOf(f *testing.F) {
	const part = `[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*`
	grammar, hasWords := regexp.MustCompile(`^`+part+`(/`+part+`)*$`), regexp.MustCompile(`^[^/]*[[:alnum:]][^/]*(/.*[[:alnum:]].*)?$`)
	for _, seed := range []string{"Org/Model", "_a___b.-c./d__e--f", "a.b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if catalog.CheckName(name) != nil || !hasWords.MatchString(name) {
			return
		}
		if got := repositoryOf(name); !grammar.MatchString(got) || grammar.MatchString(name) && got != name || !isSpelling(got, name) {
			t.Errorf("%q is spelt %q", name, got)
		}
	})
}
