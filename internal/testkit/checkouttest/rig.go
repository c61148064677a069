// Package checkouttest is what the tests of checkouts share.
package checkouttest

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/store"
)

// Files are the contents of a folder, by path.
type Files map[string]string

// A Rig is a store, and the folder that its versions go into.
type Rig struct {
	*testing.T
	Store *store.Store
	Dir   string
}

// New returns a Rig with an empty store.
func New(t *testing.T, dir string) *Rig {
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "store"))
	r := &Rig{t, s, dir}
	r.Must(err)
	t.Cleanup(func() { _ = s.Close() })
	return r
}

// Must ends the test at an error.
func (r *Rig) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Write puts files into a folder.
func (r *Rig) Write(dir string, contents Files) {
	r.Helper()
	for name, data := range contents {
		r.Must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o777))
		r.Must(os.WriteFile(filepath.Join(dir, name), []byte(data), 0o666))
	}
}

// Add stores files as a version.
func (r *Rig) Add(ref string, contents Files) *store.Version {
	r.Helper()
	dir := r.TempDir()
	r.Write(dir, contents)
	_, err := r.Store.Add(r.Context(), dir, ref, store.AddOptions{})
	r.Must(err)
	v, err := r.Store.Version(r.Context(), ref)
	r.Must(err)
	return v
}

// Checkout writes a version into the Rig's folder.
func (r *Rig) Checkout(v *store.Version, opts store.CheckoutOptions) error {
	_, err := v.Checkout(r.Dir, opts)
	return err
}

// WantFolder checks that the folder has these files and no others.
func (r *Rig) WantFolder(want Files) {
	r.Helper()
	got, folder := Files{}, os.DirFS(r.Dir)
	r.Must(fs.WalkDir(folder, ".", func(name string, d fs.DirEntry, err error) error {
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

// WantConflict checks that err is a conflict that has the text.
func (r *Rig) WantConflict(err error, text string) {
	r.Helper()
	if !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), text) {
		r.Fatalf("got %v, want a conflict that says %q", err, text)
	}
}
