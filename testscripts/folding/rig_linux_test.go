// Package folding tests checkouts onto disks that take two names for one, which it mounts with FUSE.
package folding

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

// files are the contents of a folder, by path.
type files map[string]string

// A rig is a store, and the folder that its versions go into.
type rig struct {
	*testing.T
	store *store.Store
	dir   string
}

func newRig(t *testing.T, dir string) *rig {
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "store"))
	r := &rig{t, s, dir}
	r.must(err)
	t.Cleanup(func() { _ = s.Close() })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(dir string, contents files) {
	r.Helper()
	for name, data := range contents {
		r.must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		r.must(os.WriteFile(filepath.Join(dir, name), []byte(data), 0o666))
	}
}

func (r *rig) add(ref string, contents files) *store.Version {
	r.Helper()
	dir := r.TempDir()
	r.write(dir, contents)
	_, err := r.store.Add(r.Context(), dir, ref, store.AddOptions{})
	r.must(err)
	v, err := r.store.Version(r.Context(), ref)
	r.must(err)
	return v
}

func (r *rig) checkout(v *store.Version, opts store.CheckoutOptions) error {
	_, err := v.Checkout(r.dir, opts)
	return err
}

func (r *rig) wantFolder(want files) {
	r.Helper()
	got, folder := files{}, os.DirFS(r.dir)
	r.must(fs.WalkDir(folder, ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, name)
		got[name] = string(data)
		return err
	}))
	if !maps.Equal(got, want) {
		r.Fatalf("the folder has %+q, want %+q", got, want)
	}
}

func (r *rig) wantConflict(err error, text string) {
	r.Helper()
	if !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), text) {
		r.Fatalf("got %v, want a conflict that says %q", err, text)
	}
}
