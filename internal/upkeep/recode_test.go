package upkeep_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/upkeep"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A site is a store that never waits for the disk, and the folder of each version that it has had.
type site struct {
	*store.Store
	t     *testing.T
	dir   string
	refs  []string
	files map[string]string
}

func newSite(t *testing.T) *site {
	return openSite(t, t.TempDir())
}

func openSite(t *testing.T, dir string) *site {
	r := must(repo.OpenBackend(t.Context(), dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
			return nil
		}
		return do()
	})))
	t.Cleanup(func() { _ = r.Close() })
	return &site{Store: repo.As[store.Store](r), t: t, dir: dir, files: map[string]string{}}
}

func (s *site) clone(t *testing.T) *site {
	dir := t.TempDir()
	must(0, os.CopyFS(dir, os.DirFS(s.dir)))
	c := openSite(t, dir)
	c.refs, c.files = slices.Clone(s.refs), maps.Clone(s.files)
	return c
}

func (s *site) add(ref, files string) int64 {
	s.refs, s.files[ref] = append(s.refs, ref), files
	return must(s.Add(s.t.Context(), files, ref, store.AddOptions{})).StoredBytes
}

func (s *site) prune(opts store.PruneOptions) { must(s.Prune(s.t.Context(), "run", opts)) }

func (s *site) remove(refs ...string) { must(s.Remove(s.t.Context(), refs, store.RemoveOptions{})) }

func (s *site) gc(opts upkeep.GCOptions) *upkeep.Collected {
	return must(upkeep.GC(s.t.Context(), repo.Of(s.Store), opts))
}

func (s *site) usage() *store.Usage { return must(s.Usage(s.t.Context(), "")) }

// survivors returns the refs that are left, as they were added.
func (s *site) survivors() []string {
	return slices.DeleteFunc(slices.Clone(s.refs), func(ref string) bool {
		_, err := s.Version(s.t.Context(), ref)
		return err != nil
	})
}

// overFresh returns the store's size over that of a new one with the same versions.
func (s *site) overFresh() float64 {
	fresh := newSite(s.t)
	for _, ref := range s.survivors() {
		fresh.add(ref, s.files[ref])
	}
	return float64(s.usage().StoredBytes) / float64(fresh.usage().StoredBytes)
}

// check verifies the store, and holds each chain to the work that add allows.
func (s *site) check() {
	s.t.Helper()
	if verdict := must(s.Verify(s.t.Context(), "", store.VerifyOptions{})); !verdict.OK {
		s.t.Fatalf("verify: %+v", verdict.Problems)
	}
	for _, ref := range s.survivors() {
		v := must(s.Version(s.t.Context(), ref))
		for _, tensor := range must(v.Tree()).Sets[0].Tensors {
			work := 0
			for _, link := range must(repo.Unwrap(v).View.Chain(tensor.Chunks[0].ID)) {
				work += link.Work()
			}
			if work > repo.WorkLimit*3/2+10 {
				s.t.Errorf("%s: %s has a chain with the work %d", ref, tensor.Name, work)
			}
		}
	}
}

// steps returns a training run of a model with 1,024 values for each row. Each step changes about 1% of them, always in the same direction.
func steps(t *testing.T, count, rows int) (models []modeltest.Model, dirs []string) {
	m, velocity, parent := modeltest.New(1, 0, rows), modeltest.New(2, 0, rows)[0].Values, t.TempDir()
	for i := range count {
		m = slices.Clone(m)
		m[0].Values = slices.Clone(m[0].Values)
		for j, v := range velocity {
			m[0].Values[j] += 1.6e-5 * v
		}
		dir := filepath.Join(parent, fmt.Sprint(i))
		must(0, m.Save(dir, "BF16"))
		models, dirs = append(models, m), append(dirs, dir)
	}
	return models, dirs
}

func step(i int) string { return fmt.Sprint("run:", i+1) }

func TestSurvivorsTakeWhatAFreshStoreWould(t *testing.T) {
	t.Parallel()
	models, dirs := steps(t, 300, 32)
	whole := newSite(t)
	for i, dir := range dirs {
		whole.add(step(i), dir)
	}
	every := func(n int) store.PruneOptions { return store.PruneOptions{KeepEvery: n} }
	for name, thin := range map[string]func(*site){
		"every 20":            func(s *site) { s.prune(every(20)) },
		"every 6":             func(s *site) { s.prune(every(6)) },
		"last 30":             func(s *site) { s.prune(store.PruneOptions{KeepLast: 30}) },
		"every 50 and last 9": func(s *site) { s.prune(store.PruneOptions{KeepEvery: 50, KeepLast: 9}) },
		"irregular": func(s *site) {
			rng := rand.New(rand.NewPCG(1, 2))
			s.remove(slices.DeleteFunc(slices.Clone(s.refs), func(string) bool { return rng.IntN(12) == 0 })...)
		},
		"in three goes": func(s *site) {
			for _, n := range []int{5, 10} {
				s.prune(every(n))
				s.gc(upkeep.GCOptions{})
			}
			s.prune(every(30))
		},
		"with derived copies": func(s *site) {
			for i := 19; i < len(models); i += 40 {
				s.add(fmt.Sprint("q8:", i+1), models[i].Rounded().QuantisedDir(s.t, modeltest.Q8))
			}
			s.prune(every(20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := whole.clone(t)
			thin(s)
			dry, done := s.gc(upkeep.GCOptions{DryRun: true}), s.gc(upkeep.GCOptions{})
			ratio := s.overFresh()
			t.Logf("%.3f of a fresh store", ratio)
			if ratio > 1.05 {
				t.Errorf("the store takes %.3f of what a fresh one does", ratio)
			}
			if dry.FreedBytes != done.FreedBytes {
				t.Errorf("a dry run promised %d bytes, and gc freed %d", dry.FreedBytes, done.FreedBytes)
			}
			if again := s.gc(upkeep.GCOptions{}); again.WrittenBytes > 0 {
				t.Errorf("a second gc did %+v", again)
			}
			s.check()
		})
	}
}
