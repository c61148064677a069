package store_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// newRun returns a store with the steps run:s1 and on. Each has weights, and twice as much optimizer state.
func newRun(t *testing.T, steps int) *testStore {
	s, weights := newTestStore(t), modeltest.New(1, 2, 32)
	for i := 1; i <= steps; i++ {
		ref := fmt.Sprint("run:s", i)
		weights = weights.Tune(uint64(i), 2e-4)
		s.models[ref] = weights.Dir(t)
		s.check(os.WriteFile(filepath.Join(s.models[ref], "optimizer.safetensors"), modeltest.New(uint64(100+i), 2, 32).Safetensors("F32"), 0o666))
		_, err := s.Add(t.Context(), s.models[ref], ref, store.AddOptions{Message: ref, Labels: map[string]string{"step": fmt.Sprint(i)}})
		s.check(err)
	}
	return s
}

func (s *testStore) versions(name string) []store.Info {
	s.t.Helper()
	infos, err := s.Versions(s.t.Context(), name)
	s.check(err)
	return infos
}

func (s *testStore) wantVersions(name string, want []store.Info) {
	s.t.Helper()
	if got := s.versions(name); !reflect.DeepEqual(got, want) {
		s.t.Fatalf("%s has\n%+v\nand should have\n%+v", name, got, want)
	}
}

func (s *testStore) slim() *store.Removed {
	s.t.Helper()
	r, err := s.Prune(s.t.Context(), "run", store.PruneOptions{KeepLast: 1, Slim: []string{"optimizer*"}})
	s.check(err)
	return r
}

func (s *testStore) undo() error {
	_, err := s.Undo(s.t.Context(), "run", store.UndoOptions{})
	return err
}

func (s *testStore) rm(refs ...string) {
	s.t.Helper()
	_, err := s.Remove(s.t.Context(), refs, store.RemoveOptions{All: true})
	s.check(err)
}

func (s *testStore) gcKeeping(age time.Duration) *store.Collected {
	s.t.Helper()
	c, err := s.GC(s.t.Context(), store.GCOptions{KeepRemoved: age})
	s.check(err)
	return c
}

// watched returns the same store as another process has it, with each step shown to watch first.
func (s *testStore) watched(watch func(backend.Step)) *store.Store {
	r, err := repo.OpenBackend(s.t.Context(), s.dir, backend.NewInterceptedFolder(s.dir, func(step backend.Step, do func() error) error {
		watch(step)
		return do()
	}))
	s.check(err)
	s.t.Cleanup(func() { s.check(r.Close()) })
	return repo.As[store.Store](r)
}

func TestUndoWalksBackThroughEveryKindOfChange(t *testing.T) {
	s, ctx := newRun(t, 5), t.Context()
	_, err := s.Label(ctx, "run:s2", store.LabelOptions{Set: map[string]string{"eval": "0.7"}, Remove: []string{"step"}})
	s.check(err)
	tag := func(ref, to string) {
		_, err := s.Tag(ctx, ref, to, store.TagOptions{Force: true})
		s.check(err)
	}
	tag("run:s2", "run:v1")
	var states [][]store.Info
	for _, change := range []func(){
		func() { tag("run:s3", "run:v1") },
		func() { tag("run:s4", "run:latest") },
		func() { s.rm("run:v1") },
		func() { s.rm("run:s4") },
		func() { s.slim() },
		func() {
			_, err := s.Prune(ctx, "run", store.PruneOptions{KeepEvery: 2})
			s.check(err)
		},
		func() { s.rm("run") },
	} {
		states = append(states, s.versions("run"))
		change()
		if c := s.gcKeeping(time.Hour); len(c.Final) > 0 {
			t.Fatalf("gc made %v final", c.Final)
		}
	}
	for _, want := range slices.Backward(states) {
		s.check(s.undo())
		s.wantVersions("run", want)
	}
	if err := s.undo(); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("with nothing left, undo gives %v", err)
	}
	s.check(s.gc())
	s.wantWhole()
	if v := s.verify(); !v.OK {
		t.Error(v.Problems)
	}
}

func TestGCMakesARemovalFinalOnceItIsOld(t *testing.T) {
	s := newRun(t, 2)
	gone := s.versions("run")[1].Root
	s.rm("run:s1")
	if c := s.gcKeeping(time.Hour); c.KeptRemoved != 1 || c.FreedBytes != 0 {
		t.Errorf("%+v", c)
	}
	if c := s.gcKeeping(time.Nanosecond); !slices.Equal(c.Final, []string{"run@" + gone.Short()}) || c.FreedBytes == 0 {
		t.Errorf("%+v", c)
	}
	if c := s.gcKeeping(time.Hour); c.KeptRemoved+len(c.Final) > 0 {
		t.Errorf("%+v", c)
	}
	want := s.versions("run")
	if err := s.undo(); !errors.Is(err, store.ErrNotFound) || !strings.Contains(err.Error(), "run:s1 final") {
		t.Errorf("undo gives %v", err)
	}
	s.wantVersions("run", want)
}

// An interrupted gc leaves a removed version's record, and some of its data.
func TestGCDoesNotStopAtARemovalThatIsHalfGone(t *testing.T) {
	s := newRun(t, 2)
	s.rm("run:s1")
	records := t.TempDir()
	s.check(os.CopyFS(records, os.DirFS(filepath.Join(s.dir, "versions"))))
	s.check(s.gc())
	s.check(os.RemoveAll(filepath.Join(s.dir, "versions")))
	s.check(os.CopyFS(filepath.Join(s.dir, "versions"), os.DirFS(records)))
	if err := s.undo(); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("undo gives %v", err)
	}
	if c := s.gcKeeping(time.Hour); len(c.Final) != 1 || c.KeptRemoved != 0 {
		t.Errorf("%+v", c)
	}
}

func TestSlimKeepsAllButTheFiles(t *testing.T) {
	s := newRun(t, 3)
	want, before := s.versions("run"), s.size()
	var dropped int64
	for i, v := range s.slim().Slimmed {
		dir := s.models[v.Ref]
		s.check(os.Remove(filepath.Join(dir, "optimizer.safetensors")))
		rest, err := store.Hash(t.Context(), dir, store.ReadOptions{})
		s.check(err)
		w := &want[2-i]
		w.SlimOf, w.Root, w.LogicalBytes, dropped = w.Root, rest.Root, rest.LogicalBytes, dropped+v.DroppedBytes
	}
	s.wantVersions("run", want)
	s.check(s.gc())
	if freed := before - s.size(); dropped == 0 || freed < dropped*3/4 {
		t.Errorf("gc freed %d bytes for files of %d", freed, dropped)
	}
	if again := s.slim(); len(again.Slimmed)+len(again.Versions) > 0 {
		t.Errorf("a second run did %+v", again)
	}
	s.wantWhole()
}

// Without its rival, a file's weight set has another name.
func TestSlimGivesTheRootThatAnAddWould(t *testing.T) {
	s, m := newTestStore(t), modeltest.New(1, 1, 4)
	dir := m.Dir(t)
	s.check(os.WriteFile(filepath.Join(dir, "model.sft"), m.Tune(1, 1e-3).Safetensors("BF16"), 0o666))
	_, err := s.Add(t.Context(), dir, "run:s1", store.AddOptions{})
	s.check(err)
	s.addAs("run:s2", 2)
	_, err = s.Prune(t.Context(), "run", store.PruneOptions{KeepLast: 1, Slim: []string{"model.safetensors"}})
	s.check(err)
	want, err := store.Hash(t.Context(), dir, store.ReadOptions{Filter: store.Filter{Exclude: []string{"model.safetensors"}}})
	s.check(err)
	if got := s.versions("run")[1].Root; got != want.Root || !s.verify().OK {
		t.Errorf("the slim version is %s, and should be %s", got, want.Root)
	}
}

// spoilTensors overwrites the stored form of the tensors in the middle of a version's files.
// A parser looks at each file's first and last bytes.
func (s *testStore) spoilTensors(ref string) {
	v, err := s.Version(s.t.Context(), ref)
	s.check(err)
	tree, err := v.Tree()
	s.check(err)
	view := repo.Of(s.Store).View(s.t.Context())
	for _, set := range tree.Sets {
		for _, tensor := range set.Tensors {
			if !strings.HasPrefix(tensor.Name, "layers.0.") {
				continue
			}
			chain, err := view.Chain(tensor.Chunks[0].ID)
			s.check(err)
			path := filepath.Join(s.dir, chain[0].Pack.Path())
			data, err := os.ReadFile(path)
			s.check(err)
			copy(data[chain[0].Offset:][:chain[0].Stored], "spoiled")
			s.check(errors.Join(os.Remove(path), os.WriteFile(path, data, 0o666)))
		}
	}
}

func TestMoveAndSlimDoNotReadTheFiles(t *testing.T) {
	s := newRun(t, 2)
	s.spoilTensors("run:s1")
	s.spoilTensors("run:s2")
	s.reopen()
	s.slim()
	want := s.versions("run")
	_, err := s.Move(t.Context(), "run", "team/run")
	s.check(err)
	s.wantVersions("team/run", want)
	if marks, _ := os.ReadDir(filepath.Join(s.dir, "damaged")); len(marks) > 0 || s.verify().OK {
		t.Errorf("%d spoiled chunks were met before verify, or it meets none", len(marks))
	}
}

func TestMoveTakesAlongWhatIsAddedMeanwhile(t *testing.T) {
	s := newRun(t, 2)
	var once sync.Once
	other := s.watched(func(step backend.Step) {
		if strings.HasPrefix(step.To, "names/@run@") {
			once.Do(func() { s.addAs("run:s3", 3) })
		}
	})
	moved, err := other.Move(t.Context(), "run", "new")
	s.check(err)
	models, err := s.Models(t.Context())
	s.check(errors.Join(err, s.gc()))
	if moved.Versions != 3 || len(models) != 1 || !slices.Contains(s.versions("new")[0].Tags, "s3") || !s.verify().OK {
		t.Errorf("moved %+v, and the store has %+v", moved, models)
	}
}

func TestAFinishedMoveIsNotResumed(t *testing.T) {
	s := newRun(t, 1)
	_, err := s.Move(t.Context(), "run", "new")
	s.check(err)
	_, err = s.Add(t.Context(), s.models["run:s1"], "run:other", store.AddOptions{})
	s.check(err)
	if _, err := s.Move(t.Context(), "run", "new"); !errors.Is(err, store.ErrConflict) {
		t.Errorf("got %v", err)
	}
}

func TestRepairListsAgainWhatALostEditHad(t *testing.T) {
	s := newRun(t, 3)
	s.slim()
	_, err := s.Move(t.Context(), "run", "new")
	s.check(errors.Join(err, s.gc()))
	want := s.versions("new")
	s.check(os.Remove(filepath.Join(s.dir, "names", "@new@", "00000001")))
	s.reopen()
	if err := s.gc(); !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("gc gives %v", err)
	}
	s.repair()
	s.check(s.gc())
	s.wantVersions("new", want)
}

func TestAMergeTellsOfEditsThatItLost(t *testing.T) {
	s := newRun(t, 2)
	laptop := s.clone(t)
	s.addAs("run:s3", 3)
	slim := laptop.slim().Slimmed[0].Root
	s.merge(laptop, func(name string) string { return name + " (conflicted copy)" })
	if err := s.gc(); !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("gc gives %v", err)
	}
	r, err := s.Repair(t.Context(), store.RepairOptions{})
	s.check(errors.Join(err, s.gc()))
	if !r.OK || !slices.Equal(r.Restored, []string{"run@" + slim.Short()}) || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "(slim)") {
		t.Errorf("%+v", r)
	}
	s.wantWhole()
}

func TestLogSaysWho(t *testing.T) {
	s := newRun(t, 1)
	_, errAdd := s.Add(store.WithWho(t.Context(), "trainer"), modeltest.New(9, 1, 4).Dir(t), "run:s2", store.AddOptions{})
	_, err := s.Remove(store.WithWho(t.Context(), "ada"), []string{"run"}, store.RemoveOptions{All: true})
	s.check(errors.Join(errAdd, err))
	log, err := s.Log(t.Context(), "run")
	s.check(err)
	if len(log) != 3 || log[0].Who != "ada" || log[0].Summary != "s1, s2" || log[1].Who != "trainer" || log[2].Who == "" {
		t.Errorf("%+v", log)
	}
}

func TestFormat1GetsNothingOfFormat2(t *testing.T) {
	s, ctx := newTestStore(t), t.Context()
	s.setFormat(1)
	s.reopen()
	for i := range 3 {
		s.addAs(fmt.Sprint("run:s", i), uint64(i))
	}
	_, err := s.Prune(ctx, "run", store.PruneOptions{KeepTag: []string{"s[12]"}})
	s.check(err)
	before := s.files()
	_, errLabel := s.Label(ctx, "run", store.LabelOptions{Remove: []string{"a"}})
	_, errProtect := s.Protect(ctx, "run")
	_, errMove := s.Move(ctx, "run", "new")
	_, errSlim := s.Prune(ctx, "run", store.PruneOptions{KeepLast: 1, Slim: []string{"*.json"}})
	for _, err := range []error{errLabel, errProtect, errMove, errSlim, s.undo()} {
		if !strings.Contains(fault.Hint(err), "mstore upgrade") {
			t.Errorf("got %v", err)
		}
	}
	log, err := s.Log(ctx, "run")
	s.check(err)
	if !reflect.DeepEqual(s.files(), before) || log[0].Op != "remove" || slices.ContainsFunc(log, func(e store.LogEntry) bool { return e.Who != "" }) {
		t.Errorf("%+v", log)
	}
	_, err = s.Upgrade(ctx)
	s.check(errors.Join(err, s.undo()))
	s.wantWhole()
}
