package crashtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"mstore/internal/repo/backend"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
)

// A process is an action that runs only when it is told to.
type process struct {
	mu             sync.Mutex // held while it is paused, which stops all its goroutines
	left           int
	paused, resume chan struct{}
	done           chan error
}

// start runs an action up to its step number n, and reports whether it has one.
// Steps that hide accepts pretend to succeed, which for a listing means an empty folder.
func start(at place, a action, n int, hide func(backend.Step) bool) (p *process, paused bool) {
	p = &process{left: n, paused: make(chan struct{}), resume: make(chan struct{}), done: make(chan error, 1)}
	go func() {
		p.done <- at.run(a, func(s backend.Step, do func() error) error {
			// Nobody else can see these steps, so to pause at the next comes to the same.
			unseen := slices.Contains([]backend.StepKind{backend.StepWrite, backend.StepSync, backend.StepSyncDir, backend.StepMkdir}, s.Kind)
			p.mu.Lock()
			defer p.mu.Unlock()
			if !unseen {
				p.left--
				if p.left == -1 {
					close(p.paused)
					<-p.resume
				}
			}
			if hide != nil && hide(s) {
				return nil
			}
			return unsynced(s, do)
		})
	}()
	select {
	case <-p.paused:
		return p, true
	case err := <-p.done:
		p.done <- err
		return p, false
	}
}

func (p *process) finish() error {
	close(p.resume)
	return <-p.done
}

// A schedule is two processes on one store.
type schedule struct {
	name          string
	before        image
	first, second action
	// mayFail says that first may fail, if it then has changed no name.
	mayFail bool
	oneIn   int                     // by default only one of this many steps is tried, unless it is 0
	server  *s3mock.Server          // keeps the store, or is nil for a folder
	hide    func(backend.Step) bool // from second
}

func (s schedule) newPlace() place {
	if s.server != nil {
		return newBucket(s.server, s.before)
	}
	dir, remove := s.before.write()
	return inFolder{dir, remove}
}

// run pauses first at each of its steps. Then second runs: to its end, or with
// both set to a step of its own, where it waits for first to finish.
func (s schedule) run(rng *rand.Rand, both bool) (runs int, err error) {
	without, with := s.before.then(s.second).state(), s.before.then(inTurn(s.first, s.second)).state()
	once := func(i, j int) (pausedFirst, pausedSecond bool, err error) {
		at := s.newPlace()
		defer at.remove()
		a, pausedFirst := start(at, s.first, i, nil)
		b, pausedSecond := start(at, s.second, j, s.hide)
		errFirst, errSecond := a.finish(), b.finish()
		want := with
		if errFirst != nil && s.mayFail {
			errFirst, want = nil, without
		}
		err = errors.Join(errFirst, errSecond)
		if err == nil {
			err = at.run(holds(want), nil)
		}
		if err == nil && sampled(rng, 4) {
			err = errors.Join(at.run(inTurn(gc(true), holds(want)), nil), at.tidy())
		}
		runs++
		if err != nil {
			err = fmt.Errorf("with one paused at step %d and the other at %d: %w", i, j, err)
		}
		return pausedFirst, pausedSecond, err
	}
	const never = 1 << 30
	for i, more := 0, true; more && err == nil; i++ {
		if !both && (s.oneIn == 0 || sampled(rng, s.oneIn)) {
			more, _, err = once(i, never)
		}
		// The pairs are too many for each run, even a thorough one.
		stride := byEffort(150, 16)
		for j, further := rng.IntN(stride), both; further && err == nil; j += stride {
			more, further, err = once(i, j)
		}
	}
	return runs, err
}

func schedules() []schedule {
	// The writer finds its base, or all of itself, in packs that gc takes for dead.
	dead := from(add("m:base", "m:a", "other"), rm("m"))()
	retained := from(add("m:base", "m:a"), rm("m:base"))()
	all := slices.Concat(partSchedules(), historySchedules(), mirrorSchedules())
	for name, writer := range map[string]action{"add": add("n:a"), "add of a delta": add("n:b"), "pull": pull("m:a")} {
		all = append(all, schedule{name: "paused " + name + ", gc", before: dead, first: writer, second: gc(false)}, schedule{name: "paused gc, " + name, before: dead, first: gc(false), second: writer})
	}
	return append(all,
		schedule{name: "paused tag, gc that recodes", before: retained, first: tag("m:a", "n:v1"), second: gc(false)},
		schedule{name: "paused gc that recodes, add", before: retained, first: gc(false), second: add("n:b")},
		schedule{name: "paused reader, gc that recodes", before: retained, first: restores("m:a"), second: gc(false)},
		schedule{name: "paused verify, gc that recodes", before: retained, first: verify, second: gc(false)},
		schedule{name: "paused add, gc that takes it for dead", before: dead, first: add("n:a"), second: gc(true), mayFail: true},
		schedule{name: "paused gc, gc", before: retained, first: gc(false), second: gc(false)},
		schedule{name: "paused gc, add and gc", before: dead, first: gc(false), second: inTurn(add("n:a"), gc(false))},
	)
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	for _, s := range schedules() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			rng := newRand(t)
			if strings.HasPrefix(s.name, "paused gc") && s.name != "paused gc, add" {
				s.oneIn = 4
			}
			single, err := s.run(rng, false)
			double := 0
			if err == nil && (*thorough || strings.HasSuffix(s.name, "add, gc")) {
				double, err = s.run(rng, true)
			}
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d schedules with one process paused, %d with both", single, double)
		})
	}
}

// TestClaimChecksMatter blinds one side to the other, and demands that a schedule then loses data.
func TestClaimChecksMatter(t *testing.T) {
	t.Parallel()
	all := schedules()
	for name, folder := range map[string]string{"paused add, gc": "claims", "paused gc, add": "deletes"} {
		s := all[slices.IndexFunc(all, func(s schedule) bool { return s.name == name })]
		s.hide = func(step backend.Step) bool { return step.Kind == backend.StepList && step.Name == folder }
		if _, err := s.run(newRand(t), false); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("%s, with %s unread: got %v, want lost data", name, folder, err)
		}
	}
}
