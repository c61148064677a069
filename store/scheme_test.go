package store_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// scheme2Folder returns a folder whose weights only scheme 2 parses, since a trailer follows them.
func scheme2Folder(s *testStore, m modeltest.Model) string {
	dir := s.t.TempDir()
	s.check(os.WriteFile(filepath.Join(dir, "weights.dat"), append(m.Safetensors("BF16"), "trailer"...), 0o666))
	return dir
}

func (s *testStore) open(ref string) *store.Version {
	s.t.Helper()
	v, err := s.Version(s.t.Context(), ref)
	s.check(err)
	return v
}

// wantAdd adds dir, and demands a version of the given scheme that verifies.
func (s *testStore) wantAdd(dir, ref string, opts store.AddOptions, scheme int) *store.Added {
	s.t.Helper()
	added, err := s.Add(s.t.Context(), dir, ref, opts)
	s.check(err)
	if got := repo.Unwrap(s.open(ref)).Scheme; got != scheme {
		s.t.Errorf("%s has scheme %d, want %d", ref, got, scheme)
	}
	s.wantOK(s.Verify(s.t.Context(), ref, store.VerifyOptions{}))
	return added
}

func (s *testStore) wantOK(verdict *store.Verdict, err error) {
	s.t.Helper()
	s.check(err)
	if !verdict.OK {
		s.t.Errorf("got the problems %+v", verdict.Problems)
	}
}

// newFormat1Store has the folder as m:old, in scheme 1.
func newFormat1Store(t *testing.T) (s *testStore, dir string, added *store.Added) {
	s = newTestStore(t, modeltest.New(9, 0, 1))
	s.setFormat(1)
	s.check(s.Close())
	var err error
	s.Store, err = store.Open(t.Context(), s.dir)
	s.check(err)
	dir = scheme2Folder(s, modeltest.New(1, 1, 4))
	return s, dir, s.wantAdd(dir, "m:old", store.AddOptions{}, 1)
}

func TestOnlyNewContainersTakeScheme2(t *testing.T) {
	s, m := newTestStore(t), modeltest.New(1, 1, 4)
	s.wantAdd(m.Dir(t), "plain", store.AddOptions{}, 1)
	s.wantAdd(scheme2Folder(s, m), "trailed", store.AddOptions{}, 2)
	tree, err := s.open("trailed").Tree()
	s.check(err)
	proof, err := merkle.Prove(repo.Unwrap(s.open("trailed")).Source, tree.Root, tree.Sets[0].Name, tree.Sets[0].Tensors[0].Name, nil)
	s.check(err)
	if tree.Scheme != 2 || proof.Scheme != 2 {
		t.Errorf("the tree has scheme %d, and its proof %d", tree.Scheme, proof.Scheme)
	}
}

func TestFormat1StoreKeepsToScheme1(t *testing.T) {
	s, dir, old := newFormat1Store(t)
	if notes := strings.Join(old.Notes, "\n"); !strings.Contains(notes, "mstore upgrade") || !strings.Contains(notes, "weights.dat") {
		t.Errorf("the notes are %q", notes)
	}
	// What show and manifest say of the folder is in scheme 2, and still admits it.
	described, err := store.Attest(t.Context(), dir, store.AttestOptions{})
	s.check(err)
	manifest := filepath.Join(t.TempDir(), "manifest.json")
	s.check(os.WriteFile(manifest, described.Data, 0o666))
	for _, want := range []store.Expected{{Root: &described.Root}, {Manifest: manifest}} {
		s.wantAdd(dir, "m:old", store.AddOptions{Expected: want}, 1)
		_, err := s.Add(t.Context(), scheme2Folder(s, modeltest.New(2, 1, 4)), "other", store.AddOptions{Expected: want})
		if !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("other files gave %v", err)
		}
	}
}

func TestScheme1RootsOutliveAnUpgrade(t *testing.T) {
	s, dir, old := newFormat1Store(t)
	ctx := t.Context()
	_, err := s.Upgrade(ctx)
	s.check(err)
	described, err := s.open("m:old").Attest(store.AttestOptions{})
	s.check(err)
	manifest := filepath.Join(t.TempDir(), "manifest.json")
	s.check(os.WriteFile(manifest, described.Data, 0o666))

	other := scheme2Folder(s, modeltest.New(2, 1, 4))
	for _, want := range []store.Expected{{Root: &old.Root}, {Manifest: manifest}, {Version: s.open("m:old")}} {
		s.wantOK(store.VerifyFiles(ctx, dir, want, store.ReadOptions{}))
		if verdict, err := store.VerifyFiles(ctx, other, want, store.ReadOptions{}); err != nil || verdict.OK {
			t.Errorf("other files gave %+v and %v", verdict, err)
		}
		fresh := newTestStore(t)
		added := fresh.wantAdd(dir, "m", store.AddOptions{Expected: want}, 1)
		if added.Root != old.Root || added.NewBytes != added.LogicalBytes {
			t.Errorf("got %+v, want the root %s", added, old.Root)
		}
	}
	s.wantAdd(dir, "m:old", store.AddOptions{}, 1)
	if _, err := s.Add(ctx, other, "m:old", store.AddOptions{}); !errors.Is(err, store.ErrConflict) {
		t.Errorf("other files under the tag gave %v", err)
	}
	s.wantAdd(dir, "m:new", store.AddOptions{}, 2)
	for _, ref := range []string{"m:old", "m:new"} {
		out := t.TempDir()
		_, err := s.open(ref).Release(out, store.ReleaseOptions{})
		s.check(err)
		verdict, _, err := store.VerifyRelease(ctx, out, store.VerifyReleaseOptions{Root: &s.open(ref).Root})
		s.wantOK(verdict, err)
	}
}

func TestSameFilesAreIdenticalAcrossSchemes(t *testing.T) {
	s, dir, old := newFormat1Store(t)
	for path, want := range map[string]bool{dir: true, scheme2Folder(s, modeltest.New(2, 1, 4)): false} {
		plain, err := store.Hash(t.Context(), path, store.ReadOptions{})
		s.check(err)
		for _, pair := range [][2]*store.Version{{s.open("m:old"), plain}, {plain, s.open("m:old")}} {
			d, err := store.Diff(pair[0], pair[1])
			s.check(err)
			if d.Identical() != want || want && d.ChangedBytes > 0 {
				t.Errorf("got %+v, want identical: %v", d, want)
			}
		}
		older, root, err := repo.Unwrap(plain).InScheme(1)
		s.check(err)
		if older.Scheme != 1 || (root == old.Root) != want {
			t.Errorf("in scheme 1 it has scheme %d and the root %s", older.Scheme, root)
		}
	}
}
