package store_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/adrg/xdg"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/store"
)

// work does a day's work on a store that has m:1.
func (s *testStore) work() {
	s.t.Helper()
	s.addAs("Org/M:2", 2)
	s.setParity(true)
	_, err := s.Remove(s.t.Context(), []string{"m:1"}, store.RemoveOptions{})
	s.check(err)
	delete(s.models, "m:1")
	before := s.size()
	s.check(s.gc())
	if s.size() >= before {
		s.t.Error("gc freed nothing")
	}
	_, err = s.Usage(s.t.Context(), "")
	s.check(err)
	if r := s.repair(); r.Files > 0 {
		s.t.Errorf("repair found work: %+v", r.Mended)
	}
	s.wantWhole()
}

func TestLitterStopsNothingAndStays(t *testing.T) {
	for _, name := range []string{"@eaDir/file@SynoEAStream", "Thumbs.db", "desktop.ini", ".DS_Store"} {
		s := newTestStore(t)
		var litter []string
		drop := func(dir string) {
			path := filepath.Join(s.dir, dir, name)
			s.check(os.MkdirAll(filepath.Dir(path), 0o777))
			s.check(os.WriteFile(path, []byte("another program's"), 0o666))
			litter = append(litter, path)
		}
		drop(".") // even before there is a store
		s.addAs("m:1", 1)
		for _, dir := range []string{"packs", "versions", "names", "names/@m@", "claims", "deletes", "damaged", "parity", "tmp"} {
			drop(dir)
		}
		s.work()
		for _, path := range litter {
			if _, err := os.Stat(path); err != nil {
				t.Error(err)
			}
		}
	}
}

// A caseChanging is a disk that finds a file under any case, and lists it in one.
type caseChanging struct {
	backend.Backend
	toCase func(string) string
}

func (c caseChanging) List(ctx context.Context, dir string) ([]backend.Info, error) {
	infos, err := c.Backend.List(ctx, dir)
	for i := range infos {
		infos[i].Name = c.toCase(infos[i].Name)
	}
	return infos, err
}

func TestADiskMayChangeTheCaseOfNames(t *testing.T) {
	for _, toCase := range []func(string) string{strings.ToLower, strings.ToUpper} {
		s := newTestStore(t)
		r, err := repo.OpenBackend(t.Context(), s.dir, caseChanging{backend.NewFolder(s.dir), toCase})
		s.check(err)
		s.Store = repo.As[store.Store](r)
		s.addAs("m:1", 1)
		s.work()
	}
}

func TestVerifyNeedsNoTemporaryFolder(t *testing.T) {
	s := newTestStore(t)
	s.addAs("m:1", 1)
	nowhere := filepath.Join(s.largest("packs"), "beneath a file")
	t.Cleanup(xdg.Reload)
	for _, variable := range []string{"TMPDIR", "XDG_CACHE_HOME"} {
		t.Setenv(variable, nowhere)
		xdg.Reload()
		s.repair()
	}
	if left, err := fs.ReadDir(os.DirFS(s.dir), "tmp"); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestDamageRebuildsTheIndexOnce(t *testing.T) {
	s := newTestStore(t)
	s.addAs("m:1", 1)
	s.edit(s.largest("packs"), func(data []byte) []byte { clear(data[1000:1100]); return data })
	rebuilds := func(reads int) (n int) {
		for range reads {
			old, err := os.Open(filepath.Join(s.dir, "index.db")) // open, so that no new file gets its number
			s.check(err)
			defer old.Close()
			v, err := s.Version(t.Context(), "m")
			s.check(err)
			if _, err := v.Checkout(t.TempDir(), store.CheckoutOptions{}); !errors.Is(err, store.ErrCorrupt) {
				t.Fatal(err)
			}
			before, _ := old.Stat()
			if after, _ := os.Stat(old.Name()); !os.SameFile(before, after) {
				n++
			}
		}
		return n
	}
	if n := rebuilds(3); n > 1 {
		t.Errorf("new damage made %d rebuilds", n)
	}
	var err error
	s.Store, err = store.Open(t.Context(), s.dir)
	s.check(err)
	if n := rebuilds(1); n > 0 {
		t.Error("damage that was marked made a rebuild")
	}
}
