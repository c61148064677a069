package conformance

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// This file has the tests of reading and editing a remote's versions where they are.

// wantMoves checks the bytes that cross the link, if there is one, while do uses a new connection.
func (r *rig) wantMoves(what string, most int64, do func(*sync.Remote)) {
	r.Helper()
	if r.Link == nil {
		do(r.remote())
		return
	}
	before := r.Link.Bytes()
	do(r.remote())
	moved, most := r.Link.Bytes()-before, most+r.Overhead
	if r.Direct {
		most += 192 << 10
	}
	r.Logf("%s moved %d bytes", what, moved)
	if moved > most {
		r.Errorf("%s moved %d bytes; want at most %d", what, moved, most)
	}
}

func (r *rig) look() {
	const treeSize = 12 << 10 // with the requests for it; the weights have 7 MB
	ctx, here := r.Context(), r.newStore()
	base := r.add(here, baseModel(), "m:base")
	tensor := must(base.Tree())(r).Sets[0].Tensors[0]
	tuned := r.add(here, baseModel().Tune(1, 2e-4, tensor.Name), "m:tuned")
	r.push(base)
	r.push(tuned)

	r.wantMoves("a small file", treeSize, func(far *sync.Remote) {
		var got bytes.Buffer
		err := must(far.Version(ctx, "m:base"))(r).WriteFile(&got, "config.json")
		if want := must(os.ReadFile(filepath.Join(base.dir, "config.json")))(r); err != nil || !bytes.Equal(got.Bytes(), want) {
			r.Errorf("config.json is %q (%v)", &got, err)
		}
	})
	r.wantMoves("a tensor", treeSize+tensor.Size*4/5, func(far *sync.Remote) {
		var got, want bytes.Buffer
		err := errors.Join(must(far.Version(ctx, "m:base"))(r).WriteTensor(&got, tensor.Name), base.WriteTensor(&want, tensor.Name))
		if err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
			r.Errorf("%s is wrong (%v)", tensor.Name, err)
		}
	})
	openBoth := func(far *sync.Remote) (a, b *store.Version) {
		a = must(far.Version(ctx, "m:base"))(r)
		return a, must(far.VersionLike(ctx, "m:tuned", a))(r)
	}
	r.wantMoves("a diff", 2*treeSize, func(far *sync.Remote) {
		if d := must(store.Diff(openBoth(far)))(r); !slices.Equal(d.ChangedTensors, []string{tensor.Name}) {
			r.Errorf("the changed tensors are %v", d.ChangedTensors)
		}
	})
	r.wantMoves("a diff of values", 2*treeSize+2*tensor.Size, func(far *sync.Remote) {
		a, b := openBoth(far)
		got, want := must(store.DiffValues(a, b, store.ValueOptions{}))(r), must(store.DiffValues(base.Version, tuned.Version, store.ValueOptions{}))(r)
		if got.Total != want.Total {
			r.Errorf("the values differ by %+v, not %+v", got.Total, want.Total)
		}
	})
}

// pushSteps pushes run:step-1 to run:step-3, each with weights and an optimizer's file.
func (r *rig) pushSteps() (steps []saved) {
	here := r.newStore()
	for i, tag := range []string{"step-1", "step-2", "step-3"} {
		dir := modeltest.New(uint64(i), 1, 600).Dir(r)
		if err := os.WriteFile(filepath.Join(dir, "optimizer.txt"), []byte(tag), 0o666); err != nil {
			r.Fatal(err)
		}
		steps = append(steps, r.addFiles(here, dir, "run:"+tag))
		r.push(steps[i])
	}
	return steps
}

func (r *rig) edit() {
	const message = 4 << 10
	ctx, steps := r.Context(), r.pushSteps()
	r.wantMoves("a tag", message, func(far *sync.Remote) { must(far.Tag(ctx, "run:step-1", "run:v1", store.TagOptions{}))(r) })
	r.wantMoves("a label", message, func(far *sync.Remote) {
		must(far.Label(ctx, "run:v1", store.LabelOptions{Set: map[string]string{"loss": "1"}}))(r)
	})
	r.wantMoves("a move", message, func(far *sync.Remote) { must(far.Move(ctx, "run", "team/run"))(r) })
	r.wantMoves("a protection", message, func(far *sync.Remote) { must(far.Protect(ctx, "team/run:v1"))(r) })

	far := r.remote()
	if v := must(far.Version(ctx, "team/run:v1"))(r); v.Root != steps[0].Root || v.Labels["loss"] != "1" || !slices.Equal(v.Protected, []string{"v1"}) {
		r.Errorf("the edited version is %+v", v.Info)
	}
	if _, err := far.Tag(ctx, "team/run:step-2", "team/run:v1", store.TagOptions{Force: true}); !errors.Is(err, store.ErrConflict) {
		r.Errorf("moving a protected tag gives %v", err)
	}
	must(far.Unprotect(ctx, "team/run:v1"))(r)

	pruned := must(far.Prune(ctx, "team/run", store.PruneOptions{KeepTag: []string{"v*"}, Slim: []string{"optimizer*"}}))(r)
	if slim := must(far.Version(ctx, "team/run:step-2"))(r); len(pruned.Versions) != 0 || len(pruned.Slimmed) != 1 || slim.SlimOf != steps[1].Root {
		r.Errorf("the prune did %+v, and left %+v", pruned, slim.Info)
	}
	if collected := must(far.GC(ctx, store.GCOptions{KeepRemoved: time.Hour}))(r); collected.KeptRemoved != 1 {
		r.Errorf("gc did %+v", collected)
	}
	r.wantMoves("an undo", message, func(far *sync.Remote) { must(far.Undo(ctx, "team/run", store.UndoOptions{}))(r) })
	r.wantHeld(r.open(r.Store), "team/run:step-2", steps[1])
	r.wantMoves("the log", message, func(far *sync.Remote) {
		if log := must(far.Log(ctx, "team/run"))(r); len(log) != 5 || log[0].Op != "undo" || log[1].UndoneBy != 5 {
			r.Errorf("the log is %+v", log)
		}
	})

	must(far.SetParity(ctx, true, store.ParityOptions{}))(r)
	if p := must(far.Parity(ctx))(r); !p.On || p.ProtectedPacks != p.Packs {
		r.Errorf("the parity is %+v", p)
	}
	if p := must(far.SetParity(ctx, false, store.ParityOptions{}))(r); p.On || must(far.Upgrade(ctx))(r).Changed {
		r.Errorf("the parity is %+v, or a new store needed an upgrade", p)
	}
}
