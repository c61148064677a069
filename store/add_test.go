package store_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// An addBench is a store with one version, and a folder that is yet to be added.
type addBench struct {
	*store.Store
	t          *testing.T
	dir, model string
	weights    string
	before     map[string]merkle.ID
}

func newAddBench(t *testing.T) *addBench {
	b := &addBench{t: t, dir: t.TempDir(), model: modeltest.New(2, 12, 50).Dir(t)}
	b.weights = filepath.Join(b.model, "model.safetensors")
	var err error
	b.Store, err = store.Open(t.Context(), b.dir)
	b.check(err)
	t.Cleanup(func() { b.check(b.Close()) })
	_, err = b.Add(t.Context(), modeltest.New(1, 1, 4).Dir(t), "m:old", store.AddOptions{})
	b.check(err)
	long := time.Now().Add(-time.Hour) // so that any write shows, however coarse the clock
	b.check(os.Chtimes(b.weights, long, long))
	b.before = b.files()
	return b
}

func (b *addBench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// files leaves out the index, which is only a cache.
func (b *addBench) files() map[string]merkle.ID {
	sums, err := modeltest.Sums(b.dir)
	b.check(err)
	maps.DeleteFunc(sums, func(name string, _ merkle.ID) bool { return strings.Contains(name, "index") })
	return sums
}

// wantRefused demands an error with the given words, and a store that is as it was.
func (b *addBench) wantRefused(err error, words ...string) {
	b.t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			b.t.Errorf("got %v, want an error with %q", err, word)
		}
	}
	if now := b.files(); !maps.Equal(now, b.before) {
		b.t.Errorf("the store had %v, and now has %v", b.before, now)
	}
	if versions, err := b.Versions(b.t.Context(), "m"); err != nil || len(versions) != 1 {
		b.t.Errorf("%d versions: %v", len(versions), err)
	}
}

// wantAddable shows that a failure has left nothing in the way of another try.
func (b *addBench) wantAddable() {
	b.t.Helper()
	added, err := b.Add(b.t.Context(), b.model, "m:new", store.AddOptions{})
	b.check(err)
	v, err := b.Version(b.t.Context(), "m:new")
	b.check(err)
	doc, err := v.Attest(store.AttestOptions{})
	b.check(err)
	if doc.Root != added.Root {
		b.t.Errorf("added %s, and read back %s", added.Root, doc.Root)
	}
}

// midway returns options that run change once the add has read a little.
func (b *addBench) midway(change func() error) (opts store.AddOptions) {
	once := sync.OnceValue(change)
	opts.Progress = func(_ string, done, _ int64) {
		if done > 0 && once() != nil {
			b.t.Error(once())
		}
	}
	return opts
}

func overwriteAt(path string, offset int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte("changed"), offset)
	return errors.Join(err, file.Close())
}

func TestAddFailsIfAFileChanges(t *testing.T) {
	for name, change := range map[string]func(string) error{
		"grows":     func(path string) error { return overwriteAt(path, 1<<20) },
		"shrinks":   func(path string) error { return os.Truncate(path, 300_000) },
		"rewritten": func(path string) error { return overwriteAt(path, 5000) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newAddBench(t)
			_, err := b.Add(t.Context(), b.model, "m:new", b.midway(func() error { return change(b.weights) }))
			b.wantRefused(err, b.weights, "changed while it was being read")
		})
	}
}

// Neither the size nor the time gives this change away: only the hash of what was stored can.
func TestAddExpectedChecksTheBytesThatItStores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the reading is only a few chunks ahead
	b := newAddBench(t)
	doc, err := store.Attest(t.Context(), b.model, store.AttestOptions{})
	b.check(err)
	want := store.Expected{Manifest: filepath.Join(t.TempDir(), "manifest.json")}
	b.check(os.WriteFile(want.Manifest, doc.Data, 0o666))
	info, err := os.Stat(b.weights)
	b.check(err)
	opts := b.midway(func() error {
		return errors.Join(overwriteAt(b.weights, info.Size()-7), os.Chtimes(b.weights, info.ModTime(), info.ModTime()))
	})
	opts.Expected = want
	_, err = b.Add(t.Context(), b.model, "m:new", opts)
	b.wantRefused(err, "layers.11.norm.weight: changed")
	if !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("the wrong kind of error: %v", err)
	}
	_, err = b.Add(t.Context(), b.model, "m:new", store.AddOptions{Expected: store.Expected{Root: &doc.Root}})
	b.wantRefused(err, "instead of "+doc.Root.String())
	b.wantAddable()
}

func TestAddedRootDoesNotDependOnThreads(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	roots := map[merkle.ID]bool{}
	for _, threads := range []int{1, 3, 16} {
		runtime.GOMAXPROCS(threads)
		b := newAddBench(t)
		added, err := b.Add(t.Context(), b.model, "m", store.AddOptions{})
		b.check(err)
		roots[added.Root] = true
	}
	if len(roots) != 1 {
		t.Errorf("%d different roots", len(roots))
	}
}

// A tree from another host can have sound chunks and still lie about them.
func TestNothingVouchesForAFalseTree(t *testing.T) {
	for name, lie := range map[string]func(*merkle.Version){
		"file hash":   func(v *merkle.Version) { v.Files[0].SHA256[0]++ },
		"tensor name": func(v *merkle.Version) { v.Sets[0].Tensors[0].Name = "other" },
	} {
		b := newAddBench(t)
		l, err := scan.List(t.Context(), b.model, scan.ListOptions{})
		b.check(err)
		w, err := repo.Of(b.Store).NewWriter(t.Context())
		b.check(err)
		defer w.Close()
		tree, err := l.Scan(t.Context(), scan.Visitor{Piece: func(s *chunk.Scratch, p *scan.Piece) error {
			fresh, err := w.Reserve(p.ID)
			if fresh {
				_, err = w.Put(s, p.ID, p.Chunk, source.Base{}.Chunk(0))
			}
			return err
		}}, work.Progress(nil).Start("", 0))
		b.check(err)
		lie(tree.Version)
		nodes, err := merkle.Build(tree.Version)
		b.check(err)
		b.check(w.Commit(tree.Version, nodes, tree.Sketches, repo.Naming{Name: "false", Tags: []string{catalog.Latest}}))

		v, err := b.Version(t.Context(), "false")
		b.check(err)
		_, attestErr := v.Attest(store.AttestOptions{Format: store.FormatSHA256Sums})
		_, releaseErr := v.Release(t.TempDir(), store.ReleaseOptions{})
		if !errors.Is(attestErr, store.ErrCorrupt) || !errors.Is(releaseErr, store.ErrCorrupt) {
			t.Errorf("%s: %v, %v", name, attestErr, releaseErr)
		}
	}
}
