package checkout_test

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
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

// whileWriting returns a Progress that runs do once, after the plan is made and before any file is in place.
func whileWriting(do func()) store.Progress {
	done := false
	return func(phase string, _, _ int64) {
		if phase == "writing" && !done {
			done = true
			do()
		}
	}
}

func TestChangesDuringACheckoutAreNotLost(t *testing.T) {
	for _, name := range []string{"replaced", "new", "kept", "left", "tree/leaf", "tree/added", "folder", "other.gguf"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, t.TempDir())
			before := files{"replaced": "old!", "kept": "same", "left": "old?", "tree/leaf": "leaf"}
			after := files{"replaced": "new!", "kept": "same", "new": "new", "tree": "flat", "folder/f": "f", "model.onnx": "m"}
			r.must(r.checkout(r.add("m:1", before), store.CheckoutOptions{}))
			err := r.checkout(r.add("m:2", after), store.CheckoutOptions{Progress: whileWriting(func() {
				info, err := os.Stat(filepath.Join(r.dir, name))
				if name == "kept" {
					r.write(r.dir, files{name: "mine, and longer"})
					return
				}
				r.write(r.dir, files{name: "mine"})
				if err == nil { // the edit keeps the size and the time
					r.must(os.Chtimes(filepath.Join(r.dir, name), info.ModTime(), info.ModTime()))
				}
			})})
			want := before
			if name == "left" { // it is not in the way, so it stays as the user's
				r.must(err)
				want = after
			} else {
				r.wantConflict(err, `"`+name+`" appeared or changed`)
			}
			want[name] = "mine"
			if name == "kept" {
				want[name] = "mine, and longer"
			}
			r.wantFolder(want)
		})
	}
}

func TestAFileThatAppearsAtTheLinkIsNotLost(t *testing.T) {
	r := newRig(t, t.TempDir())
	if os.Symlink("a", filepath.Join(t.TempDir(), "b")) != nil {
		t.Skip("no symbolic links")
	}
	link := filepath.Join(r.dir, "current")
	_, err := r.add("m", files{"f": "f"}).Checkout(link, store.CheckoutOptions{Atomic: true, Progress: whileWriting(func() {
		r.write(r.dir, files{"current": "mine"})
	})})
	r.wantConflict(err, "is not a link")
	if data, err := os.ReadFile(link); string(data) != "mine" {
		t.Fatalf("the file has %q: %v", data, err)
	}
}

func TestATreeThatMisstatesASumVouchesForNothing(t *testing.T) {
	r := newRig(t, t.TempDir())
	mine := files{"f": "mine"}
	r.write(r.dir, mine)
	tree, err := r.add("honest", files{"f": "else"}).Tree()
	r.must(err)
	tree.Files[0].SHA256 = merkle.Sum([]byte("mine"))
	nodes, err := merkle.Build(tree)
	r.must(err)
	w, err := repo.Of(r.store).NewWriter(t.Context())
	r.must(err)
	r.must(w.Commit(tree, nodes, nil, repo.Naming{Name: "m", Tags: []string{"latest"}}))
	w.Close()

	next := r.add("m", files{"f": "next"})
	r.wantConflict(r.checkout(next, store.CheckoutOptions{}), "its stored copy is damaged")
	r.wantFolder(mine)

	// The search meets the false claim first, and goes on to a true one.
	r.add("backup", files{"elsewhere/g": "mine"})
	r.must(r.checkout(next, store.CheckoutOptions{}))
	r.wantFolder(files{"f": "next"})
}

func TestPlainFilesCannotBringAnythingBack(t *testing.T) {
	r := newRig(t, t.TempDir())
	r.must(r.checkout(r.add("m", files{"f": "old"}), store.CheckoutOptions{}))
	dir := t.TempDir()
	r.write(dir, files{"f": "new"})
	plain, err := store.Hash(t.Context(), dir, store.ReadOptions{})
	r.must(err)
	r.wantConflict(r.checkout(plain, store.CheckoutOptions{}), `"f" differs`)
	r.wantFolder(files{"f": "old"})
}
