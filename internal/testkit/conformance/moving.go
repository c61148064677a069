package conformance

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	gosync "sync"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// This file has the tests that a sound link must pass.

func (r *rig) relatives() {
	here, there := r.newStore(), r.newStore()
	tuned := baseModel().Tune(1, 2e-4)
	for _, c := range []struct {
		ref   string
		model modeltest.Model
		share float64
	}{
		{"base", baseModel(), 0.68},
		{"tuned", tuned, 0.28},
		{"org/renamed:v1", tuned.Tune(2, 2e-4).Renamed("net."), 0.34},
		{"partly", baseModel().Tune(3, 2e-4, "layers.2.mlp.weight"), 0.05},
	} {
		v := r.add(here, c.model, c.ref)
		r.wantCost("the push of "+c.ref, r.push(v), c.share)
		r.wantHeld(r.open(r.Store), c.ref, v)
		r.wantCost("the pull of "+c.ref, r.pull(there, c.ref), c.share)
		r.wantHeld(there, c.ref, v)
		r.wantCost("a second push of "+c.ref, r.push(v), 4096/float64(v.LogicalBytes))
		r.wantCost("a second pull of "+c.ref, r.pull(there, c.ref), 4096/float64(v.LogicalBytes))
	}
}

// steps goes far enough for the store to keep a step as a skip delta.
func (r *rig) steps() {
	const last = 21
	m, dir, there := modeltest.New(1, 0, 1024), filepath.Join(r.TempDir(), "out"), r.newStore()
	remote, ctx := r.remote(), r.Context()
	var previous *store.Version
	for step := range last + 1 {
		m = m.Tune(uint64(step), 3e-7)
		ref, files, share := fmt.Sprint("run:", step), m.Dir(r), 0.01
		if step == 0 {
			share = 0.68
		}
		v := must(store.Hash(ctx, files, store.ReadOptions{}))(r)
		pushed := must(remote.Push(ctx, v, sync.PushOptions{As: ref, Base: previous}))(r)
		previous = v
		if !r.Direct || step <= 10 { // for a skip delta, S3 has to give the older step back
			r.wantCost("the push of "+ref, pushed, share)
		}
		if r.Direct && step == last {
			r.wantNoteOnReadingBack(ref)
		}
		// Unless forced, the client reads the files that it replaces back from S3.
		opts := sync.FolderOptions{Options: sync.Options{Force: r.Direct}}
		r.wantCost("the pull of "+ref+" into a folder", must(remote.PullInto(ctx, "run", dir, opts))(r), share)
		modeltest.WantSame(r, dir, files)
		if step%last == 0 {
			r.wantCost("the pull of "+ref, r.pull(there, ref), max(share, 0.04))
			r.wantHeld(there, ref, saved{dir: files})
		}
	}
}

// wantNoteOnReadingBack pulls ref over the first step.
func (r *rig) wantNoteOnReadingBack(ref string) {
	dir := filepath.Join(r.TempDir(), "out")
	must(r.remote().PullInto(r.Context(), "run:0", dir, sync.FolderOptions{}))(r)
	pulled := must(r.remote().PullInto(r.Context(), ref, dir, sync.FolderOptions{}))(r)
	if !strings.Contains(strings.Join(pulled.Notes, ""), "--force skips") {
		r.Errorf("the pull does not say why it was costly: %q", pulled.Notes)
	}
}

func small(seed uint64) modeltest.Model { return modeltest.New(seed, 1, 8) }

func (r *rig) names() {
	here, ctx := r.newStore(), r.Context()
	r.add(here, small(1), "run:old")
	newer := r.add(here, small(2), "run:new")
	r.push(newer)
	older := must(here.Version(ctx, "run:old"))(r)
	r.push(saved{Version: older})
	if r.rootOf("run") != newer.Root || r.rootOf("run:old") != older.Root {
		r.Error("pushing an old step moved latest, or lost its tag")
	}
	models, versions := must(r.remote().Models(ctx))(r), must(r.remote().Versions(ctx, "run"))(r)
	if len(models) != 1 || models[0].Latest != newer.Root || len(versions) != 2 {
		r.Errorf("the remote lists %v and %v", models, versions)
	}
	for _, ref := range []string{"absent", "run:absent", "run@0123456789"} {
		if _, err := r.remote().Pull(ctx, r.newStore(), ref, sync.Options{}); !errors.Is(err, store.ErrNotFound) {
			r.Errorf("pulling %s gives %v", ref, err)
		}
	}
	taking := sync.PushOptions{As: "run:new"}
	if _, err := r.remote().Push(ctx, older, taking); !errors.Is(err, store.ErrConflict) || r.rootOf("run:new") != newer.Root {
		r.Errorf("pushing onto a taken tag gives %v", err)
	}
	taking.Force = true
	must(r.remote().Push(ctx, older, taking))(r)
	if r.rootOf("run:new") != older.Root {
		r.Error("force did not move the tag")
	}
}

func (r *rig) wantClose(what string, got, want int64, share float64, slack int64) {
	r.Helper()
	if math.Abs(float64(got-want)) > share*float64(want)+float64(slack) {
		r.Errorf("%s is %d, and should be within %v of %d", what, got, share, want)
	}
}

func (r *rig) estimate() {
	here, there, ctx, dry := r.newStore(), r.newStore(), r.Context(), sync.Options{DryRun: true}
	for i, m := range []modeltest.Model{baseModel(), baseModel().Tune(1, 2e-4)} {
		ref := fmt.Sprint("m", i)
		v := r.add(here, m, ref)
		guess := must(r.remote().Push(ctx, v.Version, sync.PushOptions{Options: dry}))(r)
		if models := must(r.remote().Models(ctx))(r); len(models) != i {
			r.Errorf("an estimate made a model: %v", models)
		}
		r.wantClose("the estimate of a push", guess.IncrementalSyncBytes, r.push(v).IncrementalSyncBytes, 0.05, 0)
		guess = must(r.remote().Pull(ctx, there, ref, dry))(r)
		r.wantClose("the estimate of a pull", guess.IncrementalSyncBytes, r.pull(there, ref).IncrementalSyncBytes, 0.05, 0)
	}
}

func (r *rig) raceForTag() {
	here := r.newStore()
	r.push(r.add(here, small(0), "first"))
	rivals := []saved{r.add(here, small(1), "a"), r.add(here, small(2), "b")}
	errs := make([]error, len(rivals))
	var all gosync.WaitGroup
	for i, v := range rivals {
		remote := r.remote()
		all.Go(func() { _, errs[i] = remote.Push(r.Context(), v.Version, sync.PushOptions{As: "prize:v1"}) })
	}
	all.Wait()
	if errs[0] != nil {
		errs[0], errs[1], rivals[0] = errs[1], errs[0], rivals[1]
	}
	if errs[0] != nil || !errors.Is(errs[1], store.ErrConflict) {
		r.Fatalf("one should win and the other be told, but they got %v", errs)
	}
	r.wantHeld(r.open(r.Store), "prize:v1", rivals[0])
}
