package bench

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/lib/userdir"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/s3mock"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// A countedBucket is a store on a mock of S3, which lists 1,000 keys at a time as Amazon's does.
type countedBucket struct {
	*testing.B
	location string
	objects  *s3mock.Objects
	meter    s3mock.Meter
}

// newCountedBucket starts with the files of the store in dir, unless that is empty.
func newCountedBucket(b *testing.B, server *s3mock.Server, dir string) *countedBucket {
	files := map[string][]byte{}
	if dir != "" {
		must(0, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() && !strings.HasPrefix(path, "index.db") && path != "reserve" {
				files[path], err = os.ReadFile(filepath.Join(dir, path))
			}
			return err
		}))
	}
	return bucketWith(b, server, files)
}

func bucketWith(b *testing.B, server *s3mock.Server, files map[string][]byte) *countedBucket {
	c := &countedBucket{B: b, objects: s3mock.NewObjects(files, 1000)}
	c.location, _ = server.NewBucket(c.meter.Over(c.objects.Answer))
	return c
}

// asStore returns what one process costs that has the bucket as its store.
func (c *countedBucket) asStore(do func(*store.Store)) s3mock.Cost {
	return c.meter.Measure(func() {
		s := must(store.Open(c.Context(), c.location))
		defer s.Close()
		do(s)
	})
}

// asRemote returns what one process costs that has the bucket as a remote.
func (c *countedBucket) asRemote(do func(*sync.Remote)) s3mock.Cost {
	return c.meter.Measure(func() {
		r := must(sync.Open(c.location, sync.RemoteOptions{}))
		defer r.Close()
		do(r)
	})
}

// share writes the segments and snapshots that a folder does not have.
func (c *countedBucket) share() {
	c.asStore(func(s *store.Store) { must(s.Upgrade(c.Context())) })
}

func emptyCache() { must(0, os.RemoveAll(userdir.Cache("", ""))) }

// unsyncedStore is quick to fill.
func unsyncedStore(b *testing.B) *store.Store {
	dir := filepath.Join(b.TempDir(), "store")
	files := backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
			return nil
		}
		return do()
	})
	s := repo.As[store.Store](must(repo.OpenBackend(b.Context(), dir, files)))
	b.Cleanup(func() { _ = s.Close() })
	return s
}

// BenchmarkBucketHistory counts the requests of commands on a run of 10, 1,000 and 10,000 sparse steps. With an
// empty cache it reports the worst of 17 steps in a row, which include a snapshot and a skip delta, against step 10.
func BenchmarkBucketHistory(b *testing.B) {
	ctx, server, folder, files := b.Context(), s3mock.Start(b), unsyncedStore(b), b.TempDir()
	model, steps := modeltest.New(1, 0, 16), 0
	next := func(m modeltest.Model, step int) modeltest.Model {
		m = m.Tune(uint64(step), 4e-7)
		must(0, m.Save(files, "BF16"))
		return m
	}
	for _, versions := range []int{10, 1000, 10_000} {
		for ; steps < versions; steps++ {
			model = next(model, steps)
			must(folder.Add(ctx, files, fmt.Sprint("run:", steps), store.AddOptions{}))
		}
		bucket := newCountedBucket(b, server, repo.Of(folder).Location())
		bucket.share()
		worst := map[string]int{}
		note := func(command string, cost s3mock.Cost) {
			worst[command] = max(worst[command], cost.Requests)
			emptyCache()
		}
		emptyCache()
		for step, pushed := steps, model; step == steps || versions > 10 && step < steps+17; step++ {
			note("ls", bucket.asStore(func(s *store.Store) { must(s.Models(ctx)) }))
			here := unsyncedStore(b)
			note("pull", bucket.asRemote(func(r *sync.Remote) { must(r.Pull(ctx, here, "run", sync.Options{})) }))
			pushed = next(pushed, step)
			must(here.Add(ctx, files, fmt.Sprint("run:", step), store.AddOptions{}))
			v := must(here.Version(ctx, fmt.Sprint("run:", step)))
			note("push", bucket.asRemote(func(r *sync.Remote) { must(r.Push(ctx, v, sync.PushOptions{})) }))
		}
		for command, requests := range worst {
			b.ReportMetric(float64(requests), fmt.Sprintf("%s-%d-requests", command, versions))
		}
		if versions == 1000 {
			gc := func(s *store.Store) { must(s.GC(ctx, store.GCOptions{})) }
			bucket.asStore(gc)
			b.ReportMetric(float64(bucket.asStore(gc).Requests), "gc-1000-requests")
			b.ReportMetric(float64(bucket.asStore(func(s *store.Store) { must(s.Usage(ctx, "")) }).Requests), "du-1000-requests")
		}
	}
}

// BenchmarkBucketPacks counts the requests of a small add, with a warm cache, to a bucket of 100 packs and of 100,000.
func BenchmarkBucketPacks(b *testing.B) {
	ctx, server, dir := b.Context(), s3mock.Start(b), b.TempDir()
	for _, packs := range []int{100, 100_000} {
		empty := newCountedBucket(b, server, "")
		empty.asStore(func(s *store.Store) { must(0, repo.Of(s).Create(ctx)) })
		files := empty.objects.All()
		for i := range uint64(packs) {
			name, data := tinyPack(i)
			files[name.Path()] = data
		}
		bucket, worst := bucketWith(b, server, files), 0
		bucket.share()
		for seed := range uint64(9) {
			must(0, modeltest.New(seed, 1, 4).Save(dir, "BF16"))
			cost := bucket.asStore(func(s *store.Store) { must(s.Add(ctx, dir, "m", store.AddOptions{})) })
			if seed > 0 { // the first fills the cache
				worst = max(worst, cost.Requests)
			}
		}
		b.ReportMetric(float64(worst), fmt.Sprintf("add-%d-requests", packs))
	}
}

// tinyPack returns a pack with one chunk, of an owner of its own.
func tinyPack(i uint64) (pack.Name, []byte) {
	payload := binary.LittleEndian.AppendUint64([]byte{0}, i)
	id := merkle.Sum(payload[1:])
	data := append([]byte("MSPACK\x00\x01"), payload...)
	entry := pack.Entry{Key: pack.ChunkKey(id), Stored: len(payload), CRC: pack.Checksum(payload)}
	entry.Size = len(payload) - 1
	table := pack.Table{Name: pack.Name(id[:len(pack.Name{})]), Entries: []pack.Entry{entry}, Version: 1}
	_, tail := table.Tail()
	return table.Name, append(data, tail...)
}

// BenchmarkBucketBehind reports what a host reads that holds only the step ten before the newest, as a share
// of the model: on average and at worst over 12 steps in a row. It also reports how much each step adds to the store.
func BenchmarkBucketBehind(b *testing.B) {
	const behind, warmUp, measured = 10, 14, 12
	ctx, r, files := b.Context(), newRun(0.9), b.TempDir()
	// With twice the layers and smaller steps it has 31 MB, of which a server sends about 2.1% for ten steps.
	r.Model, r.velocity = append(r.Model, r.Tune(1, 0.02)[1:].Renamed("more.")...), append(r.velocity, r.velocity[1:]...)
	for i := range r.noise {
		r.noise[i] *= 0.76
	}
	for i := range r.velocity {
		r.velocity[i] = slices.Clone(r.noise[r.rng.IntN(len(r.noise)/2):][:len(r.velocity[i])])
	}
	bucket, trainer := newCountedBucket(b, s3mock.Start(b), ""), unsyncedStore(b)
	var sum, worst, server, single, written, stored float64
	for step := range warmUp + measured {
		must(0, r.Save(files, "BF16"))
		r.step()
		must(trainer.Add(ctx, files, fmt.Sprint("run:", step), store.AddOptions{}))
		version := func(step int) *store.Version { return must(trainer.Version(ctx, fmt.Sprint("run:", step))) }
		v := version(step)
		share := func(bytes int64) float64 { return 100 * float64(bytes) / float64(v.LogicalBytes) }
		before := bucket.size()
		push := bucket.asRemote(func(r *sync.Remote) { must(r.Push(ctx, v, sync.PushOptions{})) })
		if step < warmUp {
			continue
		}
		written, stored = written+share(push.Written), stored+share(bucket.size()-before)
		out := filepath.Join(b.TempDir(), "out")
		must(version(step-behind).Checkout(out, store.CheckoutOptions{}))
		emptyCache()
		cost := bucket.asRemote(func(r *sync.Remote) {
			must(r.PullInto(ctx, "run", out, sync.FolderOptions{Options: sync.Options{Force: true}}))
		})
		b.Logf("step %d: %.2f%% %+v, push %.2f%% read %.2f%%", step, share(cost.Read), cost, share(push.Written), share(push.Read))
		sum, worst = sum+share(cost.Read), max(worst, share(cost.Read))
		if step == warmUp {
			server = share(must(sync.Estimate(ctx, v, version(step-behind), sync.Options{Exact: true})).IncrementalSyncBytes)
			single = share(must(sync.Estimate(ctx, v, version(step-1), sync.Options{Exact: true})).IncrementalSyncBytes)
		}
		must(0, os.RemoveAll(out))
	}
	b.ReportMetric(sum/measured, "%/read")
	b.ReportMetric(worst, "%/worst-read")
	b.ReportMetric(server, "%/server")
	b.ReportMetric(single, "%/single")
	b.ReportMetric(written/measured, "%/push")
	b.ReportMetric(stored/measured, "%/stored")
}

func (c *countedBucket) size() (size int64) {
	for _, data := range c.objects.All() {
		size += int64(len(data))
	}
	return size
}
