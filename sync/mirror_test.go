package sync_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
	"mstore/sync"
)

// A side is a store, as its user and as a mirror reach it. Its methods fail the test at an error.
type side struct {
	*store.Store
	t        *testing.T
	location string
	remote   *sync.Remote
}

func newSide(t *testing.T) *side { return sideAt(t, filepath.Join(t.TempDir(), "store")) }

func sideAt(t *testing.T, location string) *side {
	s := &side{t: t, location: location}
	var errStore, errRemote error
	s.Store, errStore = store.Open(t.Context(), location)
	s.remote, errRemote = sync.Open(location, sync.RemoteOptions{})
	s.ok(nil, errors.Join(errStore, errRemote))
	t.Cleanup(func() { _, _ = s.Close(), s.remote.Close() })
	return s
}

func (s *side) ok(_ any, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// addSteps adds a version for each ref, each with other content.
func (s *side) addSteps(refs ...string) {
	for _, ref := range refs {
		var seed uint64
		for _, c := range ref {
			seed = 31*seed + uint64(c)
		}
		s.ok(s.Add(s.t.Context(), modeltest.New(1, 1, 4).Tune(seed, 2e-4).Dir(s.t), ref, store.AddOptions{}))
	}
}

func (s *side) rm(refs ...string) {
	s.ok(s.Remove(s.t.Context(), refs, store.RemoveOptions{All: true}))
}

func (s *side) moveTag(ref, tag string) {
	s.ok(s.Tag(s.t.Context(), ref, tag, store.TagOptions{Force: true}))
}

func (s *side) mirrorTo(to *side, opts sync.MirrorOptions) *sync.Mirrored {
	s.t.Helper()
	done, err := s.remote.MirrorTo(s.t.Context(), to.remote, opts)
	s.ok(nil, err)
	return done
}

// wantTags checks each version's tags, the newest first. A protected tag has a "!".
func (s *side) wantTags(name, want string) {
	s.t.Helper()
	versions, err := s.Versions(s.t.Context(), name)
	s.ok(nil, err)
	var all []string
	for _, v := range versions {
		for _, tag := range v.Protected {
			v.Tags[slices.Index(v.Tags, tag)] += "!"
		}
		all = append(all, strings.Join(v.Tags, ","))
	}
	if got := strings.Join(all, " "); got != want {
		s.t.Errorf("%s has %q, want %q", name, got, want)
	}
}

// onDisk returns the size of the store's files, without the index and the reserve, which hold none of its data.
func (s *side) onDisk() (size int64) {
	for _, folder := range []string{"packs", "versions", "names"} {
		s.ok(nil, filepath.WalkDir(filepath.Join(s.location, folder), func(_ string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			info, err := d.Info()
			if err == nil {
				size += info.Size()
			}
			return err
		}))
	}
	return size
}

func TestMirrorOfALongRun(t *testing.T) {
	t.Parallel()
	from, to, ctx := newSide(t), newSide(t), t.Context()
	model, dir := modeltest.New(1, 1, 32), t.TempDir()
	for step := 1; step <= 200; step++ {
		model = model.Tune(uint64(step), 1e-5)
		from.ok(nil, model.Save(dir, "BF16"))
		from.ok(nil, os.WriteFile(filepath.Join(dir, "optimizer.txt"), fmt.Append(nil, step), 0o666))
		ref := fmt.Sprint("run:step-", step)
		from.ok(from.Add(ctx, dir, ref, store.AddOptions{Message: ref, Labels: map[string]string{"step": fmt.Sprint(step)}}))
		if step%30 == 0 {
			from.moveTag(ref, "run:best")
		}
		if step == 60 || step == 120 {
			from.ok(from.Prune(ctx, "run", store.PruneOptions{KeepLast: 30, KeepEvery: 4}))
		}
	}
	from.ok(from.Protect(ctx, "run:step-100"))
	from.ok(from.Label(ctx, "run:step-8", store.LabelOptions{Set: map[string]string{"eval": "1"}, Remove: []string{"step"}}))
	from.ok(from.Prune(ctx, "run", store.PruneOptions{KeepLast: 120, Slim: []string{"optimizer*"}}))
	from.moveTag("run:step-190", "run:latest")
	from.ok(from.GC(ctx, store.GCOptions{}))

	first, second := from.mirrorTo(to, sync.MirrorOptions{}), from.mirrorTo(to, sync.MirrorOptions{})
	conformance.WantSameListing(t, to.Store, from.Store)
	t.Logf("%d versions take %d bytes, and %d in the mirror; the runs moved %d and %d",
		len(first.Versions), from.onDisk(), to.onDisk(), first.IncrementalSyncBytes, second.IncrementalSyncBytes)
	if float64(to.onDisk()) > 1.05*float64(from.onDisk()) {
		t.Error("the mirror takes too much space")
	}
	if second.IncrementalSyncBytes*100 >= first.IncrementalSyncBytes || len(second.Changed) > 0 {
		t.Error("the second run has moved or changed too much")
	}
	if verdict, err := to.Verify(ctx, "", store.VerifyOptions{}); err != nil || !verdict.OK {
		t.Errorf("the mirror fails verify: %+v, %v", verdict, err)
	}
	// The versions have their numbers too, so a rule keeps the same ones.
	for _, s := range []*side{from, to} {
		s.ok(s.Prune(ctx, "run", store.PruneOptions{KeepEvery: 7}))
	}
	conformance.WantSameListing(t, to.Store, from.Store)
}

func TestMirrorRemovesOnlyWhenTold(t *testing.T) {
	t.Parallel()
	from, to, ctx := newSide(t), newSide(t), t.Context()
	from.addSteps("m:a", "m:b", "m:c", "old:a")
	from.moveTag("m:a", "m:best")
	from.moveTag("m:a", "m:spare")
	from.ok(from.Protect(ctx, "m:c"))
	from.mirrorTo(to, sync.MirrorOptions{})
	to.addSteps("own:a")

	from.rm("m:b", "m:spare")
	from.moveTag("m:c", "m:best")
	from.ok(from.Unprotect(ctx, "m:c"))
	from.ok(from.Move(ctx, "old", "new"))
	if done := from.mirrorTo(to, sync.MirrorOptions{}); done.Removed > 0 || len(done.Notes) != 1 {
		t.Errorf("without Delete: %+v", done)
	}
	to.wantTags("m", "best,c!,latest b a,spare")
	to.wantTags("old", "a,latest")
	if done := from.mirrorTo(to, sync.MirrorOptions{}); len(done.Changed) > 0 {
		t.Errorf("a second run has changed %v", done.Changed)
	}

	if done := from.mirrorTo(to, sync.MirrorOptions{Delete: true, Names: []string{"m"}}); done.Removed != 1 {
		t.Errorf("with one name: %+v", done)
	}
	to.wantTags("own", "a,latest")
	from.mirrorTo(to, sync.MirrorOptions{Delete: true})
	conformance.WantSameListing(t, to.Store, from.Store)

	to.ok(to.Undo(ctx, "m", store.UndoOptions{}))
	to.wantTags("m", "best,c,latest b a,spare")
}

func TestMirrorKeepsWhatIsProtectedThere(t *testing.T) {
	t.Parallel()
	from, to := newSide(t), newSide(t)
	from.addSteps("m:a", "m:b", "m:c")
	from.mirrorTo(to, sync.MirrorOptions{})
	to.ok(to.Protect(t.Context(), "m:a"))
	to.ok(to.Protect(t.Context(), "m:b"))
	from.rm("m:a")
	from.moveTag("m:c", "m:b")
	if done := from.mirrorTo(to, sync.MirrorOptions{Delete: true}); len(done.Notes) != 2 {
		t.Errorf("the notes are %q", done.Notes)
	}
	to.wantTags("m", "c,latest b! a!")
	from.rm("m")
	from.mirrorTo(to, sync.MirrorOptions{Delete: true})
	to.wantTags("m", "b!,latest a!")
	if done := from.mirrorTo(to, sync.MirrorOptions{Delete: true}); len(done.Changed) > 0 {
		t.Errorf("a second run has changed %v", done.Changed)
	}
}

func TestMirrorFollowsEditsOfAVersionThatItHas(t *testing.T) {
	t.Parallel()
	from, to, ctx, dir := newSide(t), newSide(t), t.Context(), modeltest.New(2, 1, 4).Dir(t)
	from.ok(from.Add(ctx, dir, "m:a", store.AddOptions{Message: "first", Labels: map[string]string{"k": "v"}}))
	from.addSteps("m:b", "m:c")
	for _, change := range []func(){
		func() { from.rm("m:b") },
		func() { from.ok(from.Undo(ctx, "m", store.UndoOptions{})) },
		func() {
			from.ok(from.Label(ctx, "m:a", store.LabelOptions{Remove: []string{"k"}, Message: new(string)}))
		},
		func() {
			from.ok(nil, os.Chmod(filepath.Join(dir, "config.json"), 0o755))
			from.ok(from.Add(ctx, dir, "m:a", store.AddOptions{Message: "again"}))
		},
	} {
		change()
		from.mirrorTo(to, sync.MirrorOptions{Delete: true})
		conformance.WantSameListing(t, to.Store, from.Store)
		if done := from.mirrorTo(to, sync.MirrorOptions{}); done.RoundTrips > 2 {
			t.Errorf("the digests still differ: %+v", done)
		}
	}
}

func TestMirrorResumes(t *testing.T) {
	t.Parallel()
	from, to := newSide(t), newSide(t)
	from.addSteps("m:a", "n:a", "m:b")
	var copied []string
	for range 3 {
		ctx, stop := context.WithCancel(t.Context())
		_, err := from.remote.MirrorTo(ctx, to.remote, sync.MirrorOptions{Copied: func(v sync.MirroredVersion) {
			copied = append(copied, v.Ref)
			stop()
		}})
		stop()
		if err != nil && !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
	if done := from.mirrorTo(to, sync.MirrorOptions{}); len(done.Versions) > 0 || !slices.Equal(copied, []string{"m:a", "n:a", "m:b"}) {
		t.Errorf("the runs copied %v, and then %v", copied, done.Versions)
	}
	conformance.WantSameListing(t, to.Store, from.Store)
}

func TestMirrorOutlastsAPruneOfItsSource(t *testing.T) {
	t.Parallel()
	from, to := newSide(t), newSide(t)
	from.addSteps("m:a", "m:b", "m:c")
	from.mirrorTo(to, sync.MirrorOptions{Copied: func(v sync.MirroredVersion) {
		if v.Ref == "m:a" {
			from.rm("m:b")
			from.ok(from.GC(t.Context(), store.GCOptions{}))
		}
	}})
	conformance.WantSameListing(t, to.Store, from.Store)
}

func TestMirrorCopiesWhatIsSoundAndThenFails(t *testing.T) {
	t.Parallel()
	from, to := newSide(t), newSide(t)
	from.ok(from.Add(t.Context(), modeltest.New(9, 1, 16).Dir(t), "m:bad", store.AddOptions{}))
	packs, _ := filepath.Glob(filepath.Join(from.location, "packs", "*"))
	from.addSteps("m:good", "n:good")
	data, err := os.ReadFile(packs[0])
	from.ok(nil, err)
	data[len(data)/2] ^= 0xFF
	from.ok(nil, errors.Join(os.Chmod(packs[0], 0o666), os.WriteFile(packs[0], data, 0o666)))
	to.addSteps("old:kept")
	_, err = from.remote.MirrorTo(t.Context(), to.remote, sync.MirrorOptions{Delete: true})
	if !errors.Is(err, store.ErrCorrupt) || !strings.Contains(err.Error(), "m:bad") {
		t.Errorf("the error is %v", err)
	}
	to.wantTags("m", "good,latest")
	to.wantTags("n", "good,latest")
	to.wantTags("old", "kept,latest")
}

func TestMirrorThroughABucket(t *testing.T) {
	location, _ := s3mock.Start(t).NewBucket(s3mock.NewObjects(nil, 1000).Answer)
	from, bucket, restored := newSide(t), sideAt(t, location), newSide(t)
	for _, refs := range [][]string{{"m:a", "m:b", "n:a"}, {"m:c"}} {
		from.addSteps(refs...)
		from.ok(from.Protect(t.Context(), refs[0]))
		from.mirrorTo(bucket, sync.MirrorOptions{})
		bucket.mirrorTo(restored, sync.MirrorOptions{})
		conformance.WantSameListing(t, bucket.Store, from.Store)
		conformance.WantSameListing(t, restored.Store, from.Store)
	}
	if verdict, err := restored.Verify(t.Context(), "", store.VerifyOptions{}); err != nil || !verdict.OK {
		t.Errorf("the restored store fails verify: %+v, %v", verdict, err)
	}
}

func TestKeepMirror(t *testing.T) {
	t.Parallel()
	from, to := newSide(t), newSide(t)
	from.addSteps("m:a")
	changes := []func(){func() { from.addSteps("n:a") }, func() { from.rm("m") }}
	enough := errors.New("enough")
	err := from.remote.KeepMirror(t.Context(), to.remote, sync.MirrorOptions{Delete: true}, func(*sync.Mirrored) error {
		conformance.WantSameListing(t, to.Store, from.Store)
		if len(changes) == 0 {
			return enough
		}
		changes[0]()
		changes = changes[1:]
		return nil
	}, func(err error) { t.Fatal(err) })
	if !errors.Is(err, enough) {
		t.Fatal(err)
	}
}
