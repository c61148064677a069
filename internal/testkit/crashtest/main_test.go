package crashtest

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

var (
	thorough = flag.Bool("thorough", false, "run every case, not a sample of the costly ones")
	seed     = flag.Uint64("seed", 1, "for all random choices")
)

func TestMain(m *testing.M) {
	// Thousands of short-lived stores go far faster in memory.
	dir, err := os.MkdirTemp("/dev/shm", "mstore-crash-")
	if err != nil {
		dir, err = os.MkdirTemp("", "mstore-crash-")
	}
	must(err)
	defer os.RemoveAll(dir)
	must(os.Setenv("TMPDIR", dir))
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(300 << 20)
	modeltest.Main(m)
}

// must is for the tests' own plumbing.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func newRand(t *testing.T) *rand.Rand {
	t.Log("seed", *seed)
	return rand.New(rand.NewPCG(*seed, uint64(len(t.Name()))))
}

// sampled reports whether to run one of many like cases, of which one in n runs by default.
func sampled(rng *rand.Rand, n int) bool { return *thorough || rng.IntN(n) == 0 }

// byEffort returns usual, or with -thorough the other number.
func byEffort(usual, ifThorough int) int {
	if *thorough {
		return ifThorough
	}
	return usual
}

// A sample is a small model on disk.
type sample struct {
	dir     string
	root    merkle.ID
	weights []byte
}

func save(m modeltest.Model) *sample {
	dir, err := os.MkdirTemp("", "")
	must(err)
	must(m.Save(dir, "BF16"))
	v, err := store.Hash(context.Background(), dir, store.ReadOptions{})
	must(err)
	return &sample{dir, v.Root, m.Safetensors("BF16")}
}

// samples are a base, two fine-tunes of it, one with a single tensor changed, a
// stranger, a merged LoRA with its base, a transposed copy with its source, and a series of training steps.
var samples = sync.OnceValue(func() map[string]*sample {
	base := modeltest.New(1, 1, 4)
	all := map[string]*sample{
		"base": save(base), "a": save(base.Tune(1, 2e-4)), "b": save(base.Tune(2, 2e-4)),
		"part": save(base.Tune(3, 2e-4, "layers.0.mlp.weight")), "other": save(modeltest.New(2, 1, 4)),
	}
	all["full-a"], all["full-b"] = withOptimizer(base.Tune(1, 2e-4), 7), withOptimizer(base.Tune(2, 2e-4), 8)
	late := modeltest.New(5, 0, 64) // the others are too small for a better base to pay
	all["late-a"], all["late-b"], all["late-base"] = save(late.Tune(1, 2e-4)), save(late.Tune(2, 2e-4)), save(late)
	wide := modeltest.New(3, 0, 48).Rounded()
	merged := slices.Clone(wide)
	merged[0].Values = slices.Clone(wide[0].Values)
	factors := modeltest.New(4, 0, 1)[0].Values
	for i := range merged[0].Values {
		merged[0].Values[i] += 4 * factors[i/512] * factors[512+i%512]
	}
	all["wide"], all["lora"] = save(wide), save(merged)
	tall := modeltest.New(6, 2, 24).Rounded()
	all["source"], all["derived"] = save(tall), save(tall.Transposed())
	for i := range 12 {
		base = base.Tune(uint64(10+i), 4e-8)
		all[fmt.Sprint("step", i)] = save(base)
	}
	for i := range 12 { // these differ so much that the eighth is a skip delta
		base = base.Tune(uint64(30+i), 4e-6)
		all[fmt.Sprint("dense", i)] = save(base)
	}
	return all
})

// open returns a new process's view of the store in dir. It makes no real fsync.
func open(dir string, intercept backend.Interceptor) (*store.Store, error) {
	return openAs(dir, dir, intercept)
}

func openAs(location, dir string, intercept backend.Interceptor) (*store.Store, error) {
	if intercept == nil {
		intercept = unsynced
	}
	r, err := repo.OpenBackend(context.Background(), location, backend.NewInterceptedFolder(dir, intercept))
	return repo.As[store.Store](r), err
}

func unsynced(s backend.Step, do func() error) error {
	if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
		return nil
	}
	return do()
}

// An action is what one process does.
type action func(context.Context, *store.Store) error

func (a action) on(dir string, intercept backend.Interceptor) error {
	s, err := open(dir, intercept)
	if err != nil {
		return err
	}
	return errors.Join(a(context.Background(), s), s.Close())
}

func inTurn(actions ...action) action {
	return func(ctx context.Context, s *store.Store) error {
		for _, a := range actions {
			if err := a(ctx, s); err != nil {
				return err
			}
		}
		return nil
	}
}

// add stores each sample under a ref whose tag, or else whose name, is the sample's.
func add(refs ...string) action {
	return func(ctx context.Context, s *store.Store) error {
		for _, ref := range refs {
			if _, err := s.Add(ctx, samples()[ref[strings.Index(ref, ":")+1:]].dir, ref, store.AddOptions{}); err != nil {
				return err
			}
		}
		return nil
	}
}

func tag(ref, newRef string) action {
	return func(ctx context.Context, s *store.Store) error {
		_, err := s.Tag(ctx, ref, newRef, store.TagOptions{})
		return err
	}
}

func rm(refs ...string) action {
	return func(ctx context.Context, s *store.Store) error {
		_, err := s.Remove(ctx, refs, store.RemoveOptions{All: true})
		return err
	}
}

// gc takes every other process for dead if unfinished is set.
func gc(unfinished bool) action {
	return func(ctx context.Context, s *store.Store) error {
		_, err := s.GC(ctx, store.GCOptions{Unfinished: unfinished})
		return err
	}
}

// repair fails unless the store is sound afterwards. from is a sample, or "".
func repair(from string) action {
	return func(ctx context.Context, s *store.Store) (err error) {
		var opts store.RepairOptions
		if from != "" {
			opts.From, err = store.Hash(ctx, samples()[from].dir, store.ReadOptions{})
			must(err)
		}
		r, err := s.Repair(ctx, opts)
		if err == nil && !r.OK {
			return fmt.Errorf("after a repair: %+v", r.Problems)
		}
		return err
	}
}

func verify(ctx context.Context, s *store.Store) error {
	v, err := s.Verify(ctx, "", store.VerifyOptions{ReadOnly: true})
	if err == nil && !v.OK {
		return fmt.Errorf("%w: verify: %+v", store.ErrCorrupt, v.Problems)
	}
	return err
}

// then returns the store that an action leaves of another.
func (img image) then(a action) image {
	dir, remove := img.write()
	defer remove()
	must(a.on(dir, nil))
	return readImage(dir)
}

// A state is a store's refs: every NAME:TAG and every NAME@ROOT. It also has their labels and protections.
type state map[string]merkle.ID

func stateOf(ctx context.Context, s *store.Store) (state, error) {
	models, err := s.Models(ctx)
	refs := state{}
	for _, m := range models {
		versions, err := s.Versions(ctx, m.Name)
		if err != nil {
			return nil, err
		}
		for _, v := range versions {
			refs[m.Name+"@"+v.Root.String()] = v.Root
			if len(v.Labels)+len(v.Protected) > 0 {
				refs[fmt.Sprint(m.Name, v.Labels, v.Protected)] = v.Root
			}
			for _, tag := range v.Tags {
				refs[m.Name+":"+tag] = v.Root
			}
		}
	}
	return refs, err
}

func (img image) state() (refs state) {
	img.then(func(ctx context.Context, s *store.Store) (err error) {
		refs, err = stateOf(ctx, s)
		return err
	})
	return refs
}

// restores compares a version's weights with the sample's.
func restores(ref string) action {
	return func(ctx context.Context, s *store.Store) error {
		v, err := s.Version(ctx, ref)
		if err != nil {
			return err
		}
		var got bytes.Buffer
		if err := v.WriteFile(&got, "model.safetensors"); err != nil {
			return err
		}
		for _, m := range samples() {
			if m.root == v.Root && bytes.Equal(got.Bytes(), m.weights) {
				return nil
			}
		}
		return fmt.Errorf("%s: %w", ref, errWrongBytes)
	}
}

var errWrongBytes = errors.New("the restored bytes are wrong")

// holds demands that the store is in one of the states, that each version restores, and that verify passes.
func holds(states ...state) action {
	return func(ctx context.Context, s *store.Store) error {
		got, err := stateOf(ctx, s)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(states, func(want state) bool { return maps.Equal(got, want) }) {
			return fmt.Errorf("the store has %v", slices.Sorted(maps.Keys(got)))
		}
		// A read marks the damage that it meets, which verify would then excuse.
		err = verify(ctx, s)
		if err != nil && (len(got) > 0 || !errors.Is(err, store.ErrNotFound)) {
			return err
		}
		for ref := range got {
			if strings.Contains(ref, "@") {
				if err := restores(ref)(ctx, s); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func (img image) check(a action) error {
	dir, remove := img.write()
	defer remove()
	return a.on(dir, nil)
}

func unfinishedWork() []string { return []string{"tmp", "claims", "deletes", "parts"} }

// tidy demands that nothing is left of unfinished work.
func tidy(dir string) error {
	for _, folder := range unfinishedWork() {
		if left, _ := os.ReadDir(filepath.Join(dir, folder)); len(left) > 0 {
			return fmt.Errorf("%s/%s is left behind", folder, left[0].Name())
		}
	}
	return nil
}

func locationOf(s *store.Store) string { return repo.Of(s).Location() }
