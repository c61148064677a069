package bench

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/merkle"
	"mstore/store"
)

var gcChunks = flag.Int("gc-chunks", 1_000_000, "the chunks in the larger store of BenchmarkGCMemory")

// addSteps adds the steps of a run to a store, and calls after with the folder of each.
func addSteps(b *testing.B, s *store.Store, momentum float32, steps int, after func(step int, files string, added *store.Added)) {
	r, files := newRun(momentum), b.TempDir()
	for step := 1; step <= steps; step++ {
		must(0, r.Save(files, "BF16"))
		after(step, files, must(s.Add(b.Context(), files, fmt.Sprint("run:", step), store.AddOptions{})))
		r.step()
	}
}

// BenchmarkGCAfterPrune keeps every 20th of 300 steps, and compares the store with one that never had the others.
func BenchmarkGCAfterPrune(b *testing.B) {
	for _, momentum := range []float32{0.9, 1} {
		b.Run(fmt.Sprint("momentum=", momentum), func(b *testing.B) {
			ctx, s, fresh := b.Context(), newStore(b), newStore(b)
			addSteps(b, s, momentum, 300, func(step int, files string, _ *store.Added) {
				if step%20 == 0 {
					must(fresh.Add(ctx, files, fmt.Sprint("run:", step), store.AddOptions{}))
				}
			})
			must(s.Prune(ctx, "run", store.PruneOptions{KeepEvery: 20}))
			var c *store.Collected
			b.ReportMetric(seconds(func() { c = must(s.GC(ctx, store.GCOptions{})) }), "gc-s")
			b.ReportMetric(float64(c.StoredBytes)/float64(must(fresh.Usage(ctx, "")).StoredBytes), "stored/fresh")
			b.ReportMetric(float64(c.WrittenBytes)/float64(c.FreedBytes), "written/freed")
		})
	}
}

// BenchmarkGCRolling keeps the last 5 of 100 steps, with a gc after each. It counts
// the runs that write over half of the model, and reports the store at its largest.
func BenchmarkGCRolling(b *testing.B) {
	for _, momentum := range []float32{0.9, 1} {
		b.Run(fmt.Sprint("momentum=", momentum), func(b *testing.B) {
			ctx, s := b.Context(), newStore(b)
			var model, written, freed, largest, rewrites float64
			addSteps(b, s, momentum, 100, func(_ int, _ string, added *store.Added) {
				model = max(model, float64(added.StoredBytes))
				must(s.Prune(ctx, "run", store.PruneOptions{KeepLast: 5}))
				c := must(s.GC(ctx, store.GCOptions{}))
				written, freed, largest = written+float64(c.WrittenBytes), freed+float64(c.FreedBytes), max(largest, float64(c.StoredBytes))
				if float64(c.WrittenBytes) > model/2 {
					rewrites++
				}
			})
			b.ReportMetric(written/freed, "written/freed")
			b.ReportMetric(rewrites, "rewrites")
			b.ReportMetric(largest/model, "largest/model")
		})
	}
}

// BenchmarkGCMemory reports the peak resident size of each command in two stores, and what a further chunk costs.
func BenchmarkGCMemory(b *testing.B) {
	smaller := map[string]float64{}
	for _, chunks := range []int{*gcChunks / 4, *gcChunks} {
		dir := filepath.Join(b.TempDir(), "store")
		s := must(store.Open(b.Context(), dir))
		writeTinyChunks(b, repo.Of(s), chunks)
		must(0, s.Close())
		for _, command := range []string{"du", "gc"} {
			_, memory := measured(b, "GOGC=", command, "--store", dir)
			if before, ok := smaller[command]; ok {
				b.ReportMetric(memory, command+"-MiB")
				b.ReportMetric((memory-before)*(1<<20)/float64(chunks-chunks/4), command+"-B/chunk")
			}
			smaller[command] = memory
		}
		must(0, os.RemoveAll(dir))
	}
}

// writeTinyChunks makes versions of 100 files with 50 chunks each, which is a node for as many chunks as a model
// of 7 billion weights has in a tensor. A pack has four versions, and every tenth version is garbage.
func writeTinyChunks(b *testing.B, r *repo.Repo, count int) {
	const files, chunksPerFile, versionsPerPack = 100, 50, 4
	ctx, versions := b.Context(), count/(files*chunksPerFile)
	must(0, r.Create(ctx))
	var coder codec.Coder
	var serial uint64
	w := r.NewCopier(ctx)
	defer w.Close()
	for n := range versions {
		v := &merkle.Version{}
		for i := range files {
			file := merkle.File{Path: fmt.Sprintf("%03d", i), Size: 8 * chunksPerFile}
			for range chunksPerFile {
				serial++
				plain := codec.Chunk{Data: binary.BigEndian.AppendUint64(nil, serial)}
				id, payload := merkle.Sum(plain.Data), coder.Encode(nil, plain, codec.Chunk{})
				file.Layout = append(file.Layout, merkle.Piece{Chunk: merkle.Chunk{ID: id, Size: 8}})
				must(0, w.PutCopy(pack.ChunkEntry(id, plain, payload), payload))
			}
			v.Files = append(v.Files, file)
		}
		for id, node := range must(merkle.Build(v)) {
			if len(node.Entries) > 0 || n == 0 { // all versions share the empty ones
				must(0, w.PutCopy(pack.Entry{Key: pack.NodeKey(id)}, node.Encode()))
			}
		}
		if (n+1)%versionsPerPack == 0 || n+1 == versions {
			must(0, w.Flush())
		}
		if n%10 != 9 {
			record := must(r.Catalog().PutRecord(ctx, pack.Owner{}, &catalog.Record{Root: v.Root, Size: v.Size()}))
			must(0, r.Append(ctx, fmt.Sprint("m", n%20), func(*catalog.Model) (*catalog.Entry, error) {
				return &catalog.Entry{Op: catalog.OpAdd, Root: v.Root, Record: record}, nil
			}))
		}
	}
}
