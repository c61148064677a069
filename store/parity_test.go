package store_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// reopen makes s a new process's view of its store, with no index.
func (s *testStore) reopen() {
	s.check(s.Close())
	s.check(os.RemoveAll(filepath.Join(s.dir, "index.db")))
	var err error
	s.Store, err = store.Open(s.t.Context(), s.dir)
	s.check(err)
}

// clone returns a copy of the store.
func (s *testStore) clone(t *testing.T) *testStore {
	c := newTestStore(t)
	c.models = s.models
	c.check(os.CopyFS(c.dir, os.DirFS(s.dir)))
	c.reopen()
	return c
}

// largest returns the path of the largest file in one of the store's folders.
func (s *testStore) largest(folder string) (path string) {
	entries, err := os.ReadDir(filepath.Join(s.dir, folder))
	s.check(err)
	var most int64
	for _, e := range entries {
		info, err := e.Info()
		s.check(err)
		if info.Size() > most {
			path, most = filepath.Join(s.dir, folder, e.Name()), info.Size()
		}
	}
	return path
}

func (s *testStore) edit(path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	s.check(err)
	s.check(os.WriteFile(path, change(data), 0o666))
}

func (s *testStore) verify() *store.Verdict {
	v, err := s.Verify(s.t.Context(), "", store.VerifyOptions{})
	s.check(err)
	return v
}

// repair demands that nothing is left to say afterwards.
func (s *testStore) repair() *store.Repaired {
	s.t.Helper()
	r, err := s.Repair(s.t.Context(), store.RepairOptions{})
	s.check(err)
	if !r.OK || len(r.Notes) > 0 {
		s.t.Fatalf("after a repair: %+v", r)
	}
	return r
}

func (s *testStore) setParity(on bool) *store.Parity {
	p, err := s.SetParity(s.t.Context(), on, store.ParityOptions{})
	s.check(err)
	return p
}

// wantParity demands a parity file for each pack, and no other.
func (s *testStore) wantParity() *store.Parity {
	s.t.Helper()
	p, err := s.Parity(s.t.Context())
	s.check(err)
	files, err := os.ReadDir(filepath.Join(s.dir, "parity"))
	s.check(err)
	if !p.On || p.ProtectedPacks != p.Packs || len(files) != p.Packs+1 {
		s.t.Fatalf("%d files, and %+v", len(files), p)
	}
	return p
}

func TestParityHealsAFullPack(t *testing.T) {
	const run = 64 << 10
	base := modeltest.New(1, 10, 1100)
	start := newTestStore(t, base)
	start.setParity(true) // for the packs that exist, and those that come
	start.check(start.add(base.Tune(1, 2e-4)))
	if p := start.wantParity(); p.ParityBytes*100 > 3*p.PackBytes || p.PackBytes < 8<<20 {
		t.Errorf("parity takes %d bytes for %d", p.ParityBytes, p.PackBytes)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	wipe := func(at func(size int) int) func([]byte) []byte {
		return func(data []byte) []byte {
			clear(data[at(len(data)):][:run])
			return data
		}
	}
	for _, c := range []struct {
		name string
		harm func([]byte) []byte
	}{
		{"the header", wipe(func(int) int { return 0 })},
		{"the middle", wipe(func(size int) int { return rng.IntN(size - run) })},
		{"the nodes and the table", wipe(func(size int) int { return size - run })},
		{"a lost end", func(data []byte) []byte { return data[:len(data)-run] }},
		{"eight bits", func(data []byte) []byte {
			for _, at := range []int{7, len(data) - 3, len(data) - 100, len(data) - 101} {
				data[at] ^= 2
			}
			for range 4 {
				data[rng.IntN(len(data))] ^= 1 << rng.IntN(8)
			}
			return data
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := start.clone(t)
			s.edit(s.largest("packs"), c.harm)
			s.wantWhole() // before any repair
			if s.verify().OK {
				t.Error("verify keeps the damage quiet")
			}
			if r := s.repair(); r.FromParity == 0 || r.DeletedPacks != 1 {
				t.Errorf("%+v", r.Mended)
			}
			s.wantParity()
			s.setParity(false)
			s.reopen()
			s.wantWhole()
		})
	}
}

func TestParityHealsASectorThatTheDiskRefuses(t *testing.T) {
	s := newTestStore(t, modeltest.New(1, 2, 200))
	s.setParity(true)
	disk := badSector{backend.NewFolder(s.dir), "packs/" + filepath.Base(s.largest("packs")), 100 << 10}
	r, err := repo.OpenBackend(t.Context(), s.dir, disk)
	s.check(errors.Join(err, s.Close()))
	s.Store = repo.As[store.Store](r)
	s.wantWhole()
	if r := s.repair(); r.FromParity != 1 || r.DeletedPacks != 1 {
		t.Errorf("%+v", r.Mended)
	}
	s.wantWhole()
}

// A badSector is a disk that cannot read one byte of one file.
type badSector struct {
	backend.Backend
	file   string
	offset int64
}

func (b badSector) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	err := b.Backend.ReadAt(ctx, name, p, offset)
	if err == nil && name == b.file && offset <= b.offset && b.offset < offset+int64(len(p)) {
		clear(p)
		return syscall.EIO
	}
	return err
}

func TestParityStaysInStep(t *testing.T) {
	base := modeltest.New(1, 1, 32)
	s, ctx := newTestStore(t), t.Context()
	s.setParity(true)
	for _, m := range []modeltest.Model{base, base.Tune(1, 2e-4, "layers.0.mlp.weight"), modeltest.New(2, 1, 32)} {
		s.check(s.add(m))
	}
	_, err := s.Remove(ctx, []string{"m0", "m2"}, store.RemoveOptions{All: true})
	s.check(err)
	s.check(os.Remove(s.largest("parity"))) // as if the first release had written that pack
	if _, err := s.GC(ctx, store.GCOptions{}); err != nil {
		t.Fatal(err)
	}
	s.wantParity()

	s.edit(s.largest("parity"), func(data []byte) []byte { return data[:len(data)/2] })
	if v := s.verify(); !v.OK || len(v.Notes) != 1 || !strings.Contains(v.Notes[0], "parity") {
		t.Errorf("with damaged parity: %+v", v)
	}
	s.repair()
	if p := s.setParity(false); p.On || p.ParityBytes != 0 {
		t.Errorf("after turning it off: %+v", p)
	}

	s.edit(s.largest("packs"), func(data []byte) []byte { data[100]++; return data })
	if _, err := s.SetParity(ctx, true, store.ParityOptions{}); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("parity over damaged bytes gives %v", err)
	}
}
