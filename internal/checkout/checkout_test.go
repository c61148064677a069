package checkout_test

import (
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/checkouttest"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

type files = checkouttest.Files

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
			r := checkouttest.New(t, t.TempDir())
			before := files{"replaced": "old!", "kept": "same", "left": "old?", "tree/leaf": "leaf"}
			after := files{"replaced": "new!", "kept": "same", "new": "new", "tree": "flat", "folder/f": "f", "model.onnx": "m"}
			r.Must(r.Checkout(r.Add("m:1", before), store.CheckoutOptions{}))
			err := r.Checkout(r.Add("m:2", after), store.CheckoutOptions{Progress: whileWriting(func() {
				info, err := os.Stat(filepath.Join(r.Dir, name))
				if name == "kept" {
					r.Write(r.Dir, files{name: "mine, and longer"})
					return
				}
				r.Write(r.Dir, files{name: "mine"})
				if err == nil { // the edit keeps the size and the time
					r.Must(os.Chtimes(filepath.Join(r.Dir, name), info.ModTime(), info.ModTime()))
				}
			})})
			want := before
			if name == "left" { // it is not in the way, so it stays as the user's
				r.Must(err)
				want = after
			} else {
				r.WantConflict(err, `"`+name+`" appeared or changed`)
			}
			want[name] = "mine"
			if name == "kept" {
				want[name] = "mine, and longer"
			}
			r.WantFolder(want)
		})
	}
}

func TestAFileThatAppearsAtTheLinkIsNotLost(t *testing.T) {
	r := checkouttest.New(t, t.TempDir())
	if os.Symlink("a", filepath.Join(t.TempDir(), "b")) != nil {
		t.Skip("no symbolic links")
	}
	link := filepath.Join(r.Dir, "current")
	_, err := r.Add("m", files{"f": "f"}).Checkout(link, store.CheckoutOptions{Atomic: true, Progress: whileWriting(func() {
		r.Write(r.Dir, files{"current": "mine"})
	})})
	r.WantConflict(err, "is not a link")
	if data, err := os.ReadFile(link); string(data) != "mine" {
		t.Fatalf("the file has %q: %v", data, err)
	}
}

func TestATreeThatMisstatesASumVouchesForNothing(t *testing.T) {
	r := checkouttest.New(t, t.TempDir())
	mine := files{"f": "mine"}
	r.Write(r.Dir, mine)
	tree, err := r.Add("honest", files{"f": "else"}).Tree()
	r.Must(err)
	tree.Files[0].SHA256 = merkle.Sum([]byte("mine"))
	nodes, err := merkle.Build(tree)
	r.Must(err)
	w, err := repo.Of(r.Store).NewWriter(t.Context())
	r.Must(err)
	r.Must(w.Commit(tree, nodes, nil, repo.Naming{Name: "m", Tags: []string{"latest"}}))
	w.Close()

	next := r.Add("m", files{"f": "next"})
	r.WantConflict(r.Checkout(next, store.CheckoutOptions{}), "its stored copy is damaged")
	r.WantFolder(mine)

	// The search meets the false claim first, and goes on to a true one.
	r.Add("backup", files{"elsewhere/g": "mine"})
	r.Must(r.Checkout(next, store.CheckoutOptions{}))
	r.WantFolder(files{"f": "next"})
}

func TestPlainFilesCannotBringAnythingBack(t *testing.T) {
	r := checkouttest.New(t, t.TempDir())
	r.Must(r.Checkout(r.Add("m", files{"f": "old"}), store.CheckoutOptions{}))
	dir := t.TempDir()
	r.Write(dir, files{"f": "new"})
	plain, err := store.Hash(t.Context(), dir, store.ReadOptions{})
	r.Must(err)
	r.WantConflict(r.Checkout(plain, store.CheckoutOptions{}), `"f" differs`)
	r.WantFolder(files{"f": "old"})
}
