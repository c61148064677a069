package buckettest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/lib/userdir"
	"mstore/internal/net/link"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/s3mock"
	"mstore/store"
	"mstore/sync"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pageSize lets a hundred packs stand for many thousands.
const pageSize = 10

type shortPages struct{ *backend.S3 }

func (shortPages) PageSize() int { return pageSize }

type bucket struct {
	*testing.T
	location string
	objects  *s3mock.Objects
	meter    s3mock.Meter
	lists    chan string // the prefixes of listings, if not nil
}

func newBucket(t *testing.T, pageSize int) *bucket {
	b := &bucket{T: t, objects: s3mock.NewObjects(nil, pageSize)}
	b.location, _ = s3mock.Start(t).NewBucket(b.meter.Over(func(r *s3mock.Request) s3mock.Reply {
		if r.IsListing() && b.lists != nil {
			b.lists <- r.Query.Get("prefix")
		}
		return b.objects.Answer(r)
	}))
	return b
}

func (b *bucket) asStore(do func(*store.Store)) s3mock.Cost {
	return b.meter.Measure(func() {
		s3 := shortPages{must(backend.NewS3(b.Context(), b.location, link.Dialer{}))}
		s := repo.As[store.Store](must(repo.OpenBackend(b.Context(), b.location, s3)))
		defer s.Close()
		do(s)
	})
}

func (b *bucket) asRemote(do func(*sync.Remote)) s3mock.Cost {
	return b.meter.Measure(func() {
		r := must(sync.Open(b.location, sync.RemoteOptions{}))
		defer r.Close()
		do(r)
	})
}

func (b *bucket) add(s *store.Store, m modeltest.Model, ref string) {
	must(s.Add(b.Context(), m.Dir(b), ref, store.AddOptions{}))
}

func emptyCache() { must(0, os.RemoveAll(userdir.Cache("", ""))) }

func TestRequestsDoNotGrowWithHistory(t *testing.T) {
	b, ctx, versions := newBucket(t, 1000), t.Context(), 0
	next := func() modeltest.Model { versions++; return modeltest.New(uint64(versions), 0, 1) }
	costsAt := func(n int) map[string]int {
		b.asStore(func(s *store.Store) {
			for versions < n {
				b.add(s, next(), "m")
			}
		})
		costs := map[string]int{}
		cold := func(command string, cost s3mock.Cost) {
			costs[command] = cost.Requests
			emptyCache()
		}
		emptyCache()
		cold("ls", b.asStore(func(s *store.Store) { must(s.Models(ctx)) }))
		cold("pull", b.asRemote(func(r *sync.Remote) {
			must(r.PullInto(ctx, "m", filepath.Join(t.TempDir(), "out"), sync.FolderOptions{}))
		}))
		cold("du", b.asStore(func(s *store.Store) { must(s.Usage(ctx, "")) }))
		v := must(store.Hash(ctx, next().Dir(t), store.ReadOptions{}))
		cold("push", b.asRemote(func(r *sync.Remote) { must(r.Push(ctx, v, sync.PushOptions{As: "m"})) }))
		return costs
	}
	short, long := costsAt(10), costsAt(79) // the last before a snapshot
	for command, requests := range long {
		if requests > 2*short[command] {
			t.Errorf("%s makes %d requests, and %d with a short history", command, requests, short[command])
		}
	}
	gc := func(s *store.Store) { must(s.GC(ctx, store.GCOptions{})) }
	b.asStore(gc)
	if cost := b.asStore(gc); cost.Requests > 60 {
		t.Errorf("a gc with nothing to do costs %+v", cost)
	}
}

func TestWritesListFewPacks(t *testing.T) {
	b, ctx := newBucket(t, pageSize), t.Context()
	b.asStore(func(s *store.Store) {
		for i := range uint64(45) {
			b.add(s, modeltest.New(i, 0, 1), "m")
		}
	})
	listsAll := func(do func(*store.Store)) (all bool) {
		b.lists = make(chan string, 1000)
		b.asStore(do)
		for len(b.lists) > 0 {
			all = <-b.lists == "packs/" || all
		}
		return all
	}
	if listsAll(func(s *store.Store) { b.add(s, modeltest.New(100, 0, 1), "m") }) {
		t.Error("an add lists all packs")
	}

	// A killed writer leaves a claim and packs, and no segment.
	segments := b.objects.All()
	killed := modeltest.New(101, 1, 8)
	b.asStore(func(s *store.Store) { b.add(s, killed, "killed") })
	files := b.objects.All()
	for name := range files {
		owner, isPack := strings.CutPrefix(name, "packs/")
		if isPack && segments[name] == nil {
			segments[name], segments["claims/"+owner[:16]+".0"] = files[name], []byte("only its name is read")
		}
	}
	b.objects = s3mock.NewObjects(segments, pageSize)
	emptyCache()
	var added *store.Added
	if listsAll(func(s *store.Store) { added = must(s.Add(ctx, killed.Dir(t), "again", store.AddOptions{})) }) || added.StoredBytes > 0 {
		t.Errorf("the rerun of a killed add lists all packs, or stores %d bytes again", added.StoredBytes)
	}
}

// The host has only the files of one step. The steps cross a skip delta, and a gc.
func TestHostTenStepsBehindReadsLessThanTheSteps(t *testing.T) {
	const behind, steps = 10, 22
	b, ctx := newBucket(t, 1000), t.Context()
	model, dirs := modeltest.New(1, 0, 512), []string{}
	var single int64
	for step := range steps {
		model = model.Tune(uint64(step), 2e-6)
		dirs = append(dirs, model.Dir(t))
		b.asStore(func(s *store.Store) {
			added := must(s.Add(ctx, dirs[step], fmt.Sprint("run:", step), store.AddOptions{}))
			switch step {
			case 1:
				single = added.StoredBytes
			case steps - 2:
				must(s.GC(ctx, store.GCOptions{}))
			}
		})
		if step < behind+2 {
			continue
		}
		emptyCache()
		out := dirs[step-behind]
		cost := b.asRemote(func(r *sync.Remote) {
			must(r.PullInto(ctx, "run", out, sync.FolderOptions{Options: sync.Options{Force: true}}))
		})
		modeltest.WantSame(t, out, dirs[step])
		const tablesAndLog = 48 << 10
		if cost.Read > 5*single+tablesAndLog || cost.ByKind["GET versions"] > 3 {
			t.Errorf("at step %d it costs %+v, and one step has %d bytes", step, cost, single)
		}
	}
}
