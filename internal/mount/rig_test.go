package mount

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

const weights = "model.safetensors"

// A rig is a store, which it changes as another process would, and a tree of it.
type rig struct {
	*testing.T
	location string
	other    *store.Store
	tree     *tree

	mu   sync.Mutex
	said []string
}

func newRig(t *testing.T) *rig { return newRigAt(t, filepath.Join(t.TempDir(), "store")) }

func newRigAt(t *testing.T, location string) *rig {
	r := &rig{T: t, location: location}
	r.other = r.openStore()
	r.useRepo(repo.Of(r.openStore()), DefaultCache)
	return r
}

func (r *rig) openStore() *store.Store {
	s, err := store.Open(context.Background(), r.location)
	r.check(err)
	r.Cleanup(func() { _ = s.Close() })
	return s
}

// useRepo starts a new tree, with nothing cached.
func (r *rig) useRepo(from *repo.Repo, cache int64) {
	say := func(line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.said = append(r.said, line)
	}
	r.tree = newTree(r.Context(), from, Options{Cache: cache, Note: say, Failed: func(err error) { say(err.Error()) }})
	r.Cleanup(r.tree.close)
}

func (r *rig) lines() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.said)
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) add(dir, ref string) *store.Added {
	r.Helper()
	added, err := r.other.Add(r.Context(), dir, ref, store.AddOptions{Force: true})
	r.check(err)
	return added
}

// addFiles adds a version with the given texts by path, and returns the start of its root.
func (r *rig) addFiles(ref string, files map[string]string) string {
	dir := r.TempDir()
	for name, text := range files {
		r.check(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		r.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	return r.add(dir, ref).Root.Short()
}

func (r *rig) addText(ref, text string) string { return r.addFiles(ref, map[string]string{"a": text}) }

func (r *rig) remove(refs ...string) {
	r.Helper()
	_, err := r.other.Remove(r.Context(), refs, store.RemoveOptions{All: true})
	r.check(err)
}

// gc returns the bytes that are left.
func (r *rig) gc() int64 {
	r.Helper()
	collected, err := r.other.GC(r.Context(), store.GCOptions{})
	r.check(err)
	return collected.StoredBytes
}

func (r *rig) find(path string) (e entry, err error) {
	e = top()
	for name := range strings.SplitSeq(path, "/") {
		if name != "" && err == nil {
			e, err = r.tree.lookup(e, name)
		}
	}
	return e, err
}

func (r *rig) entry(path string) entry {
	r.Helper()
	e, err := r.find(path)
	if err != nil {
		r.Fatalf("%s: %v", path, err)
	}
	return e
}

func (r *rig) open(path string) *file {
	r.Helper()
	f, err := r.tree.open(r.entry(path))
	r.check(err)
	return f
}

// kernelRead is the size in which Linux reads ahead.
const kernelRead = 128 << 10

func readRange(f *file, start, end int64) ([]byte, error) {
	data := make([]byte, end-start)
	for at := int64(0); at < end-start; at += kernelRead {
		if _, err := f.read(data[at:min(at+kernelRead, end-start)], start+at); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (r *rig) wantBytes(f *file, want []byte) {
	r.Helper()
	got, err := readRange(f, 0, f.size())
	if err != nil || !bytes.Equal(got, want) {
		r.Fatalf("%s has %d bytes that are not the %d that were added: %v", f.entry.at, len(got), len(want), err)
	}
}

func (r *rig) wantText(path, want string) {
	r.Helper()
	f := r.open(path)
	defer f.close()
	r.wantBytes(f, []byte(want))
}

// wantList also looks up each name, which must give the same entry.
func (r *rig) wantList(path string, want ...string) {
	r.Helper()
	dir := r.entry(path)
	entries, err := r.tree.list(dir)
	r.check(err)
	var got []string
	for _, e := range entries {
		got = append(got, e.name())
		if found, err := r.tree.lookup(dir, e.name()); err != nil || found.identity() != e.identity() || found.mode != e.mode {
			r.Errorf("%s is listed, but a lookup gives %+v, %v", e.at, found, err)
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.Errorf("%q has %q, want %q", path, got, want)
	}
}

// decoded waits for what is being decoded ahead, and returns the bytes so far.
func (r *rig) decoded() int64 {
	for c := r.tree.chunks; ; {
		c.mu.Lock()
		decoded, workers := c.decoded, c.workers
		c.mu.Unlock()
		if workers == 0 {
			return decoded
		}
		time.Sleep(time.Millisecond)
	}
}

func (r *rig) files(dir string) []string {
	names, err := filepath.Glob(filepath.Join(r.location, dir, "*"))
	r.check(err)
	return names
}

// damage flips a bit of the third chunk of the embedding, in the store's one pack. The store has base as m.
func (r *rig) damage() {
	packs := r.files("packs")
	if len(packs) != 1 {
		r.Fatalf("%d packs", len(packs))
	}
	data, err := os.ReadFile(packs[0])
	r.check(err)
	v, err := r.other.Version(r.Context(), "m")
	r.check(err)
	tree, err := v.Tree()
	r.check(err)
	embedding := slices.IndexFunc(tree.Sets[0].Tensors, func(t merkle.Named) bool { return t.Name == "embed.weight" })
	stored, err := repo.Of(r.other).View(r.Context()).Shallowest(tree.Sets[0].Tensors[embedding].Chunks[2].ID)
	r.check(err)
	data[stored.Offset+int64(stored.Stored/2)] ^= 1
	r.check(os.Chmod(packs[0], 0o600))
	r.check(os.WriteFile(packs[0], data, 0o600))
}

// base has an embedding of four chunks, and two matrices of two.
var base = sync.OnceValue(func() modeltest.Model { return modeltest.New(1, 2, 2048).Rounded() })

var tuned = sync.OnceValue(func() modeltest.Model { return base().Tune(2, 2e-4) })
