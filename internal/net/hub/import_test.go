package hub_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/net/hub"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// A site is a hub, and a store to import into.
type site struct {
	*mock
	*store.Store
	t    *testing.T
	path string
}

func newSite(t *testing.T, model modeltest.Model) *site {
	t.Parallel()
	s := &site{mock: newMock(t, model), t: t, path: t.TempDir()}
	var err error
	s.Store, err = store.Open(t.Context(), s.path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func (s *site) try(ctx context.Context, opts store.AddOptions) (*store.Imported, error) {
	return s.Import(ctx, "hf://org/m", "", store.ImportOptions{AddOptions: opts, Endpoint: s.hub.URL})
}

// wantImport demands the root that adding the files would give, and the files back.
func (s *site) wantImport() *store.Imported {
	s.t.Helper()
	imported, err := s.try(s.t.Context(), store.AddOptions{})
	must(s.t, err)
	dir, out := s.dir(s.t), s.t.TempDir()
	want, err := store.Hash(s.t.Context(), dir, store.ReadOptions{})
	must(s.t, err)
	if imported.Root != want.Root {
		s.t.Errorf("the root is %s, and that of the files %s", imported.Root, want.Root)
	}
	v, err := s.Version(s.t.Context(), "org/m")
	must(s.t, err)
	_, err = v.Checkout(out, store.CheckoutOptions{})
	must(s.t, err)
	modeltest.WantSame(s.t, out, dir)
	if claims, _ := os.ReadDir(filepath.Join(s.path, "claims")); len(claims) > 0 {
		s.t.Errorf("claims remain: %v", claims)
	}
	return imported
}

func (s *site) wantFailure(err, kind error, text string) {
	s.t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("the error is %v", err)
	}
	if models, err := s.Models(s.t.Context()); err != nil || len(models) > 0 {
		s.t.Fatalf("a failed import left %v, %v", models, err)
	}
}

func TestImportDownloadsEachByteOnce(t *testing.T) {
	s := newSite(t, small())
	imported := s.wantImport()
	if extra := imported.DownloadedBytes - imported.LogicalBytes; extra < 0 || extra > 128<<10 {
		t.Errorf("downloaded %d bytes for %d", imported.DownloadedBytes, imported.LogicalBytes)
	}
	resolved := map[string]int{}
	for _, r := range s.seen() {
		if _, path, ok := strings.Cut(r.URL.Path, "/resolve/"+commit+"/"); ok {
			resolved[path]++
		}
	}
	if resolved[weights] != 1 || resolved["config.json"] != 1 || resolved["empty"] != 0 {
		t.Errorf("requests that count towards the rate limit: %v", resolved)
	}
}

func TestImportRecordsItsOrigin(t *testing.T) {
	s := newSite(t, small())
	opts := store.ImportOptions{Endpoint: strings.Replace(s.hub.URL, "//", "//me:pw@", 1)}
	opts.Labels = map[string]string{"for": "search"}
	for revision, ref := range map[string]string{"main": "org/m", "v3": "org/m:v3", "refs/pr/1": "org/m"} {
		imported, err := s.Import(t.Context(), "hf://org/m@"+revision, "", opts)
		must(t, err)
		v, err := s.Version(t.Context(), ref)
		must(t, err)
		want := map[string]string{"for": "search", hub.EndpointLabel: s.hub.URL, hub.RepoLabel: "org/m", hub.RevisionLabel: revision, hub.CommitLabel: commit}
		if imported.Ref != ref || imported.Commit != commit || !maps.Equal(v.Labels, want) {
			t.Errorf("%s became %s from %s, with %v", revision, imported.Ref, imported.Commit, v.Labels)
		}
	}
}

func TestImportFilters(t *testing.T) {
	s := newSite(t, small())
	s.files[".git/config"] = []byte("never taken")
	var opts store.AddOptions
	opts.Filter = store.Filter{Include: []string{"*.gguf"}}
	_, err := s.try(t.Context(), opts)
	s.wantFailure(err, store.ErrUsage, "matches no file")
	opts.Filter = store.Filter{Exclude: []string{"docs", "*.safetensors", ".*"}}
	imported, err := s.try(t.Context(), opts)
	must(t, err)
	if want := int64(len(s.files["config.json"])); imported.LogicalBytes != want || imported.DownloadedBytes != want || len(imported.Notes) != 1 {
		t.Errorf("%+v", imported)
	}
}

func TestImportSkipsWhatTheStoreHas(t *testing.T) {
	s := newSite(t, small())
	_, err := s.Add(t.Context(), s.dir(t), "unrelated", store.AddOptions{})
	must(t, err)
	if got := s.wantImport(); got.DownloadedBytes != got.LogicalBytes-int64(len(s.files[weights])) {
		t.Errorf("with the weights under another name: %+v", got)
	}
	if got := s.wantImport(); got.DownloadedBytes != 0 || got.StoredBytes != 0 {
		t.Errorf("again: %+v", got)
	}
	s.files["config.json"] = []byte(`{"layers": 3}`)
	if got := s.wantImport(); got.DownloadedBytes != int64(len(s.files["config.json"])) {
		t.Errorf("after an edit that keeps the size: %+v", got)
	}
	s.files[weights] = small().Tune(1, 2e-4).Safetensors("BF16")
	if got := s.wantImport(); got.StoredBytes > got.DeltaBytes/2 {
		t.Errorf("a fine-tune: %+v", got)
	}
}

// A tree that came from elsewhere may claim any SHA-256 for a file.
func TestImportHashesWhatTheStoreClaimsToHave(t *testing.T) {
	s := newSite(t, small())
	_, err := s.Add(t.Context(), small().Tune(1, 2e-4).Dir(t), "other", store.AddOptions{})
	must(t, err)
	v, err := s.Version(t.Context(), "other")
	must(t, err)
	tree, err := v.Tree()
	must(t, err)
	tree.Files[1].SHA256 = merkle.Sum(s.files[tree.Files[1].Path])
	nodes, err := merkle.Build(tree)
	must(t, err)
	w, err := repo.Of(s.Store).NewWriter(t.Context())
	must(t, err)
	must(t, w.Commit(tree, nodes, nil, repo.Naming{Name: "liar", Tags: []string{"latest"}}))
	w.Close()
	if _, held, err := repo.Of(s.Store).View(t.Context()).FileWith(merkle.Sum(s.files[weights])); !held {
		t.Fatal("the store does not claim to have the weights: ", err)
	}
	s.wantImport()
}

func TestImportReplacesDamagedChunks(t *testing.T) {
	s := newSite(t, small())
	s.wantImport()
	packs, _ := filepath.Glob(filepath.Join(s.path, "packs", "*"))
	data, err := os.ReadFile(packs[0])
	must(t, err)
	for _, p := range packs {
		if other, _ := os.ReadFile(p); len(other) > len(data) {
			packs[0], data = p, other
		}
	}
	data[len(data)/2] ^= 1
	must(t, errors.Join(os.Remove(packs[0]), os.WriteFile(packs[0], data, 0o666)))
	must(t, s.Close())
	s.Store, err = store.Open(t.Context(), s.path)
	must(t, err)
	if got := s.wantImport(); got.DownloadedBytes == 0 || got.StoredBytes == 0 {
		t.Errorf("%+v", got)
	}
}

func TestImportResumes(t *testing.T) {
	s := newSite(t, modeltest.New(1, 8, 400))
	ctx, interrupt := context.WithCancel(t.Context())
	const withheld = 3 * (400 + 1) * 512 * 2 // the last three layers
	size := len(s.files[weights])
	s.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		first, last := span(r)
		if !s.onCDN(r) || last-first < size/2 {
			return false
		}
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, size))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = w.Write(s.files[weights][first : size-withheld])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done() // not ctx, which ends before the client knows: it would ask for the rest
		return true
	})
	var opts store.AddOptions
	opts.Progress = func(_ string, done, total int64) {
		if done == total-withheld {
			interrupt()
		}
	}
	_, err := s.try(ctx, opts)
	s.wantFailure(err, context.Canceled, "")
	s.intercept(nil)
	if got := s.wantImport(); got.DownloadedBytes != withheld {
		t.Errorf("with %d bytes to go, the rerun downloaded %d", withheld, got.DownloadedBytes)
	}
}

func TestImportRefusesWrongBytes(t *testing.T) {
	for name, offset := range map[string]int{weights: 500_000, "config.json": 3} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, small())
			wrong := slices.Clone(s.files[name])
			wrong[offset] ^= 1
			s.intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if strings.HasSuffix(r.URL.Path, name) {
					sendBytes(w, r, wrong)
				}
				return strings.HasSuffix(r.URL.Path, name)
			})
			_, err := s.try(t.Context(), store.AddOptions{})
			s.wantFailure(err, store.ErrCorrupt, "hf://org/m/"+name+": its bytes hash to")
			// The wrong bytes are in the store now, and must not stand in the way.
			s.intercept(nil)
			s.wantImport()
		})
	}
}

// A header that is read apart from the stream would otherwise give the right bytes a wrong root.
func TestImportChecksWhatItParsed(t *testing.T) {
	model := small()
	for i := range 20 {
		model = append(model, modeltest.Tensor{Name: strings.Repeat("z", 4000-i), Shape: []int{1}, Values: []float32{1}})
	}
	s := newSite(t, model)
	wrong := slices.Clone(s.files[weights])
	wrong[70_000] = 'y'
	var lied atomic.Bool
	s.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		first, last := span(r)
		lie := s.onCDN(r) && first <= 70_000 && 70_000 <= last && last < len(wrong)-1 && !lied.Swap(true)
		if lie {
			sendBytes(w, r, wrong)
		}
		return lie
	})
	s.wantImport()
	if !lied.Load() {
		t.Error("the header was not read apart")
	}
}

func TestImportRefusesDamagedWeights(t *testing.T) {
	s := newSite(t, small())
	s.files[weights] = s.files[weights][:500_000]
	_, err := s.try(t.Context(), store.AddOptions{})
	s.wantFailure(err, store.ErrCorrupt, "hf://org/m/"+weights)
	_, err = s.try(t.Context(), store.AddOptions{ReadOptions: store.ReadOptions{AllowDamaged: true}})
	must(t, err)
}
