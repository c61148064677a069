package store_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	ct "mstore/internal/testkit/containertest"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestPartsMakeTheRootOfTheirFolder(t *testing.T) {
	m := modeltest.New(1, 2, 40)
	weights, values := string(m.Safetensors("BF16")), valuesOf(m[0])
	for name, parts := range map[string][]folder{
		"one part":               {{"model.safetensors": weights}},
		"an empty part":          {{"model.safetensors": weights}, {}},
		"an index":               shards(m),
		"numbered shards":        {{"m-1-of-2.safetensors": string(m[:1].Safetensors("BF16"))}, {"m-2-of-2.safetensors": string(m[1:].Safetensors("BF16"))}},
		"shards with one name":   {{"m-1-of-2.safetensors": weights}, {"m-2-of-2.safetensors": weights}},
		"two sets with one name": {{"model.bin": ct.TorchVector(values)}, {"model.safetensors": weights}},
		"scheme 2 in one part":   {{"model.safetensors": weights}, {"sub/a.npy": ct.NPY(values)}},
		"distributed":            distributed(m),
		"distributed safetensors": eachFile(ct.Distributed(
			ct.Item{Name: "step", File: "__0_0.distcp", Content: ct.TorchVector("ab")}, ct.Item{Name: m[0].Name, File: "__0_0.distcp", Content: weights})),
		"external data": {{"model.onnx": ct.ONNX(ct.External("w", "data", 8, len(values)))}, {"data": "8 bytes " + values}},
	} {
		t.Run(name, func(t *testing.T) {
			for last := range parts {
				s := newTestStore(t)
				for i := 1; i < len(parts); i++ {
					added := s.addParts("g", parts, (last+i)%len(parts))
					if added.Complete || !added.Root.IsZero() || len(added.MissingParts) != len(parts)-i {
						t.Fatalf("after %d parts: %+v", i, added)
					}
					s.wantAbsent("m:g")
					s.check(s.gc())
				}
				s.wantVersionOf("m:g", s.addParts("g", parts, last), parts...)
			}
		})
	}
}

func TestPartsAreCodedAsAnAddIs(t *testing.T) {
	m := modeltest.New(1, 2, 40)
	// These are too small for a sketch, so only their place in the previous version leads to a base.
	for i, t := range modeltest.New(2, 40, 1) {
		m = append(m, modeltest.Tensor{Name: fmt.Sprint("small.", i), Shape: []int{500}, Values: t.Values[:500]})
	}
	for name, split := range map[string]func(modeltest.Model) []folder{"shards": shards, "distributed": distributed} {
		before, after := split(m), split(m.Tune(1, 2e-6))
		var added [2]*store.Added
		for i := range added {
			s := newTestStore(t)
			s.addParts("before", before, 0, 1, 2)
			if i == 0 {
				added[i] = s.wantAdd(s.write(after...), "m:after", store.AddOptions{}, 1)
			} else {
				added[i] = s.addParts("after", after, 0, 1, 2)
			}
		}
		// The parts' own trees come on top.
		if whole, parts := added[0].StoredBytes, added[1].StoredBytes; parts > whole+15_000 {
			t.Errorf("%s: the parts stored %d bytes, and one add %d", name, parts, whole)
		}
	}
}

type countingReads struct {
	backend.Backend
	bytes *atomic.Int64
}

func (c countingReads) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	c.bytes.Add(int64(len(p)))
	return c.Backend.ReadAt(ctx, name, p, offset)
}

func TestJoiningDecodesNoWeights(t *testing.T) {
	s, parts := newTestStore(t), distributed(modeltest.New(1, 24, 100))
	s.addParts("g", parts, 1, 2)
	var read atomic.Int64
	joiner := s.through(countingReads{backend.NewFolder(s.dir), &read})
	added := joiner.addParts("g", parts, 0)
	// Each file's first and last tensor lie where every parse begins.
	if stored := s.size(); !added.Complete || read.Load() == 0 || read.Load() > stored/2 {
		t.Errorf("the last part read %d of %d bytes: %+v", read.Load(), stored, added)
	}
}

func TestRacingPartsMakeOneVersion(t *testing.T) {
	s, parts := newTestStore(t), shards(modeltest.New(1, 1, 4))
	for round := range 5 {
		parts[0]["round"] = fmt.Sprint(round)
		group := fmt.Sprint("g", round)
		results := make([]*store.Added, 2*len(parts)) // each part is run twice at once
		var writers errgroup.Group
		for i := range results {
			writer := s.through(backend.NewFolder(s.dir))
			writers.Go(func() (err error) {
				results[i], err = writer.addPart(group, parts, i%len(parts), store.AddOptions{})
				return err
			})
		}
		s.check(writers.Wait())
		told := slices.IndexFunc(results, func(a *store.Added) bool { return a.Complete })
		if told < 0 {
			t.Fatal("no writer was told that the version is complete")
		}
		s.wantVersionOf("m:"+group, results[told], parts...)
		if entries, _ := os.ReadDir(filepath.Join(s.dir, "names", "@m@")); len(entries) != round+1 {
			t.Fatalf("the log has %d entries after %d versions", len(entries), round+1)
		}
	}
}

func TestPartsMustAgree(t *testing.T) {
	s, parts := newTestStore(t), shards(modeltest.New(1, 1, 4))
	s.addParts("g", parts, 0)
	before, dir := s.files(), s.write(parts[1])
	for ref, count := range map[string]int{"m:g": 4, "m:other": 3, "n:g": 3, "m": 3} {
		_, err := s.Add(t.Context(), dir, ref, store.AddOptions{Part: store.Part{Group: "g", Index: 1, Count: count}, Force: true})
		wantError(t, err, store.ErrConflict, `group "g" is for m:g with a part count of 3`)
	}
	for _, part := range []store.Part{
		{Group: "h"}, {Count: 2}, {Group: "h", Index: 2, Count: 2}, {Group: "h", Index: -1, Count: 2}, {Group: "h", Count: 1 << 20},
		{Group: "a\nb", Count: 1}, {Group: strings.Repeat("h", 257), Count: 1},
	} {
		_, err := s.Add(t.Context(), dir, "m", store.AddOptions{Part: part})
		wantError(t, err, store.ErrUsage)
	}
	_, err := s.addPart("g", parts, 1, store.AddOptions{Expected: store.Expected{Strict: true}})
	wantError(t, err, store.ErrUsage, "mstore verify")
	_, err = s.FinishGroup(t.Context(), "h")
	wantError(t, err, store.ErrNotFound)
	if !maps.Equal(s.files(), before) {
		t.Error("a refused part changed the store")
	}
	s.wantVersionOf("m:g", s.addParts("g", parts, 1, 2), parts...)
}

func TestPartsThatMakeNoFolderAreRefused(t *testing.T) {
	sound := shards(modeltest.New(1, 1, 4))
	for want, second := range map[string]folder{
		`parts 0 and 1 both have the file "config.json"`: {"right.safetensors": sound[1]["right.safetensors"], "config.json": "[]"},
		`"config.json" is both a file and a folder`:      {"right.safetensors": sound[1]["right.safetensors"], "config.json/x": ""},
		`"right.safetensors", which is missing`:          {},
	} {
		s := newTestStore(t)
		parts := []folder{sound[0], second, sound[2]}
		s.addParts("g", parts, 1, 2)
		_, err := s.addPart("g", parts, 0, store.AddOptions{})
		wantError(t, err, nil, want)
		s.wantAbsent("m:g")
		added, err := s.addPart("g", sound, 1, store.AddOptions{Force: true})
		s.check(err)
		s.wantVersionOf("m:g", added, sound...)
	}
	s := newTestStore(t)
	_, err := s.addPart("g", []folder{{}}, 0, store.AddOptions{})
	wantError(t, err, nil, "no files")
}

func TestTwoAttemptsAreNotMixed(t *testing.T) {
	m := modeltest.New(1, 1, 4)
	first, second := shards(m), shards(m.Tune(1, 2e-4))
	s := newTestStore(t)
	s.addParts("g", first, 0, 0, 1) // the same files again are no second attempt
	s.wantGroups("g[2] []")
	_, err := s.addPart("g", second, 0, store.AddOptions{})
	wantError(t, err, store.ErrConflict, "part 0", "new group ID", "--force")
	_, err = s.addPart("g", second, 2, store.AddOptions{})
	wantError(t, err, store.ErrConflict, "part 0")
	s.wantAbsent("m:g")
	s.wantGroups("g[] [0]")

	added, err := s.addPart("g", first, 0, store.AddOptions{Force: true})
	s.check(err)
	s.wantVersionOf("m:g", added, first...)

	// Afterwards a repeated part is told of the version, and one with other files is refused.
	s.wantVersionOf("m:g", s.addParts("g", first, 1), first...)
	_, err = s.addPart("g", second, 1, store.AddOptions{Force: true})
	wantError(t, err, store.ErrConflict, "may mix two attempts")
	s.wantVersionOf("m:h", s.addParts("h", second, 0, 1, 2), second...)

	// A removed version takes all of its parts again.
	s.remove("m:g")
	s.check(s.gc())
	if added := s.addParts("g", first, 0, 1); added.Complete {
		t.Errorf("got %+v for a removed version", added)
	}
	s.wantVersionOf("m:g", s.addParts("g", first, 2), first...)
}

func TestPartsShareTheirOptions(t *testing.T) {
	s, parts := newTestStore(t), shards(modeltest.New(1, 1, 4))
	s.addAs("m:g", 2)
	options := []store.AddOptions{
		{Labels: map[string]string{"loss": "1", "a": "x"}},
		{Labels: map[string]string{"loss": "2", "b": "y"}, Message: "from 1"},
		{Message: "from 2"},
	}
	var err error
	for _, i := range []int{2, 0, 1} {
		s.check(err)
		_, err = s.addPart("g", parts, i, options[i])
	}
	wantError(t, err, store.ErrConflict, "m:g already names other content")
	s.wantGroups("g[] []")

	options[0].Force = true
	added, err := s.addPart("g", parts, 0, options[0])
	s.check(err)
	s.wantVersionOf("m:g", added, parts...)
	v := s.open("m")
	if v.Root != added.Root || v.Message != "from 1" || !maps.Equal(v.Labels, map[string]string{"loss": "1", "a": "x", "b": "y"}) {
		t.Errorf("the latest version is %+v", v.Info)
	}
	if notes := strings.Join(added.Notes, "\n"); !strings.Contains(notes, `label "loss"`) || !strings.Contains(notes, "different messages") {
		t.Errorf("the notes are %q", notes)
	}
}

// age makes the files in the store's folders seem older than gc keeps unfinished work.
func (s *testStore) age(dirs ...string) {
	ctx, b := s.t.Context(), backend.NewFolder(s.dir)
	for _, dir := range dirs {
		infos, err := b.List(ctx, dir)
		s.check(err)
		for _, info := range infos {
			name := dir + "/" + info.Name
			content, err := backend.ReadSealed[map[string]any](ctx, b, name)
			s.check(err)
			content["time"] = time.Now().Add(-claim.Life - time.Hour)
			s.check(b.Delete(ctx, name))
			s.check(backend.PutSealed(ctx, b, name, content))
		}
	}
}

func TestGCKeepsPartsUntilTheyExpire(t *testing.T) {
	m := modeltest.New(1, 1, 40)
	s, base, tuned := newTestStore(t), shards(m), shards(m.Tune(1, 2e-4))
	s.addParts("base", base, 0, 1, 2)
	s.addParts("tuned", tuned, 0, 1)
	s.remove("m:base") // which the waiting parts are deltas against
	s.check(s.gc())
	s.wantVersionOf("m:tuned", s.addParts("tuned", tuned, 2), tuned...)
	s.remove("m:tuned")

	s.addParts("old", base, 0, 1)
	s.age("claims", "groups")
	_, err := s.GC(t.Context(), store.GCOptions{DryRun: true})
	s.check(err)
	s.wantGroups("old[2] []")
	s.check(s.gc())
	s.wantGroups()
	s.wantEmpty("parts", "claims", "groups", "packs")

	s.addParts("new", base, 0, 1)
	_, err = s.GC(t.Context(), store.GCOptions{Unfinished: true})
	s.check(err)
	s.wantEmpty("parts", "claims", "groups", "packs")
	if added := s.addParts("new", base, 2); added.Complete {
		t.Errorf("got %+v after the other parts were dropped", added)
	}
}

func TestDamagedPartIsMissing(t *testing.T) {
	s, parts := newTestStore(t), shards(modeltest.New(1, 1, 4))
	s.addParts("g", parts, 0)
	s.edit(s.largest("parts"), func(data []byte) []byte { return data[1:] })
	if added := s.addParts("g", parts, 1, 2); !slices.Equal(added.MissingParts, []int{0}) {
		t.Fatalf("got %+v", added)
	}
	s.wantVersionOf("m:g", s.addParts("g", parts, 0), parts...)
}

func TestPartsKeepToFormat1(t *testing.T) {
	s, _, _ := newFormat1Store(t)
	parts := []folder{{"a.npy": ct.NPY(valuesOf(modeltest.New(1, 0, 4)[0]))}, {"b": "b"}}
	added := s.addParts("g", parts, 0, 1)
	if whole := s.wantAdd(s.write(parts...), "n", store.AddOptions{}, 1); added.Root != whole.Root {
		t.Errorf("the parts made %s, and an add %s", added.Root, whole.Root)
	}
}
