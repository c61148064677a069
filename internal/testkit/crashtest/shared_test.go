package crashtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
)

// This file tests the segments and the snapshots, which only a bucket has.

// inBucket is [image.then] on a new host that has the store in a bucket.
func (img image) inBucket(server *s3mock.Server, a action) image {
	b := newBucket(server, img)
	defer b.remove()
	must(b.run(a, nil))
	return b.image()
}

// retag gives m so many more entries.
func retag(first, count int) (all action) {
	return func(ctx context.Context, s *store.Store) (err error) {
		for i := first; i < first+count && err == nil; i++ {
			err = tag("m:base", fmt.Sprint("m:t", i))(ctx, s)
		}
		return err
	}
}

// longHistory has segments, a snapshot of m's first 16 entries, and so many entries in all.
func longHistory(server *s3mock.Server, entries int) image {
	return image{}.inBucket(server, inTurn(add("m:base", "m:a", "other", "part", "n:step0", "n:step1"), retag(0, entries-2)))
}

func (img image) caches() []string {
	return slices.Concat(img.filesIn("segments"), img.filesIn("snapshots"))
}

func (img image) filesIn(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(img)), func(name string) bool {
		return !strings.HasPrefix(name, dir+"/") || strings.HasSuffix(name, "/")
	})
}

// agrees demands that hosts see through the caches what the packs and the logs say.
func (b bucket) agrees() error {
	var want *store.Usage
	var refs state
	must(b.image().check(func(ctx context.Context, s *store.Store) (err error) {
		refs, err = stateOf(ctx, s)
		must(err)
		want, err = s.Usage(ctx, "")
		return err
	}))
	return b.run(func(ctx context.Context, s *store.Store) error {
		got, err := stateOf(ctx, s)
		if err != nil || !maps.Equal(got, refs) {
			return fmt.Errorf("a host sees %d refs of %d: %w", len(got), len(refs), err)
		}
		usage, err := s.Usage(ctx, "")
		// gc keeps spare copies only in a bucket, and none of these stores has any.
		if err != nil || !reflect.DeepEqual(usage, want) {
			return fmt.Errorf("du gives %+v for %+v: %w", usage, want, err)
		}
		return nil
	}, nil)
}

// isCached demands that a gc on a new host writes nothing, and reads no pack, no record and little of any log.
func (b bucket) isCached() error {
	forgetCaches()
	var uncached, entries atomic.Int64
	err := b.run(gc(false), func(s backend.Step, do func() error) error {
		switch {
		case changes(s), s.Kind == backend.StepRead && (strings.HasPrefix(s.Name, "packs/") || strings.HasPrefix(s.Name, "versions/")):
			uncached.Add(1)
		case s.Kind == backend.StepRead && s.Name == "names/@m@/00000001":
			entries.Add(1)
		}
		return do()
	})
	if err == nil && uncached.Load()+entries.Load() > 0 {
		err = fmt.Errorf("a gc with nothing to do made %d writes or reads of packs and records, and read the start of a long log %d times", uncached.Load(), entries.Load())
	}
	return err
}

// A process is killed at each request that changes a segment or a snapshot, and at a sample of its other writes.
func TestKilledBesideSharedIndex(t *testing.T) {
	server, rng := s3mock.Start(t), newRand(t)
	due := longHistory(server, 31) // the next entry takes a snapshot
	littered := due.inBucket(server, rm("other", "part"))
	for name, c := range map[string]struct {
		before image
		run    action
	}{"add": {due, add("m:b")}, "pull": {due, pull("m:b")}, "gc": {littered, gc(false)}} {
		t.Run(name, func(t *testing.T) {
			old, finished, kills := c.before.state(), c.before.then(c.run).state(), 0
			for n := 0; ; n++ {
				b, v := newBucket(server, c.before), &victim{mishap: mishap{kills: true}, n: n}
				b.remove()
				failure := b.run(c.run, v.step)
				hit, _ := v.outcome()
				if hit == nil {
					break
				}
				if file := hit.Name + hit.To; !strings.HasPrefix(file, "segments/") && !strings.HasPrefix(file, "snapshots/") && !sampled(rng, 4) {
					continue
				}
				kills++
				want := holds(old, finished)
				if failure == nil {
					want = holds(finished)
				}
				forgetCaches()
				err := errors.Join(b.agrees(), b.image().check(want))
				if err == nil { // what gc was deleting comes again
					err = errors.Join(b.run(inTurn(add("other"), restores("other"), gc(true)), nil), b.image().check(verify), b.tidy(), b.isCached())
				}
				if err != nil {
					t.Fatalf("killed at %s %s%s: %v", hit.Kind, hit.Name, hit.To, err)
				}
			}
			if kills < 3 {
				t.Error("the harness has missed requests")
			}
			t.Logf("%d kills", kills)
		})
	}
}

// Whatever happens to the caches, hosts see the truth, a writer stores again what gc took, and gc makes the caches whole.
func TestHarmedSharedIndex(t *testing.T) {
	server, rng := s3mock.Start(t), newRand(t)
	earlier := longHistory(server, 17)
	sound := earlier.inBucket(server, inTurn(retag(100, 16), rm("other", "part"), gc(false)))
	foreign := longHistory(server, 40)
	replace := func(img, from image) {
		for _, name := range img.caches() {
			delete(img, name)
		}
		for _, name := range from.caches() {
			img[name] = from[name]
		}
	}
	each := func(harm func([]byte) []byte) func(image) {
		return func(img image) {
			for _, name := range img.caches() {
				img[name] = harm(slices.Clone(img[name]))
			}
		}
	}
	for name, c := range map[string]struct {
		harm    func(image)
		damaged bool
	}{
		"lost":    {harm: func(img image) { replace(img, nil) }},
		"stale":   {harm: func(img image) { replace(img, earlier) }},
		"foreign": {func(img image) { replace(img, foreign) }, true},
		"cut":     {each(func(data []byte) []byte { return data[:len(data)/2] }), true},
		"flipped": {each(func(data []byte) []byte {
			data[rng.IntN(len(data))] ^= 1 << rng.IntN(8)
			return data
		}), true},
	} {
		t.Run(name, func(t *testing.T) {
			img := maps.Clone(sound)
			c.harm(img)
			b := newBucket(server, img)
			b.remove()
			defer b.remove()
			var notes []string
			readNotes := func(ctx context.Context, s *store.Store) error {
				v, err := s.Verify(ctx, "", store.VerifyOptions{})
				if err == nil && !v.OK {
					return fmt.Errorf("verify: %+v", v.Problems)
				} else if err == nil {
					notes = v.Notes
				}
				return err
			}
			err := errors.Join(b.agrees(), b.run(readNotes, nil))
			if c.damaged != (len(notes) > 0) {
				t.Errorf("verify notes %q", notes)
			}
			forgetCaches()
			err = errors.Join(err, b.run(add("other", "part"), nil), b.image().check(inTurn(verify, restores("other"), restores("part"))))
			if err := errors.Join(err, b.run(gc(false), nil), b.isCached()); err != nil {
				t.Error(err)
			}

			repaired := newBucket(server, img)
			repaired.remove()
			if err := errors.Join(repaired.run(inTurn(repair(""), readNotes), nil), repaired.isCached()); err != nil || len(notes) > 0 {
				t.Errorf("after a repair: %v %q", err, notes)
			}
		})
	}
}

// The snapshot passes every check of a reader's, and leaves a version out. gc must not delete that.
func TestGCDeletesNothingOnACachesWord(t *testing.T) {
	server := s3mock.Start(t)
	truth := longHistory(server, 17)
	const addOfA = "names/@m@/00000002"
	doctored := maps.Clone(truth)
	for _, name := range doctored.filesIn("snapshots") {
		delete(doctored, name)
	}
	entry, err := backend.Seal(addOfA, catalog.Entry{Op: catalog.OpFence, Claim: "0000000000000000.0"})
	must(err)
	doctored[addOfA] = entry
	lying := doctored.inBucket(server, upgrade) // which writes the snapshots
	lying[addOfA] = truth[addOfA]

	b := newBucket(server, lying)
	defer b.remove()
	if err := b.run(restores("m:a"), nil); !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("the snapshot fools no reader: %v", err)
	}
	if err := errors.Join(b.run(gc(false), nil), b.image().check(holds(truth.state()))); err != nil {
		t.Fatal(err)
	}
	forgetCaches()
	must(b.run(repair(""), nil))
	forgetCaches()
	if err := b.agrees(); err != nil {
		t.Errorf("after a repair: %v", err)
	}
}

func TestSharedIndexSchedules(t *testing.T) {
	server := s3mock.Start(t)
	due := longHistory(server, 15)
	dead := due.inBucket(server, rm("other", "part"))
	for _, s := range []schedule{
		{name: "two merges", before: due, first: add("m:b"), second: add("o:step2")},
		{name: "paused add, gc", before: dead, first: add("o:other"), second: gc(false)},
		{name: "paused gc, add", before: dead, first: gc(false), second: add("o:other")},
		{name: "paused gc, gc", before: dead, first: gc(false), second: gc(false)},
		{name: "paused reader, snapshot", before: due.inBucket(server, retag(100, 16)), first: restores("m:a"), second: add("m:b")},
	} {
		t.Run(s.name, func(t *testing.T) {
			s.server, s.oneIn = server, 10
			if strings.HasPrefix(s.name, "paused gc") {
				s.oneIn = 60
			}
			runs, err := s.run(newRand(t), false)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d schedules", runs)
		})
	}
}

// The first release must find nothing of format 2 in its stores.
func TestFormat1HasNoSharedIndex(t *testing.T) {
	server := s3mock.Start(t)
	old := image{}.inBucket(server, inTurn(format1, add("m:base", "other"), retag(0, 17), rm("other"), gc(false), repair("")))
	if caches := old.caches(); len(caches) > 0 {
		t.Errorf("a store of format 1 has %v", caches)
	}
	b := newBucket(server, old.inBucket(server, upgrade))
	defer b.remove()
	if err := b.isCached(); err != nil {
		t.Errorf("after an upgrade: %v", err)
	}
}

func TestLitterBesideSharedIndex(t *testing.T) {
	server := s3mock.Start(t)
	img := longHistory(server, 17)
	litter := []string{"segments/.DS_Store", "segments/notes.stale", "snapshots/@m@/00000016 (1)", "snapshots/README"}
	for _, name := range litter {
		img[name] = []byte("another program's")
	}
	later := "segments/" + strings.Repeat("0", 32)
	img[later] = []byte("MSSEGM\x00\x02 of a later release")
	img = img.inBucket(server, inTurn(add("m:b"), retag(100, 16), repair(""), rm("m", "n", "other", "part"), gc(false)))
	want := append(litter, later)
	if left := slices.DeleteFunc(img.caches(), func(name string) bool { return name == "snapshots/@m@/00000032" }); !slices.Equal(slices.Sorted(slices.Values(left)), slices.Sorted(slices.Values(want))) {
		t.Errorf("gc of an empty store leaves %v", left)
	}
}
