package conformance

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	gosync "sync"

	"mstore/internal/lib/work"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

type follower struct {
	dir     string
	updates chan sync.Update
}

// await lets the follower skip any versions on its way to want.
func (r *rig) await(ctx context.Context, f follower, want saved) {
	r.Helper()
	for {
		if u := must(work.Receive(ctx, f.updates))(r); u.Root == want.Root {
			modeltest.WantSame(r, f.dir, want.dir)
			return
		}
	}
}

// follow starts before the model exists, and ends with a rollback.
func (r *rig) follow() {
	ctx, stop := context.WithCancelCause(r.Context())
	var running gosync.WaitGroup
	defer running.Wait()
	defer stop(nil)
	here := r.newStore()
	r.push(r.add(here, small(9), "other"))
	followers := make([]follower, 16)
	for i := range followers {
		f, remote := follower{filepath.Join(r.TempDir(), "current"), make(chan sync.Update, 16)}, r.remote()
		followers[i] = f
		running.Go(func() {
			stop(remote.Follow(ctx, "run", f.dir, sync.FollowOptions{}, func(u sync.Update) error { return work.Send(ctx, f.updates, u) }))
		})
	}
	m := modeltest.New(1, 2, 64)
	var steps []saved
	for step := range 4 {
		m = m.Tune(uint64(step), 2e-6)
		steps = append(steps, r.add(here, m, fmt.Sprint("run:", step)))
		r.push(steps[step])
	}
	for _, f := range followers {
		r.await(ctx, f, steps[3])
	}
	must(r.open(r.Store).Tag(ctx, "run:1", "run:latest", store.TagOptions{}))(r)
	for _, f := range followers {
		r.await(ctx, f, steps[1])
		if kept, _ := filepath.Glob(f.dir + "*"); len(kept) > 3 {
			r.Errorf("a follower keeps %v", kept)
		}
	}
	stop(nil)
	if !errors.Is(context.Cause(ctx), context.Canceled) {
		r.Errorf("a follower ended with %v", context.Cause(ctx))
	}
}
