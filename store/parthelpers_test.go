package store_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	ct "mstore/internal/testkit/containertest"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// A folder is files' contents by path.
type folder = map[string]string

// write saves the files of all the folders in a new one.
func (s *testStore) write(folders ...folder) string {
	dir := s.t.TempDir()
	for _, files := range folders {
		for name, content := range files {
			path := filepath.Join(dir, name)
			s.check(os.MkdirAll(filepath.Dir(path), 0o777))
			s.check(os.WriteFile(path, []byte(content), 0o666))
		}
	}
	return dir
}

// through returns the store as another process has it.
func (s *testStore) through(b backend.Backend) *testStore {
	r, err := repo.OpenBackend(s.t.Context(), s.dir, b)
	s.check(err)
	s.t.Cleanup(func() { s.check(r.Close()) })
	return &testStore{Store: repo.As[store.Store](r), t: s.t, dir: s.dir}
}

func (s *testStore) rootOf(parts ...folder) merkle.ID {
	v, err := store.Hash(s.t.Context(), s.write(parts...), store.ReadOptions{})
	s.check(err)
	return v.Root
}

// addPart adds parts[index] as m:GROUP.
func (s *testStore) addPart(group string, parts []folder, index int, opts store.AddOptions) (*store.Added, error) {
	opts.Part = store.Part{Group: group, Index: index, Count: len(parts)}
	return s.Add(s.t.Context(), s.write(parts[index]), "m:"+group, opts)
}

// addParts adds the given parts in turn. It returns the last result, with the bytes that all of them stored.
func (s *testStore) addParts(group string, parts []folder, indexes ...int) (last *store.Added) {
	s.t.Helper()
	var stored int64
	for _, i := range indexes {
		var err error
		last, err = s.addPart(group, parts, i, store.AddOptions{})
		s.check(err)
		stored += last.StoredBytes
	}
	last.StoredBytes = stored
	return last
}

func (s *testStore) wantVersionOf(ref string, added *store.Added, parts ...folder) {
	s.t.Helper()
	if want := s.rootOf(parts...); !added.Complete || added.Root != want || s.open(ref).Root != want {
		s.t.Fatalf("got %+v, want the root %s", added, want)
	}
	s.check(s.gc())
	s.wantOK(s.Verify(s.t.Context(), ref, store.VerifyOptions{}))
	s.wantGroups()
	s.wantEmpty("parts", "claims")
}

func (s *testStore) wantAbsent(ref string) {
	s.t.Helper()
	if _, err := s.Version(s.t.Context(), ref); !errors.Is(err, store.ErrNotFound) {
		s.t.Fatalf("%s: got %v, want no such version", ref, err)
	}
}

func (s *testStore) wantGroups(want ...string) {
	s.t.Helper()
	groups, err := s.Groups(s.t.Context())
	s.check(err)
	var got []string
	for _, g := range groups {
		got = append(got, fmt.Sprint(g.ID, g.MissingParts, g.ConflictingParts))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the unfinished groups are %q, want %q", got, want)
	}
}

func (s *testStore) wantEmpty(dirs ...string) {
	s.t.Helper()
	for _, dir := range dirs {
		if left, _ := os.ReadDir(filepath.Join(s.dir, dir)); len(left) > 0 {
			s.t.Errorf("%s/%s is left behind", dir, left[0].Name())
		}
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if message := err.Error() + "\n" + fault.Hint(err); !strings.Contains(message, word) {
			t.Errorf("%q does not say %q", message, word)
		}
	}
}

func valuesOf(t modeltest.Tensor) string {
	file := modeltest.Model{t}.Safetensors("BF16")
	return string(file[len(file)-2*len(t.Values):])
}

// shards returns three parts: two shards whose names do not show that they belong together, and their index.
func shards(m modeltest.Model) []folder {
	return []folder{
		{"left.safetensors": string(m[:1].Safetensors("BF16")), "config.json": "{}"},
		{"right.safetensors": string(m[1:].Safetensors("BF16")), "config.json": "{}"},
		{"model.safetensors.index.json": fmt.Sprintf(`{"weight_map": {%q: "left.safetensors", %q: "right.safetensors"}}`, m[0].Name, m[1].Name)},
	}
}

// eachFile makes a part of every file.
func eachFile(files folder) (parts []folder) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		parts = append(parts, folder{name: files[name]})
	}
	return parts
}

func distributed(m modeltest.Model) []folder {
	var items []ct.Item
	for i, t := range m {
		items = append(items, ct.Item{Name: t.Name, File: fmt.Sprintf("__%d_0.distcp", i%2), Content: ct.TorchVector(valuesOf(t))})
	}
	return eachFile(ct.Distributed(items...))
}
