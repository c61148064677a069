package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mstore/internal/repo/backend"
	"mstore/store"
)

// faults fails one step, or that and all later ones, as a kill does.
type faults struct {
	from  func(number int, s backend.Step) bool
	kills bool

	mu    sync.Mutex
	steps int
	hit   *backend.Step
}

func (f *faults) over(next backend.Interceptor) backend.Interceptor {
	return func(s backend.Step, do func() error) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		first := f.hit == nil && f.from(f.steps, s)
		f.steps++
		if first {
			f.hit = &s
		}
		if first || f.hit != nil && f.kills {
			return &fs.PathError{Op: string(s.Kind), Path: s.Name, Err: syscall.EIO}
		}
		return next(s, do)
	}
}

// killAt lets n of the steps that count go by, and dies at the next.
func killAt(n int, counts func(backend.Step) bool) *faults {
	return &faults{kills: true, from: func(_ int, s backend.Step) bool {
		if counts(s) {
			n--
		}
		return n < 0
	}}
}

func syncsFolder(s backend.Step) bool { return s.Kind == backend.StepSyncDir }

// A trial is an operation, ready to be run many times.
type trial struct {
	operation
	start         image
	old, finished state
	rng           *rand.Rand
	ignore        func(backend.Step) bool

	steps, failures, kills, cuts, images int
}

func newTrial(t *testing.T, op operation) *trial {
	tr := &trial{operation: op, start: op.before(), rng: newRand(t)}
	tr.finished = tr.start.then(op.run).state()
	if op.intact == nil {
		tr.old = tr.start.state()
	}
	return tr
}

// midway is what must hold while the operation is unacknowledged.
func (tr *trial) midway() action {
	if tr.intact != nil {
		return tr.intact
	}
	if tr.bothStates {
		both := maps.Clone(tr.old)
		maps.Copy(both, tr.finished)
		return holds(tr.old, both, tr.finished)
	}
	if tr.stages != nil {
		return holds(append(tr.stages(), tr.old, tr.finished)...)
	}
	return holds(tr.old, tr.finished)
}

// again is the operation as a user would run it after a crash.
func (tr *trial) again(ctx context.Context, s *store.Store) error {
	err := tr.run(ctx, s)
	if tr.takesItsName && errors.Is(err, store.ErrNotFound) {
		return gc(true)(ctx, s) // its entry has landed, and gc makes that durable before it relies on it
	}
	return err
}

// cutEverywhere runs an action on a disk, and then checks what a power cut would
// have left after each of its steps. It returns the distinct images.
func (tr *trial) cutEverywhere(d *disk, a action, kinds []cut, check action) (images []image, err error) {
	seen := map[string]bool{}
	var when []string
	d.after = func(s backend.Step) {
		for _, c := range kinds {
			tr.cuts++
			img := d.image(c, tr.rng)
			if !seen[img.key()] {
				seen[img.key()], images = true, append(images, img)
				when = append(when, fmt.Sprintf("power cut of kind %d after %s %s %s", c, s.Kind, s.Name, s.To))
			}
		}
	}
	err = a.on(d.dir, d.step)
	d.after = nil
	for i := 0; i < len(images) && err == nil; i++ {
		tr.images++
		if check != nil {
			err = images[i].check(check)
			if err != nil {
				err = fmt.Errorf("%s: %w", when[i], err)
			}
		}
	}
	return images, err
}

// acknowledged checks that the outcome survives the worst power cuts.
func (tr *trial) acknowledged(d *disk, kinds ...cut) error {
	for _, c := range kinds {
		if err := d.image(c, tr.rng).check(holds(tr.finished)); err != nil {
			return fmt.Errorf("power cut of kind %d after success: %w", c, err)
		}
	}
	return nil
}

// recover runs the operation again and then gc, with no step by hand. With deep
// set, the power fails at every step of that too.
func (tr *trial) recover(d *disk, deep bool) error {
	var kinds []cut
	if deep {
		kinds = []cut{dropAll, shuffle}
	}
	if _, err := tr.cutEverywhere(d, tr.again, kinds, tr.midway()); err != nil {
		return fmt.Errorf("running it again: %w", err)
	}
	if deep && !tr.takesItsName {
		if err := tr.acknowledged(d, dropAll); err != nil {
			return fmt.Errorf("running it again: %w", err)
		}
	}
	if _, err := tr.cutEverywhere(d, gc(true), kinds, tr.midway()); err != nil {
		return fmt.Errorf("gc afterwards: %w", err)
	}
	return errors.Join(tidy(d.dir), tr.acknowledged(d, dropAll))
}

func (tr *trial) onDisk(img image, run func(*disk) error) error {
	dir, remove := img.write()
	defer remove()
	d := newDisk(dir)
	d.ignore = tr.ignore
	return run(d)
}

// powerCuts cuts the power after every step, and recovers from what that leaves.
func (tr *trial) powerCuts(recoverToo bool) error {
	return tr.onDisk(tr.start, func(d *disk) error {
		images, err := tr.cutEverywhere(d, tr.run, []cut{dropAll, garbleData, shuffle, shuffle}, tr.midway())
		if err == nil {
			err = tr.acknowledged(d, dropAll, garbleData, shuffle)
		}
		for i := 0; i < len(images) && err == nil && recoverToo; i++ {
			if sampled(tr.rng, 3) {
				err = tr.onDisk(images[i], func(d *disk) error { return tr.recover(d, sampled(tr.rng, 8)) })
			}
		}
		return err
	})
}

// failEverywhere fails each step in turn. With kill set, the process dies there,
// and leaves behind things that can be seen but are not yet durable.
func (tr *trial) failEverywhere(kill bool) error {
	for n, done := 0, false; !done; n++ {
		f := &faults{from: func(number int, _ backend.Step) bool { return number == n }}
		if kill {
			// Dying at a read leaves what dying at the next change does. What counts most is an unsynced folder.
			f = killAt(n, func(s backend.Step) bool { return syncsFolder(s) || *thorough && changes(s) })
		}
		err := tr.onDisk(tr.start, func(d *disk) error {
			touched := false
			d.after = func(s backend.Step) { touched = touched || s.Kind != backend.StepSyncDir }
			err := tr.run.on(d.dir, f.over(d.step))
			d.after, done = nil, f.hit == nil
			if done {
				tr.steps = max(tr.steps, f.steps)
				return err
			}
			if kill {
				tr.kills++
			} else {
				tr.failures++
			}
			switch {
			case err == nil:
				err = tr.acknowledged(d, dropAll)
			case !errors.Is(err, syscall.EIO):
				return fmt.Errorf("the error does not give its cause: %w", err)
			case touched:
				err = tr.midway().on(d.dir, nil)
			default:
				return nil // the store is as it was
			}
			if err == nil && (kill || sampled(tr.rng, 6)) {
				err = tr.recover(d, kill && sampled(tr.rng, 12))
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("failing at %+v: %w", f.hit, err)
		}
	}
	return nil
}

func TestCrashes(t *testing.T) {
	t.Parallel()
	for _, op := range operations() {
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, op)
			if err := errors.Join(tr.powerCuts(true), tr.failEverywhere(false), tr.failEverywhere(true)); err != nil {
				t.Fatal(err)
			}
			// Parallel reads make the count differ a little from run to run.
			if tr.steps < 8 || tr.failures < tr.steps*9/10 || tr.kills == 0 || tr.images < 2 {
				t.Error("the harness has missed steps")
			}
			t.Logf("%d steps: %d failures, %d kills, %d power cuts that left %d distinct stores", tr.steps, tr.failures, tr.kills, tr.cuts, tr.images)
		})
	}
}

// TestEveryFsyncMatters takes out one kind of fsync at a time, and demands that the power cuts notice.
func TestEveryFsyncMatters(t *testing.T) {
	t.Parallel()
	folder := func(name string) func() func(backend.Step) bool {
		return func() func(backend.Step) bool {
			return func(s backend.Step) bool { return s.Kind == backend.StepSyncDir && s.Name == name }
		}
	}
	// A file is known by how it begins, since it is synced before it has its name.
	file := func(start string) func() func(backend.Step) bool {
		return func() func(backend.Step) bool {
			matches := map[string]bool{}
			return func(s backend.Step) bool {
				matches[s.Name] = matches[s.Name] || strings.HasPrefix(string(s.Data), start)
				return s.Kind == backend.StepSync && matches[s.Name]
			}
		}
	}
	all := operations()
	for _, c := range []struct {
		operation, fsync string
		ignore           func() func(backend.Step) bool
	}{
		{"first add", "parent folder", folder("..")},
		{"first add", "top folder", folder(".")},
		{"first add", "format file", file(`{"mstore"`)},
		{"add", "claim", file(`{"time"`)},
		{"add", "pack", file("MSPACK")},
		{"add", "packs folder", folder("packs")},
		{"add", "record", file(`{"root"`)},
		{"add", "records folder", folder("versions")},
		{"add", "log entry", file(`{"op"`)},
		{"add", "log folder", folder("names/@m@")},
		{"tag", "names folder", folder("names")},
		{"pull", "pack", file("MSPACK")},
		{"rm", "log folder", folder("names/@m@")},
		{"gc", "pack", file("MSPACK")},
		{"gc", "packs folder", folder("packs")},
		{"gc", "delete list", file(`{"packs"`)},
	} {
		t.Run(path.Join(c.operation, c.fsync), func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, all[slices.IndexFunc(all, func(op operation) bool { return op.name == c.operation })])
			for range 20 { // reordering is a matter of chance
				tr.ignore = c.ignore()
				if tr.powerCuts(false) != nil {
					return
				}
			}
			t.Error("no power cut noticed that this fsync is missing")
		})
	}
}

// TestUnsyncedWorkIsSettled kills a process between a rename and its fsync. The
// next one builds on that file, so it must make it durable.
func TestUnsyncedWorkIsSettled(t *testing.T) {
	t.Parallel()
	start := from(add("m:base", "other"))()
	for _, c := range []struct {
		name, folder string
		dies, next   action
	}{
		{"a pack that an add reuses", "packs", add("m:a"), add("m:a")},
		{"an entry that makes an add needless", "names/@m@", add("m:a"), add("m:a")},
		{"a removal that gc acts on", "names/@other@", rm("other"), gc(true)},
	} {
		dir, remove := start.write()
		defer remove()
		d, renamed := newDisk(dir), false
		f := &faults{kills: true, from: func(_ int, s backend.Step) bool {
			defer func() { renamed = path.Dir(s.To) == c.folder }()
			return renamed
		}}
		if err := c.dies.on(dir, f.over(d.step)); err == nil {
			t.Fatalf("%s: the process was not killed", c.name)
		}
		must(c.next.on(dir, d.step))
		if err := d.image(dropAll, nil).check(holds(start.then(c.dies).state())); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
