package download

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

const weights = "model.safetensors"

// A site offers the files of one version, each under its path.
type site struct {
	*testing.T
	store  *store.Store
	root   merkle.ID
	sender *Sender
	url    string
}

func newSite(t *testing.T) *site {
	t.Parallel()
	opened, err := store.Open(t.Context(), t.TempDir())
	s := &site{T: t, store: opened, sender: NewSender(1 << 20)}
	s.must(err)
	server := httptest.NewServer(s)
	s.url = server.URL
	s.Cleanup(func() {
		server.Close()
		s.must(opened.Close())
	})
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// add stores files, given as pairs of path and content.
func (s *site) add(files ...string) {
	dir := s.TempDir()
	for pair := range slices.Chunk(files, 2) {
		s.must(os.WriteFile(filepath.Join(dir, pair[0]), []byte(pair[1]), 0o666))
	}
	added, err := s.store.Add(s.Context(), dir, "m", store.AddOptions{})
	s.must(err)
	s.root = added.Root
}

func (s *site) file(ctx context.Context, path string) (*repo.View, repo.File) {
	view := repo.Of(s.store).View(ctx)
	f, ok, err := view.FileAt(s.root, path)
	if !ok {
		s.Errorf("there is no %s: %v", path, err)
	}
	return view, f
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	view, f := s.file(r.Context(), strings.TrimPrefix(r.URL.Path, "/"))
	if err := s.sender.File(w, r, view, f); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

type response struct {
	*http.Response
	body string
	err  error // of reading the body
}

func (s *site) get(path string, headers ...string) response {
	req, err := http.NewRequestWithContext(s.Context(), http.MethodGet, s.url+path, nil)
	s.must(err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	r, err := http.DefaultTransport.RoundTrip(req)
	s.must(err)
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	return response{r, string(body), err}
}
