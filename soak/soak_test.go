//go:build soak

package soak

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/testkit/clitest"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

const (
	writers    = 8
	collectors = 2
	killShare  = 0.25 // of the commands, which get a kill at some moment of a typical run
)

func TestMain(m *testing.M) { clitest.Main(m) }

// A sample is a model on disk. The writers share them, so one's new version is often another's garbage.
type sample struct {
	dir, ref string // ref is its name in the origin
	sums     map[string]merkle.ID
}

type soak struct {
	*testing.T
	ctx           context.Context
	store, origin string
	samples       []sample

	mu      sync.Mutex
	counts  map[string]int
	typical map[string]time.Duration // by command
}

var errKilled = errors.New("killed")

// run runs a command on the store. With rng set it may get a kill -9.
func (s *soak) run(rng *rand.Rand, args ...string) error {
	var stderr bytes.Buffer
	cmd := exec.Command("mstore", append([]string{"--store", s.store, "-q"}, args...)...)
	cmd.Stderr = &stderr
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	s.mu.Lock()
	typical := s.typical[args[0]]
	s.mu.Unlock()
	if rng != nil && typical > 0 && rng.Float64() < killShare {
		defer time.AfterFunc(time.Duration(rng.Int64N(int64(typical))), func() { _ = cmd.Process.Kill() }).Stop()
	}
	err := cmd.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && !cmd.ProcessState.Exited() {
		s.counts[args[0]+" killed"]++
		return errKilled
	} else if err != nil {
		return fmt.Errorf("mstore %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	s.counts[args[0]]++
	s.typical[args[0]] = (3*cmp.Or(typical, time.Since(began)) + time.Since(began)) / 4
	return nil
}

func (s *soak) makeSamples() {
	for family := range uint64(4) {
		base := modeltest.New(family, 3, 300)
		step := base
		dirs := []string{base.Dir(s), base.Transposed().Dir(s), base.Rounded().QuantisedDir(s, modeltest.Q8), base.Merged(family, 4).Dir(s)}
		for i := range uint64(7) {
			m := base.Tune(i, 2e-4)
			switch i % 3 {
			case 0:
				step = step.Tune(i, 2e-7)
				m = step
			case 1:
				m = base.Tune(i, 2e-4, "layers.1.mlp.weight")
			}
			dirs = append(dirs, m.Dir(s))
		}
		for i, dir := range dirs {
			x := sample{dir: dir, ref: fmt.Sprintf("pulled:%d-%d", family, i)}
			var err error
			x.sums, err = modeltest.Sums(x.dir)
			if err == nil {
				err = s.run(nil, "add", x.dir, x.ref, "--store", s.origin)
			}
			s.samples = append(s.samples, x)
			if err != nil {
				s.Fatal(err)
			}
		}
	}
	clear(s.counts)
}

func (s *soak) restores(ref string, want sample) error {
	dir, err := os.MkdirTemp(filepath.Dir(s.store), "out")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return s.gives(ref, want, dir, "checkout", ref, dir)
}

// switchesTo restores a version beside the one that a link shows, which lends it chunks. A first try may be killed.
func (s *soak) switchesTo(rng *rand.Rand, link, ref string, want sample) error {
	args := []string{"checkout", ref, link, "--atomic"}
	if rng.IntN(2) == 0 {
		args = []string{"pull", s.store, ref, "-o", link, "--atomic"}
	}
	if err := s.run(rng, args...); err != nil && !errors.Is(err, errKilled) {
		return err
	}
	return s.gives(ref, want, link+"/", args...)
}

// gives runs a command that must leave the sample's files in dir.
func (s *soak) gives(ref string, want sample, dir string, args ...string) error {
	if err := s.run(nil, args...); err != nil {
		return err
	}
	if got, err := modeltest.Sums(dir); err != nil || !maps.Equal(got, want.sums) {
		return fmt.Errorf("%s came back with other bytes (%v)", ref, err) //nolint:errorlint // it may be nil
	}
	return nil
}

// forget removes a tag that a killed command may or may not have left.
func (s *soak) forget(ref string) error {
	if err := s.run(nil, "rm", ref); err != nil && !strings.Contains(err.Error(), "exit status 3") {
		return err
	}
	return nil
}

// write keeps a few tags of its own under names that all writers share, and
// returns those that were acknowledged and not removed. Only a killed command may fail.
func (s *soak) write(id int, rng *rand.Rand) (map[string]sample, error) {
	acknowledged, link := map[string]sample{}, filepath.Join(s.TempDir(), "current")
	for n := 0; s.ctx.Err() == nil; n++ {
		refs := slices.Sorted(maps.Keys(acknowledged))
		x, ref := s.samples[rng.IntN(len(s.samples))], fmt.Sprintf("team/m%d:w%d-%d", rng.IntN(3), id, n)
		var err error
		switch choice := rng.IntN(10); {
		case len(refs) > 1+rng.IntN(2):
			ref = refs[rng.IntN(len(refs))]
			if err := errors.Join(s.restores(ref, acknowledged[ref]), s.switchesTo(rng, link, ref, acknowledged[ref])); err != nil {
				return nil, err
			}
			delete(acknowledged, ref)
			err = s.run(rng, "rm", ref)
			if err == nil {
				continue
			}
		case choice == 0 && len(refs) > 0:
			x, err = acknowledged[refs[0]], s.run(rng, "tag", refs[0], ref)
		case choice < 4:
			err = s.run(rng, "push", s.store, x.ref, "--as", ref, "--store", s.origin)
		case choice < 7:
			err = s.run(rng, "add", x.dir, ref, "--trust-times")
		default:
			err = s.run(rng, "add", x.dir, ref)
		}
		if errors.Is(err, errKilled) {
			err = s.forget(ref)
		} else if err == nil {
			acknowledged[ref] = x
		}
		if err != nil {
			return nil, err
		}
	}
	return acknowledged, nil
}

// train adds steps in two parts each, labels them, and prunes the older ones.
func (s *soak) train(rng *rand.Rand) error {
	for n := 0; s.ctx.Err() == nil; n++ {
		x, ref := s.samples[rng.IntN(len(s.samples))], fmt.Sprint("run:step-", n)
		part := []string{"add", x.dir, ref, "--group", fmt.Sprint("step-", n), "--part"}
		for _, args := range [][]string{
			slices.Concat(part, []string{"0/2", "--exclude", "*.json"}),
			slices.Concat(part, []string{"1/2", "--exclude", "*.safetensors", "--exclude", "*.gguf"}),
			{"label", ref, fmt.Sprint("step=", n)},
			{"prune", "run", "--keep-last", "2"},
		} {
			err := s.run(rng, args...)
			if errors.Is(err, errKilled) {
				err = s.run(nil, args...)
			}
			if err != nil {
				return err
			}
		}
		if err := s.restores(ref, x); err != nil {
			return err
		}
	}
	return nil
}

// repeat runs a command again and again, with a rest of up to pause.
func (s *soak) repeat(rng *rand.Rand, pause time.Duration, args ...string) error {
	for s.ctx.Err() == nil {
		if err := s.run(rng, args...); err != nil && !errors.Is(err, errKilled) {
			return err
		}
		select {
		case <-s.ctx.Done():
		case <-time.After(time.Duration(rng.Int64N(int64(pause)))):
		}
	}
	return nil
}

func TestSoak(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("MSTORE_SOAK"), "10m"))
	if err != nil {
		t.Fatalf("MSTORE_SOAK: %v", err)
	}
	modeltest.OwnCache(t)
	s := &soak{T: t, store: filepath.Join(t.TempDir(), "store"), origin: filepath.Join(t.TempDir(), "origin")}
	s.counts, s.typical = map[string]int{}, map[string]time.Duration{}
	s.makeSamples()
	if err := errors.Join(s.run(nil, "add", s.samples[0].dir, "first"), s.run(nil, "upgrade"), s.run(nil, "parity", "on")); err != nil {
		t.Fatal(err)
	}
	var stop context.CancelFunc
	s.ctx, stop = context.WithTimeout(t.Context(), duration)
	defer stop()

	seed, left := rand.Uint64(), make([]map[string]sample, writers)
	t.Log("seed", seed)
	var running sync.WaitGroup
	streams := rand.New(rand.NewPCG(seed, 0))
	start := func(work func(*rand.Rand) error) {
		rng := rand.New(rand.NewPCG(seed, streams.Uint64()))
		running.Go(func() {
			if err := work(rng); err != nil {
				t.Error(err)
				stop()
			}
		})
	}
	for i := range writers {
		start(func(rng *rand.Rand) (err error) {
			left[i], err = s.write(i, rng)
			return err
		})
	}
	for range collectors {
		start(func(rng *rand.Rand) error { return s.repeat(rng, time.Second, "gc") })
	}
	backup := filepath.Join(t.TempDir(), "backup")
	for _, args := range [][]string{{"verify"}, {"optimize"}, {"repair"}, {"mirror", s.store, backup, "--delete"}} {
		start(func(rng *rand.Rand) error { return s.repeat(rng, 20*time.Second, args...) })
	}
	start(s.train)
	running.Wait()
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%6d %s", s.counts[name], name)
	}

	for _, acknowledged := range left {
		for ref, x := range acknowledged {
			if err := s.restores(ref, x); err != nil {
				t.Error(err)
			}
		}
	}
	if err := errors.Join(s.restores("first", s.samples[0]), s.run(nil, "verify"), s.run(nil, "gc", "--unfinished"), s.run(nil, "verify")); err != nil {
		t.Error(err)
	}
	if err := errors.Join(s.run(nil, "mirror", s.store, backup, "--delete"), s.run(nil, "verify", "--store", backup)); err != nil {
		t.Error(err)
	}
	for _, name := range []string{"first", "run", "team/m0", "team/m1", "team/m2"} {
		if err := s.run(nil, "rm", "--all", name); err != nil {
			t.Log(err) // a model may have no version just now
		}
	}
	if err := s.run(nil, "gc"); err != nil {
		t.Fatal(err)
	}
	for _, folder := range []string{"packs", "parity", "versions", "claims", "deletes", "tmp", "damaged"} {
		files, _ := os.ReadDir(filepath.Join(s.store, folder))
		files = slices.DeleteFunc(files, func(f os.DirEntry) bool { return folder+"/"+f.Name() == "parity/on" })
		if len(files) > 0 {
			t.Errorf("the emptied store still has %d files in %s", len(files), folder)
		}
	}
}
