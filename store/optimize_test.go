package store_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// A testStore is a store, and the folders that its models were added from.
type testStore struct {
	*store.Store
	t      *testing.T
	dir    string
	models map[string]string
}

// newTestStore adds models in order, as m0, m1 and so on.
func newTestStore(t *testing.T, models ...modeltest.Model) *testStore {
	s := &testStore{t: t, dir: t.TempDir(), models: map[string]string{}}
	var err error
	s.Store, err = store.Open(t.Context(), s.dir)
	s.check(err)
	t.Cleanup(func() { s.check(s.Close()) })
	for _, m := range models {
		s.check(s.add(m))
	}
	return s
}

func (s *testStore) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *testStore) add(m modeltest.Model) error {
	name := fmt.Sprint("m", len(s.models))
	s.models[name] = m.Dir(s.t)
	_, err := s.Add(s.t.Context(), s.models[name], name, store.AddOptions{})
	return err
}

func (s *testStore) size() (size int64) {
	packs, err := os.ReadDir(filepath.Join(s.dir, "packs"))
	s.check(err)
	for _, p := range packs {
		info, err := p.Info()
		s.check(err)
		size += info.Size()
	}
	return size
}

func (s *testStore) wantWhole() {
	s.t.Helper()
	for name, dir := range s.models {
		v, err := s.Version(s.t.Context(), name)
		s.check(err)
		out := s.t.TempDir()
		_, err = v.Checkout(out, store.CheckoutOptions{})
		s.check(err)
		modeltest.WantSame(s.t, out, dir)
	}
}

// optimize also checks what holds after every run.
func (s *testStore) optimize(names ...string) *store.Optimized {
	s.t.Helper()
	before := s.size()
	o, err := s.Optimize(s.t.Context(), store.OptimizeOptions{Names: names})
	s.check(err)
	if o.FreedBytes != before-s.size() || o.FreedBytes < 0 {
		s.t.Errorf("freed %d bytes, and the packs went from %d to %d", o.FreedBytes, before, s.size())
	}
	again, err := s.Optimize(s.t.Context(), store.OptimizeOptions{Names: names})
	s.check(err)
	if again.FreedBytes != 0 || again.LowRankTensors+again.RebasedTensors != 0 {
		s.t.Errorf("a second run did %+v", again)
	}
	s.wantWhole()
	return o
}

// depth returns the links beneath the first chunk of a model's embedding.
func (s *testStore) depth(name string) int {
	v, err := s.Version(s.t.Context(), name)
	s.check(err)
	tree, err := v.Tree()
	s.check(err)
	chain, err := repo.Of(s.Store).View(s.t.Context()).Chain(tree.Sets[0].Tensors[0].Chunks[0].ID)
	s.check(err)
	return len(chain) - 1
}

func TestOptimizeMergedLoRA(t *testing.T) {
	base := modeltest.New(1, 0, 560) // of two chunks
	s := newTestStore(t, base)
	alone := s.size()
	s.check(s.add(base.Merged(1, 2)))
	plain := s.size() - alone

	before, err := modeltest.Sums(filepath.Join(s.dir, "packs"))
	s.check(err)
	predicted, err := s.Optimize(t.Context(), store.OptimizeOptions{DryRun: true})
	s.check(err)
	if after, err := modeltest.Sums(filepath.Join(s.dir, "packs")); err != nil || !maps.Equal(before, after) {
		t.Errorf("a dry run changed the packs: %v", err)
	}
	o := s.optimize()
	if left := s.size() - alone; left > plain/10 || o.LowRankTensors != 1 {
		t.Errorf("%d bytes of %d are left after %+v", left, plain, o)
	}
	if miss := predicted.FreedBytes - o.FreedBytes; max(miss, -miss) > 1000 {
		t.Errorf("predicted %+v, and did %+v", predicted, o)
	}

	// The recipe, and the base, outlive the base's version.
	_, err = s.Remove(t.Context(), []string{"m0"}, store.RemoveOptions{All: true})
	s.check(err)
	delete(s.models, "m0")
	_, err = s.GC(t.Context(), store.GCOptions{})
	s.check(err)
	s.wantWhole()
}

func TestOptimizeDryRunSamples(t *testing.T) {
	base := modeltest.New(1, 70, 32)
	s := newTestStore(t, base, base.Merged(1, 1))
	predicted, err := s.Optimize(t.Context(), store.OptimizeOptions{DryRun: true, Names: []string{"m1"}})
	s.check(err)
	if o := s.optimize(); o.FreedBytes == 0 || predicted.FreedBytes < o.FreedBytes*9/10 || predicted.FreedBytes > o.FreedBytes*11/10 {
		t.Errorf("predicted %+v, and did %+v", predicted, o)
	}
}

func TestOptimizeLeavesWhatIsGood(t *testing.T) {
	base := modeltest.New(1, 1, 100)
	step := base.Tune(2, 2e-7)
	s := newTestStore(t, base, base.Tune(1, 2e-4), step, step.Tune(3, 2e-7), modeltest.New(2, 1, 100))
	if o := s.optimize(); o.FreedBytes != 0 || o.LowRankTensors+o.RebasedTensors != 0 {
		t.Errorf("did %+v", o)
	}
}

func TestOptimizeLateBase(t *testing.T) {
	base := modeltest.New(1, 1, 100)
	for name, tunes := range map[string][]modeltest.Model{
		"fine-tunes": {base.Tune(1, 2e-4), base.Tune(2, 2e-4), base.Tune(3, 2e-4)},
		"LoRAs":      {base.Merged(1, 2), base.Merged(2, 2), base.Merged(3, 2)},
	} {
		t.Run(name, func(t *testing.T) {
			best, late := newTestStore(t, append([]modeltest.Model{base}, tunes...)...), newTestStore(t, append(tunes, base)...)
			best.optimize()
			before := late.size()
			if o := late.optimize(); late.size() > best.size()*101/100 || before < best.size()*103/100 || o.RebasedTensors == 0 {
				t.Errorf("%d bytes became %d, and the best order takes %d: %+v", before, late.size(), best.size(), o)
			}
			if depths := []int{late.depth("m0"), late.depth("m1"), late.depth("m2"), late.depth("m3")}; !slices.Equal(depths, []int{1, 1, 1, 0}) {
				t.Errorf("the chains have %v links", depths)
			}
		})
	}
}

// A version that is not named keeps its base, even if that moves down beneath it.
func TestOptimizeAroundOthers(t *testing.T) {
	base := modeltest.New(1, 0, 560)
	first := base.Tune(1, 2e-4)
	s := newTestStore(t, first, base.Tune(2, 2e-4), base.Tune(3, 2e-4), first.Tune(4, 2e-5), base)
	if o := s.optimize("m0", "m1", "m2", "m4"); o.FreedBytes == 0 || s.depth("m4") != 0 || s.depth("m3") != 2 {
		t.Errorf("did %+v, and left chains of %d and %d", o, s.depth("m4"), s.depth("m3"))
	}
}

// The second checkpoint is closest to the first, and simplest from the base.
func TestOptimizeCheckpointsOfOneAdapter(t *testing.T) {
	base := modeltest.New(1, 0, 100).Rounded()
	early, more := base.Merged(1, 2), base.Merged(2, 1)
	later := slices.Clone(early)
	later[0].Values = slices.Clone(early[0].Values)
	for i, v := range more[0].Values {
		later[0].Values[i] += (v - base[0].Values[i]) / 2
	}
	s := newTestStore(t, base, early, later)
	before := s.depth("m2")
	if o := s.optimize(); o.LowRankTensors != 2 || before != 2 || s.depth("m2") != 1 {
		t.Errorf("did %+v, and %d links became %d", o, before, s.depth("m2"))
	}
}

func TestOptimizeResumes(t *testing.T) {
	const layers = 60 // more than there are workers
	base := modeltest.New(1, layers, 32)
	s, whole := newTestStore(t, base, base.Merged(1, 1)), newTestStore(t, base, base.Merged(1, 1))
	all := whole.optimize()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := s.Optimize(ctx, store.OptimizeOptions{Progress: func(_ string, done, total int64) {
		if done > total/3 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	s.wantWhole()
	if rest := s.optimize(); rest.LowRankTensors >= all.LowRankTensors || s.size() > whole.size()*101/100 {
		t.Errorf("the second run did %+v of %+v, and left %d bytes, not %d", rest, all, s.size(), whole.size())
	}
}

// A run starts again when a version goes from under it.
func TestOptimizeCountsNothingTwice(t *testing.T) {
	base, stranger := modeltest.New(1, 10, 48), modeltest.New(2, 40, 32)
	want := newTestStore(t, base, base.Merged(1, 1)).optimize().LowRankTensors
	for _, dry := range []bool{true, false} {
		s := newTestStore(t, base, base.Merged(1, 1), stranger, stranger.Tune(1, 2e-4))
		passes, removed := 0, false
		o, err := s.Optimize(t.Context(), store.OptimizeOptions{DryRun: dry, Progress: func(phase string, done, total int64) {
			if phase != "optimizing" && phase != "sampling" {
				return
			} else if done == 0 {
				passes++
			} else if !removed && done > total/2 {
				removed = true
				_, err := s.Remove(t.Context(), []string{"m2", "m3"}, store.RemoveOptions{All: true})
				if err == nil {
					_, err = s.GC(t.Context(), store.GCOptions{})
				}
				if err != nil {
					t.Error(err)
				}
			}
		}})
		s.check(err)
		if passes != 2 || o.LowRankTensors < want*9/10 || o.LowRankTensors > want*11/10 {
			t.Errorf("dry run %t: %d passes did %+v, want %d low-rank tensors", dry, passes, o, want)
		}
	}
}

func TestOptimizeBesideOthers(t *testing.T) {
	base := modeltest.New(1, 2, 64)
	s := newTestStore(t, base.Merged(1, 2), base.Merged(2, 2), base.Merged(3, 2), base, base.Tune(4, 2e-4))
	delete(s.models, "m4")
	var g errgroup.Group
	beside := func(fn func(*store.Store) error) {
		g.Go(func() error {
			other, err := store.Open(t.Context(), s.dir)
			if err != nil {
				return err
			}
			return errors.Join(fn(other), other.Close())
		})
	}
	for range 2 {
		beside(func(other *store.Store) error {
			_, err := other.Optimize(t.Context(), store.OptimizeOptions{})
			return err
		})
	}
	beside(func(other *store.Store) error {
		_, err := other.Remove(t.Context(), []string{"m4"}, store.RemoveOptions{All: true})
		if err == nil {
			_, err = other.GC(t.Context(), store.GCOptions{})
		}
		return err
	})
	s.models["new"] = base.Merged(1, 2).Tune(5, 2e-5).Dir(t)
	beside(func(other *store.Store) error {
		_, err := other.Add(t.Context(), s.models["new"], "new", store.AddOptions{})
		return err
	})
	beside(func(other *store.Store) (err error) {
		for i := 0; i < 20 && err == nil; i++ {
			var v *store.Version
			v, err = other.Version(t.Context(), "m1")
			if err == nil {
				_, err = v.Checkout(t.TempDir(), store.CheckoutOptions{})
			}
		}
		return err
	})
	err := g.Wait()
	s.wantWhole()
	s.check(err)
	s.optimize()
}
