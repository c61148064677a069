package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mstore/internal/repo/backend"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
)

// A mishap is what happens to one request. Its sender is told that it failed.
type mishap struct {
	name        string
	reads       bool // it may happen to a read too, and not only to a put or a delete
	landsAtOnce bool
	landsLate   bool // after its sender has ended
	kills       bool // no later request of the sender's arrives
	oneIn       int  // by default, only one of this many requests is tried
}

func mishaps() []mishap {
	return []mishap{
		{name: "refused", reads: true, oneIn: 30},
		{name: "reply lost", landsAtOnce: true, oneIn: 3},
		{name: "killed", kills: true, oneIn: 10},
		{name: "late after giving up", landsLate: true, oneIn: 7},
		{name: "late after a kill", landsLate: true, kills: true, oneIn: 7},
	}
}

// A victim is a process whose request number n, of those that count, meets a mishap.
type victim struct {
	mishap
	n int

	mu   sync.Mutex
	hit  *backend.Step
	late func() error
}

func (v *victim) step(s backend.Step, do func() error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.hit != nil && v.kills {
		return syscall.EIO
	} else if v.hit != nil || !v.reads && !changes(s) {
		return do()
	}
	v.n--
	if v.n >= 0 {
		return do()
	}
	v.hit = &s
	if v.landsAtOnce {
		must(do())
	} else if v.landsLate {
		v.late = do
	}
	return syscall.EIO
}

// outcome returns the request that was hit, if any, and a function that lands it if it is late.
func (v *victim) outcome() (hit *backend.Step, land func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	late := v.late
	return v.hit, func() {
		if late != nil {
			must(late())
		}
	}
}

// A heldRequest has reached the server, and has not yet taken effect.
type heldRequest struct {
	backend.Step
	land func() error
}

// A bucketTrial is a trial on a bucket.
type bucketTrial struct {
	*trial
	server *s3mock.Server
	runs   int

	alwaysRecovers bool // not only in a sample of the cases
}

// failEverywhere lets the mishap happen to each request in turn.
func (tr *bucketTrial) failEverywhere(m mishap) error {
	oneIn := m.oneIn
	if tr.intact != nil {
		oneIn *= 2 // a repair reads the store several times over
	}
	for n := 0; ; n++ {
		if n > 0 && !sampled(tr.rng, oneIn) {
			continue
		}
		// A late request lands after gc has cleared up, or after the operation has been run again too.
		for _, afterAgain := range []bool{false, true} {
			if afterAgain && (!m.landsLate || !sampled(tr.rng, 3)) {
				continue
			}
			v := &victim{mishap: m, n: n}
			err := tr.fail(v, afterAgain)
			hit, _ := v.outcome()
			if hit == nil {
				return err
			} else if err != nil {
				return fmt.Errorf("%s, at %s %s%s: %w", m.name, hit.Kind, hit.Name, hit.To, err)
			}
			tr.runs++
		}
	}
}

func (tr *bucketTrial) fail(v *victim, afterAgain bool) error {
	b := newBucket(tr.server, tr.start)
	defer b.remove()
	err := b.run(tr.run, v.step)
	hit, land := v.outcome()
	want := tr.midway()
	switch {
	case hit == nil:
		return err
	case err == nil:
		want = holds(tr.finished)
	case !strings.Contains(err.Error(), injected):
		return fmt.Errorf("the error does not give its cause: %w", err)
	}
	if v.landsLate {
		if afterAgain {
			if err := b.run(tr.again, nil); err != nil {
				return fmt.Errorf("running it again: %w", err)
			}
			want = holds(tr.finished)
		}
		// gc refuses a store that is still damaged.
		err := b.run(tr.gcBetweenTries, nil)
		if err != nil && (tr.intact == nil || afterAgain) {
			return fmt.Errorf("gc before the request lands: %w", err)
		}
		land()
	}
	if err := b.image().check(want); err != nil || !tr.alwaysRecovers && !sampled(tr.rng, 4) {
		return err
	}
	return tr.recover(b)
}

// recover runs the operation again and then gc, on the same host or on a new one.
func (tr *bucketTrial) recover(b bucket) error {
	if tr.rng.IntN(2) == 0 {
		forgetCaches()
	}
	if err := b.run(inTurn(tr.again, gc(true), holds(tr.finished)), nil); err != nil {
		return fmt.Errorf("running it again: %w", err)
	}
	return b.tidy()
}

// repeatEverything has every put and delete arrive three times, as retries can: a first
// attempt whose reply is lost, one that is answered, and one that lands long after.
func (tr *bucketTrial) repeatEverything() error {
	b := newBucket(tr.server, tr.start)
	defer b.remove()
	var mu sync.Mutex
	var stragglers []heldRequest
	err := b.run(tr.run, func(s backend.Step, do func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if changes(s) {
			must(do())
			stragglers = append(stragglers, heldRequest{s, do})
		}
		return do()
	})
	if err == nil {
		err = b.run(inTurn(holds(tr.finished), gc(true)), nil)
	}
	if err != nil {
		return fmt.Errorf("with every write repeated: %w", err)
	}
	for _, r := range stragglers {
		must(r.land())
		if err := b.image().check(holds(tr.finished)); err != nil {
			return fmt.Errorf("after %s %s%s has landed again: %w", r.Kind, r.Name, r.To, err)
		}
	}
	return tr.recover(b)
}

// These are rare among the cases of TestBucketCrashes, whose sample may miss them.
func TestRareLateRequests(t *testing.T) {
	server, late := s3mock.Start(t), mishap{landsLate: true, kills: true}
	for _, op := range operations() {
		if op.name != "upgrade" && op.name != "load" {
			continue
		}
		t.Run(op.name, func(t *testing.T) {
			tr := &bucketTrial{trial: newTrial(t, op), server: server, alwaysRecovers: true}
			for n, more := 0, true; more; n++ {
				for _, afterAgain := range []bool{false, true} {
					v := &victim{mishap: late, n: n}
					if err := tr.fail(v, afterAgain); err != nil {
						t.Fatalf("at request %d: %v", n, err)
					}
					hit, _ := v.outcome()
					more = hit != nil
				}
			}
		})
	}
}

func TestBucketCrashes(t *testing.T) {
	server := s3mock.Start(t)
	for _, op := range operations() {
		t.Run(op.name, func(t *testing.T) {
			tr := &bucketTrial{trial: newTrial(t, op), server: server}
			err := tr.repeatEverything()
			for _, m := range mishaps() {
				err = errors.Join(err, tr.failEverywhere(m))
			}
			if err != nil {
				t.Fatal(err)
			}
			if tr.runs < len(mishaps()) {
				t.Error("the harness has missed requests")
			}
			t.Logf("%d failed requests", tr.runs)
		})
	}
}

func TestBucketSchedules(t *testing.T) {
	server := s3mock.Start(t)
	for _, s := range schedules() {
		t.Run(s.name, func(t *testing.T) {
			s.server, s.oneIn = server, 20
			runs, err := s.run(newRand(t), false)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d schedules", runs)
		})
	}
}

// holdBack runs an action whose requests of one kind fail, and returns those requests.
func (b bucket) holdBack(t *testing.T, a action, kind backend.StepKind, dir string) []heldRequest {
	var mu sync.Mutex
	var held []heldRequest
	err := b.run(a, func(s backend.Step, do func() error) error {
		if s.Kind != kind || !strings.HasPrefix(s.Name+s.To, dir+"/") {
			return do()
		}
		mu.Lock()
		defer mu.Unlock()
		held = append(held, heldRequest{s, do})
		return syscall.EIO
	})
	mu.Lock()
	defer mu.Unlock()
	if err == nil || len(held) == 0 {
		t.Fatalf("no %s in %s was held back: %v", kind, dir, err)
	}
	return slices.Clone(held)
}

// A delete lands after an add that could have reused its pack. The add that is blind to the delete list shows the danger.
func TestLateDeleteCostsNoData(t *testing.T) {
	server, before := s3mock.Start(t), from(add("m:base", "other"), rm("m"))()
	for _, blind := range []bool{false, true} {
		b := newBucket(server, before)
		deletes := b.holdBack(t, gc(false), backend.StepRemove, "packs")
		must(b.run(add("n:base"), func(s backend.Step, do func() error) error {
			if blind && s.Kind == backend.StepList && s.Name == "deletes" {
				return nil
			}
			return do()
		}))
		for _, r := range deletes {
			must(r.land())
		}
		err := b.image().check(verify)
		if blind && !errors.Is(err, store.ErrCorrupt) || !blind && err != nil {
			t.Errorf("with a blind add %t: %v", blind, err)
		}
		b.remove()
	}
}

// A log entry lands after gc has deleted its packs. A server that ignores the put's condition shows the danger.
func TestLateEntryNamesNoDeletedData(t *testing.T) {
	before := from(add("m:base"))()
	b := newBucket(s3mock.Start(t), before)
	defer b.remove()
	entry := b.holdBack(t, add("m:a"), backend.StepRename, "names")[0]
	must(b.run(gc(true), nil))
	must(entry.land())
	if err := b.run(holds(before.state()), nil); err != nil {
		t.Error(err)
	}
	overwritten := b.image()
	overwritten[entry.To] = entry.Data
	if err := overwritten.check(verify); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("with the entry in place of gc's fence: %v", err)
	}
}
