package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/source"
	"mstore/merkle"
	"mstore/store"
)

// chunksOf returns those of a sample's weights.
func chunksOf(name string) (chunks []merkle.Chunk) {
	v, err := store.Hash(context.Background(), samples()[name].dir, store.ReadOptions{})
	must(err)
	tree, err := v.Tree()
	must(err)
	for _, c := range tree.Files[1].Chunks() {
		chunks = append(chunks, c)
	}
	return chunks
}

// asMount claims a sample as a mount does for an open file, and then another for a while, which
// replaces the claim twice. If the first was whole when it was claimed, it must still be after wait.
func asMount(name, other string, wait func()) action {
	chunks, others := chunksOf(name), chunksOf(other)
	return func(ctx context.Context, s *store.Store) (failure error) {
		r := repo.Of(s)
		claim := r.NewReadClaim(ctx, func(err error) { failure = err })
		defer claim.Close()
		_, whole, err := claim.Cover(chunks)
		if err != nil {
			return err
		}
		release, _, err := claim.Cover(others)
		if err != nil {
			return err
		}
		release()
		claim.Tidy()
		wait()
		var scratch chunk.Scratch
		for i := 0; whole && err == nil && i < len(chunks); i++ {
			_, err = source.Reader{Source: r.View(ctx)}.Chunk(&scratch, chunks[i], nil)
		}
		return errors.Join(failure, err)
	}
}

// mountBesideGC pauses a mount at each step. A gc then runs up to one of its own steps, the mount
// goes on, the gc finishes, and the mount reads. after runs once the gc has, and before the mount reads.
func mountBesideGC(t *testing.T, before image, after action, stride int, hide func(backend.Step) bool) (runs int, err error) {
	rng := newRand(t)
	for i, more := 0, true; more && err == nil; i++ {
		for j, further := rng.IntN(stride), true; further && err == nil; j += stride {
			dir, remove := before.write()
			at, waiting, collected := inFolder{dir, remove}, make(chan struct{}), make(chan struct{})
			var mount, collector *process
			mount, more = startUntil(at, asMount("a", "other", func() { close(waiting); <-collected }), i, hide, waiting)
			collector, further = start(at, gc(false), j, nil)
			close(mount.resume)
			<-waiting
			err = errors.Join(collector.finish(), at.run(after, nil))
			close(collected)
			if err = errors.Join(err, <-mount.done, at.run(inTurn(gc(false), holds(state{})), nil), at.tidy()); err != nil {
				err = fmt.Errorf("with the mount paused at step %d and gc at %d: %w", i, j, err)
			}
			remove()
			runs++
		}
	}
	return runs, err
}

// startUntil is start for an action that stops by itself, once it has closed waiting.
func startUntil(at place, a action, n int, hide func(backend.Step) bool, waiting chan struct{}) (p *process, paused bool) {
	p = &process{left: n, paused: make(chan struct{}), resume: make(chan struct{}), done: make(chan error, 1)}
	go func() {
		p.done <- at.run(a, func(s backend.Step, do func() error) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			if slices.Contains([]backend.StepKind{backend.StepRename, backend.StepRemove, backend.StepRead, backend.StepList}, s.Kind) {
				if p.left--; p.left == -1 {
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
	case <-waiting:
		return p, false
	}
}

func TestMountBesideGC(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before image
		after  action
	}{
		"that deletes its version": {from(add("m:base", "m:a", "other"), rm("m", "other"))(), gc(false)},
		"that moves its version":   {from(add("m:base", "m:a", "other"), rm("m:base"))(), inTurn(rm("m", "other"), gc(false))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runs, err := mountBesideGC(t, c.before, c.after, byEffort(16, 1), nil)
			if err != nil {
				t.Fatal(err)
			}
			t.Log(runs, "schedules")
		})
	}
}

// TestMountsDeleteListsMatter hides the delete lists from a mount, and demands that a schedule then loses an open file.
func TestMountsDeleteListsMatter(t *testing.T) {
	t.Parallel()
	hide := func(s backend.Step) bool { return s.Kind == backend.StepList && s.Name == "deletes" }
	dead := from(add("m:base", "m:a", "other"), rm("m", "other"))()
	if _, err := mountBesideGC(t, dead, gc(false), 1, hide); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("got %v, want lost data", err)
	}
}
