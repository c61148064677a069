package store_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func (s *testStore) setFormat(version int) {
	b := backend.NewFolder(s.dir)
	s.check(b.Delete(s.t.Context(), "format"))
	s.check(backend.PutSealed(s.t.Context(), b, "format", struct {
		Version int    `json:"mstore"`
		ID      string `json:"id"`
	}{version, "test"}))
}

// rewritePack writes the store's largest pack again under a new name, with sound checksums.
func (s *testStore) rewritePack(change func(*pack.Entry, []byte)) {
	ctx, b, path := s.t.Context(), backend.NewFolder(s.dir), s.largest("packs")
	data, err := os.ReadFile(path)
	s.check(err)
	name, _ := pack.ParseName(filepath.Base(path))
	table, err := pack.ReadTable(ctx, b, name, int64(len(data)))
	s.check(err)
	w, err := pack.Create(ctx, b, pack.Owner{1}, 1)
	s.check(err)
	for _, e := range table.Entries {
		payload := data[e.Offset:][:e.Stored]
		change(&e, payload)
		e.CRC = pack.Checksum(payload)
		_, err = w.Add(e, payload)
		s.check(err)
	}
	s.check(errors.Join(w.Finish(), w.Upload.Publish(), os.Remove(path)))
}

// files returns the SHA-256 of every file but the caches.
func (s *testStore) files() map[string]merkle.ID {
	sums, err := modeltest.Sums(s.dir)
	s.check(err)
	maps.DeleteFunc(sums, func(name string, _ merkle.ID) bool { return strings.HasPrefix(name, "index") })
	return sums
}

func TestWhatIsTooNewIsLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*testStore)
		reads  bool
	}{
		"a method": {change: func(s *testStore) {
			s.rewritePack(func(e *pack.Entry, payload []byte) {
				if e.Kind == pack.Chunk {
					e.Method, payload[0] = 40, 40
				}
			})
		}},
		"a pack's header": {reads: true, change: func(s *testStore) {
			s.edit(s.largest("packs"), func(data []byte) []byte { data[7] = 40; return data })
		}},
		"a whole pack": {change: func(s *testStore) {
			s.edit(s.largest("packs"), func([]byte) []byte { return []byte("MSPACK\x00\x28 and then another layout") })
		}},
		"a log entry": {change: func(s *testStore) {
			s.check(backend.PutSealed(s.t.Context(), backend.NewFolder(s.dir), "names/@m@/00000002", catalog.Entry{Op: "later"}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, ctx := newTestStore(t), t.Context()
			s.addAs("m:1", 1)
			c.change(s)
			s.reopen()
			before := s.files()
			v, errRead := s.Version(ctx, "m")
			if errRead == nil {
				_, errRead = v.Checkout(t.TempDir(), store.CheckoutOptions{})
			}
			_, errVerify := s.Verify(ctx, "", store.VerifyOptions{})
			_, errRepair := s.Repair(ctx, store.RepairOptions{})
			errs := []error{errVerify, errRepair}
			if !c.reads {
				errs = append(errs, errRead, s.gc())
			}
			for i, err := range errs {
				if !errors.Is(err, store.ErrTooNew) || errors.Is(err, store.ErrCorrupt) {
					t.Errorf("command %d gives %v", i, err)
				}
			}
			if !maps.Equal(before, s.files()) {
				t.Error("the store has changed")
			}
			if _, err := s.Remove(ctx, []string{"m:1"}, store.RemoveOptions{}); err == nil && (s.gc() == nil || s.size() == 0) {
				t.Error("gc collected it")
			}
		})
	}
}

func TestAnOpenStoreNoticesALaterFormat(t *testing.T) {
	s, ctx := newTestStore(t), t.Context()
	s.addAs("m:1", 1)
	s.setFormat(repo.FormatVersion + 1)
	before := s.files()
	_, errAdd := s.Add(ctx, modeltest.New(2, 1, 4).Dir(t), "m:2", store.AddOptions{})
	_, errRemove := s.Remove(ctx, []string{"m:1"}, store.RemoveOptions{})
	_, errRepair := s.Repair(ctx, store.RepairOptions{})
	_, errUpgrade := s.Upgrade(ctx)
	_, errParity := s.SetParity(ctx, true, store.ParityOptions{})
	for i, err := range []error{errAdd, errRemove, errRepair, errUpgrade, errParity, s.gc()} {
		if !errors.Is(err, store.ErrTooNew) {
			t.Errorf("command %d gives %v", i, err)
		}
	}
	if !maps.Equal(before, s.files()) {
		t.Error("the store has changed")
	}
}

func TestUpgradeMayStopAtAnyStep(t *testing.T) {
	start := newTestStore(t)
	start.addAs("m:1", 1)
	start.setFormat(1)
	start.reopen()
	start.addAs("m:2", 2)
	if repo.Of(start.Store).Format() != 1 {
		t.Fatal("a write has changed the format")
	}
	for steps, finished := 0, false; !finished; steps++ {
		s, left := start.clone(t), steps
		r, err := repo.OpenBackend(t.Context(), s.dir, backend.NewInterceptedFolder(s.dir, func(step backend.Step, do func() error) error {
			if step.Kind == backend.StepRename || step.Kind == backend.StepRemove {
				left--
			}
			if left < 0 {
				return syscall.EIO
			}
			return do()
		}))
		s.check(err)
		_, err = repo.As[store.Store](r).Upgrade(context.Background())
		finished = err == nil
		s.check(r.Close())

		s.wantWhole() // in a process that was running all along
		s.reopen()
		s.wantWhole()
		u, err := s.Upgrade(t.Context())
		s.check(err)
		if models, err := s.Models(t.Context()); u.Format != 2 || finished && u.Changed || len(models) != 1 || !s.verify().OK || s.size() != start.size() {
			t.Errorf("after %d steps: %+v, %v, %v", steps, u, models, err)
		}
		if _, err := os.Stat(filepath.Join(s.dir, "format.next")); err == nil {
			t.Errorf("after %d steps a file is left over", steps)
		}
	}
}
