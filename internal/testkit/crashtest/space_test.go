package crashtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func collect(opts store.GCOptions, into *store.Collected) action {
	return func(ctx context.Context, s *store.Store) error {
		c, err := s.GC(ctx, opts)
		if err == nil {
			*into = *c
		}
		return err
	}
}

func (img image) usage() (u *store.Usage) {
	img.then(func(ctx context.Context, s *store.Store) (err error) {
		u, err = s.Usage(ctx, "")
		return err
	})
	return u
}

// TestGCReachesWhatAFreshStoreWould also holds the dry run, and the reported figures, to the files.
func TestGCReachesWhatAFreshStoreWould(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ added, removed, left []string }{
		{[]string{"m:base", "m:a"}, []string{"m:base"}, []string{"m:a"}},
		{[]string{"m:base", "m:a"}, []string{"m:a"}, []string{"m:base"}},
		{[]string{"m:base", "m:a", "m:b"}, []string{"m:base"}, []string{"m:a", "m:b"}},
		{[]string{"m:base", "m:part"}, []string{"m:base"}, []string{"m:part"}},
		{[]string{"m:base", "m:step0", "m:a", "m:step1"}, []string{"m:step0", "m:a"}, []string{"m:base", "m:step1"}},
	} {
		var dry, done, again store.Collected
		before := from(add(c.added...), rm(c.removed...))()
		if before.then(collect(store.GCOptions{DryRun: true}, &dry)).key() != before.key() {
			t.Errorf("%v: a dry run changed the store", c)
		}
		after := before.then(collect(store.GCOptions{}, &done))
		got, fresh := after.size("packs"), from(add(c.left...))().size("packs")
		if got > fresh*103/100 || done.StoredBytes != got || done.FreedBytes != before.size("packs")-got {
			t.Errorf("%v: gc left %d bytes and reported %+v; a fresh store has %d", c, got, done, fresh)
		}
		if dry.FreedBytes != done.FreedBytes {
			t.Errorf("%v: a dry run promised %d bytes, and gc freed %d", c, dry.FreedBytes, done.FreedBytes)
		}
		after.then(collect(store.GCOptions{}, &again))
		if again.WrittenBytes != 0 || again.DeletedPacks != 0 {
			t.Errorf("%v: a second gc did %+v", c, again)
		}
		if err := after.check(holds(before.state())); err != nil {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func TestFactorsAreNeeded(t *testing.T) {
	t.Parallel()
	plain := from(add("m:wide", "m:lora"))()
	small := plain.then(optimize)
	if got := small.size("packs"); got > plain.size("packs")*9/10 {
		t.Fatalf("optimize left %d bytes of %d, so there is no low-rank delta to test", got, plain.size("packs"))
	}
	if u := small.usage(); u.GarbageBytes > 100 || u.RetainedBaseBytes != 0 {
		t.Errorf("du takes the factors for something else: %+v", u)
	}
	if after := small.then(gc(false)); after.key() != small.key() {
		t.Error("gc rewrote an optimized store")
	}
	// A paused writer's claim must cover the factors that it reuses.
	s := schedule{before: small.then(rm("m:lora")), first: add("n:lora"), second: gc(false)}
	if _, err := s.run(newRand(t), false); err != nil {
		t.Error(err)
	}
	left := small.then(rm("m:wide"))
	if after := left.then(gc(false)); after.size("packs") > left.size("packs") {
		t.Errorf("gc grew the store from %d to %d bytes", left.size("packs"), after.size("packs"))
	} else if err := after.check(holds(left.state())); err != nil {
		t.Error(err)
	}
}

// TestSpareCopies keeps a series as on S3. gc must leave the newest their spare
// copies, and never trade a short chain for a smaller, longer one.
func TestSpareCopies(t *testing.T) {
	t.Parallel()
	s := newSites(t, 1)[0]
	s.location = "far://" + s.dir
	series := modeltest.New(5, 0, 64)
	var refs []string
	for i := range 24 {
		series, refs = series.Tune(uint64(i), 1.5e-6), append(refs, fmt.Sprint("m:", i))
		dir := series.Dir(t)
		must(s.do(func(ctx context.Context, st *store.Store) error {
			_, err := st.Add(ctx, dir, refs[i], store.AddOptions{})
			return err
		}))
	}
	// For each version, its depth and whether it has a delta from the one before.
	survey := func() (depths []int, stepped []bool) {
		must(s.do(func(ctx context.Context, st *store.Store) error {
			var previous merkle.ID
			must(repo.Of(st).Refresh(ctx))
			for _, ref := range refs {
				v, err := st.Version(ctx, ref)
				must(err)
				tree, err := v.Tree()
				must(err)
				view, id := repo.Unwrap(v).View, tree.Sets[0].Tensors[0].Chunks[0].ID
				top, errTop := view.Shallowest(id)
				step, err := view.Stored(id, previous)
				must(errors.Join(errTop, err))
				depths, stepped, previous = append(depths, int(top.Depth)), append(stepped, step != nil), id
			}
			return nil
		}))
		return depths, stepped
	}
	depths, stepped := survey()
	if slices.Contains(stepped, false) || slices.Max(depths) > 16 {
		t.Fatalf("the series has no skips with spare copies: %v, %v", depths, stepped)
	}
	must(s.do(inTurn(gc(false), verify)))
	after, stepped := survey()
	if !slices.Equal(after, depths) || slices.Contains(stepped[16:], false) || !slices.Contains(stepped[:16], false) {
		t.Errorf("gc turned depths %v into %v, and left single steps at %v", depths, after, stepped)
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before  image
		removed string
		left    []string
	}{
		"dead packs":     {from(add("m:base", "other"))(), "other", []string{"m:base"}},
		"a removed base": {from(add("m:base", "m:a"))(), "m:base", []string{"m:a"}},
	} {
		dir, remove := c.before.write()
		defer remove()
		d := newDisk(dir)
		d.capacity = d.parent.blocks()
		if err := add("wide").on(dir, d.step); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("%s: an add to a full disk gave %v", name, err)
		}
		if err := inTurn(rm(c.removed), gc(false), holds(c.before.then(rm(c.removed)).state())).on(dir, d.step); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got, fresh := readImage(dir).size("packs"), from(add(c.left...))().size("packs"); got > fresh*103/100 {
			t.Errorf("%s: gc left %d bytes, where a fresh store has %d", name, got, fresh)
		}
	}
}

// TestNoRoomToRewrite leaves room for a delete list, but not for a pack.
func TestNoRoomToRewrite(t *testing.T) {
	t.Parallel()
	before := from(add("m:wide", "m:lora", "other"), rm("m:wide", "other"))().with("reserve", deleted)
	dir, remove := before.write()
	defer remove()
	d := newDisk(dir)
	d.capacity = d.parent.blocks() + 2
	var c store.Collected
	if err := errors.Join(inTurn(collect(store.GCOptions{}, &c), holds(before.state())).on(dir, d.step), tidy(dir)); err != nil {
		t.Fatal(err)
	}
	if c.FreedBytes <= 0 || len(c.Notes) != 1 {
		t.Errorf("got %+v, want the dead pack freed and a note about the rest", c)
	}
}

// TestInterruptedTransfer keeps what has arrived through a gc, until it is asked not to.
func TestInterruptedTransfer(t *testing.T) {
	t.Parallel()
	before := from(add("other"))()
	stopped := before.killed(pull("m:base"), backend.StepRename, "versions/")
	if got := stopped.then(gc(false)).size("packs"); got != stopped.size("packs") {
		t.Errorf("gc took %d bytes of an interrupted transfer", stopped.size("packs")-got)
	}
	if got := stopped.then(gc(true)).size("packs"); got != before.size("packs") {
		t.Errorf("gc left %d bytes of a transfer that it was told to drop", got-before.size("packs"))
	}
}
