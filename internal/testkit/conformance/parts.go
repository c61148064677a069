package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// partFiles are the files of a sharded model, one for each part. Only the index shows that the shards form a set.
var partFiles = []string{"left.safetensors", "right.safetensors", "model.safetensors.index.json"}

// A sharded model is a folder of partFiles, and each of them as a part.
type sharded struct {
	saved
	parts []*store.Version
}

func (r *rig) shard(m modeltest.Model) (s sharded) {
	s.dir = r.TempDir()
	index := fmt.Appendf(nil, `{"weight_map": {%q: %q, %q: %q}}`, m[0].Name, partFiles[0], m[1].Name, partFiles[1])
	for i, content := range [][]byte{m[:1].Safetensors("BF16"), m[1:].Safetensors("BF16"), index} {
		own := r.TempDir()
		for _, dir := range []string{s.dir, own} {
			must(0, os.WriteFile(filepath.Join(dir, partFiles[i]), content, 0o666))(r)
		}
		s.parts = append(s.parts, must(store.Hash(r.Context(), own, store.ReadOptions{Partial: true}))(r))
	}
	s.Version = must(store.Hash(r.Context(), s.dir, store.ReadOptions{}))(r)
	return s
}

func partOptions(tag string, index int) sync.PushOptions {
	return sync.PushOptions{As: "m:" + tag, Part: store.Part{Group: tag, Index: index, Count: len(partFiles)}}
}

// parts stores one version part by part, and then the next with all of its writers at once.
func (r *rig) parts() {
	ctx, remote := r.Context(), r.remote()
	base := r.shard(baseModel())
	for i := range 2 {
		report := must(remote.Push(ctx, base.parts[i], partOptions("base", i)))(r)
		if report.Complete || !report.Root.IsZero() || !slices.Equal(report.MissingParts, []int{1, 2}[i:]) {
			r.Fatalf("after part %d: %+v", i, report)
		}
	}
	must(remote.GC(ctx, store.GCOptions{}))(r)
	if models := must(remote.Models(ctx))(r); len(models) > 0 {
		r.Fatalf("an unfinished group has made %+v", models)
	}
	if groups := must(remote.Groups(ctx))(r); len(groups) != 1 || groups[0].Ref != "m:base" || !slices.Equal(groups[0].MissingParts, []int{2}) {
		r.Fatalf("the unfinished groups are %+v", groups)
	}
	otherRef := partOptions("base", 2)
	otherRef.As = "m:other"
	r.wantConflict(remote.Push(ctx, base.parts[2], otherRef))
	for _, i := range []int{2, 0} { // the second is a rerun
		if report := must(remote.Push(ctx, base.parts[i], partOptions("base", i)))(r); !report.Complete || report.Root != base.Root {
			r.Fatalf("got %+v, want the root %s", report, base.Root)
		}
	}
	must(remote.GC(ctx, store.GCOptions{}))(r)

	step := r.shard(baseModel().Tune(1, 2e-7))
	r.wantConflict(remote.Push(ctx, step.parts[0], partOptions("base", 0)))
	reports := make([]*sync.Report, len(step.parts))
	var writers errgroup.Group
	for i, part := range step.parts {
		own, opts := r.remote(), partOptions("step", i)
		opts.Base = base.parts[i]
		writers.Go(func() (err error) {
			reports[i], err = own.Push(ctx, part, opts)
			return err
		})
	}
	must(0, writers.Wait())(r)
	if !slices.ContainsFunc(reports, func(report *sync.Report) bool { return report.Root == step.Root }) {
		r.Errorf("no writer was told of the root %s", step.Root)
	}
	for i, report := range reports[:2] {
		if sent := report.DeltaSentBytes + report.NewSentBytes; sent > report.FullSyncBytes/50 {
			r.Errorf("part %d of a training step sent %d of %d bytes", i, sent, report.FullSyncBytes)
		}
	}
	if versions, groups := must(remote.Versions(ctx, "m"))(r), must(remote.Groups(ctx))(r); len(versions) != 2 || len(groups) > 0 {
		r.Errorf("the remote has the versions %+v and the groups %+v", versions, groups)
	}
	r.wantHeld(r.open(r.Store), "m:base", base.saved)
	r.wantHeld(r.open(r.Store), "m", step.saved)
}

func (r *rig) wantConflict(_ *sync.Report, err error) {
	r.Helper()
	if !errors.Is(err, store.ErrConflict) {
		r.Fatalf("got %v, want a conflict", err)
	}
}
