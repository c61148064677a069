package store_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// merge copies another store's files in, as a sync tool does. clash says what becomes of a file whose name is taken.
func (s *testStore) merge(other *testStore, clash func(name string) string) {
	s.check(fs.WalkDir(os.DirFS(other.dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || strings.HasPrefix(name, "index") {
			return err
		}
		theirs, err := os.ReadFile(filepath.Join(other.dir, name))
		if ours, taken := os.ReadFile(filepath.Join(s.dir, name)); taken == nil && !bytes.Equal(ours, theirs) {
			name = clash(name)
		}
		if err != nil || name == "" {
			return err
		}
		return errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o777), os.WriteFile(filepath.Join(s.dir, name), theirs, 0o666))
	}))
	s.reopen()
}

func (s *testStore) addAs(ref string, seed uint64) *store.Added {
	s.models[ref] = modeltest.New(seed, 1, 4).Dir(s.t)
	added, err := s.Add(s.t.Context(), s.models[ref], ref, store.AddOptions{})
	s.check(err)
	return added
}

func (s *testStore) gc() error {
	_, err := s.GC(s.t.Context(), store.GCOptions{})
	return err
}

func TestAMergeOfTwoCopiesLosesNoVersion(t *testing.T) {
	for tool, clash := range map[string]func(string) string{
		"renames":    func(name string) string { return name + ".sync-conflict-20250101-101010-ABCDEFG" },
		"drops":      func(string) string { return "" },
		"overwrites": func(name string) string { return name },
	} {
		t.Run(tool, func(t *testing.T) {
			s := newTestStore(t)
			s.addAs("m:1", 1)
			laptop := s.clone(t)
			s.addAs("m:2", 2)
			laptop.addAs("m:3", 3)
			laptop.addAs("m:4", 4) // its entry meets no other
			s.merge(laptop, clash)

			before := s.size()
			if err := s.gc(); !errors.Is(err, store.ErrCorrupt) || s.size() != before {
				t.Errorf("gc gave %v, and left %d of %d bytes", err, s.size(), before)
			}
			if s.verify().OK {
				t.Error("verify passes")
			}
			if r := s.repair(); len(r.Restored) != 1 || len(r.Losses) != 0 {
				t.Errorf("%+v", r.Mended)
			}
			s.check(s.gc())
			s.models["m"] = s.models["m:4"] // latest has not moved
			s.wantWhole()
		})
	}
}

func TestAMergeTellsOfTagsThatItLost(t *testing.T) {
	s := newTestStore(t)
	s.addAs("m:1", 1)
	laptop := s.clone(t)
	s.addAs("m:2", 2)
	theirs := laptop.addAs("m:2", 3)
	s.addAs("m:3", 4)
	_, err := laptop.Tag(t.Context(), "m:1", "m:best", store.TagOptions{})
	s.check(err)
	s.merge(laptop, func(name string) string { return name + " (conflicted copy)" })
	r, err := s.Repair(t.Context(), store.RepairOptions{})
	s.check(err)
	if !r.OK || len(r.Losses) != 1 || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "00000003 (conflicted copy) has a tag") {
		t.Errorf("%+v", r)
	}
	_, err = s.Version(t.Context(), "m@"+theirs.Root.String())
	s.check(err)
}

func TestAnAddThatLostARaceLeavesNoRecord(t *testing.T) {
	s := newTestStore(t)
	s.addAs("m:1", 1)
	var once sync.Once
	r, err := repo.OpenBackend(t.Context(), s.dir, backend.NewInterceptedFolder(s.dir, func(step backend.Step, do func() error) error {
		if strings.HasPrefix(step.To, "names/") {
			once.Do(func() { s.addAs("m:2", 2) })
		}
		return do()
	}))
	s.check(err)
	defer r.Close()
	_, err = repo.As[store.Store](r).Add(t.Context(), modeltest.New(3, 1, 4).Dir(t), "m:2", store.AddOptions{})
	if !errors.Is(err, store.ErrConflict) {
		t.Fatalf("the loser got %v", err)
	}
	s.check(s.gc())
	s.wantWhole()
}
