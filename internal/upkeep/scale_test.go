package upkeep

import (
	"encoding/binary"
	"flag"
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

var scaleVersions = flag.Int("versions", 1000, "versions of 500 chunks each, for BenchmarkLargeStore")

// BenchmarkLargeStore measures the bookkeeping of du, repair and gc.
// The chunks are tiny, and every tenth version has been removed.
func BenchmarkLargeStore(b *testing.B) {
	const chunks, perPack = 500, 4
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx, dir := b.Context(), b.TempDir()
	r, err := repo.OpenBackend(ctx, dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
			return nil
		}
		return do()
	}))
	check(err)
	defer r.Close()
	check(r.Create(ctx))
	var coder codec.Coder
	var w *repo.Writer
	for n := range *scaleVersions {
		if n%perPack == 0 {
			w = r.NewCopier(ctx)
		}
		file := merkle.File{Path: "file", Size: 8 * chunks}
		for i := range chunks {
			plain := codec.Chunk{Data: binary.BigEndian.AppendUint64(nil, uint64(n*chunks+i))}
			id, payload := merkle.Sum(plain.Data), coder.Encode(nil, plain, codec.Chunk{})
			file.Layout = append(file.Layout, merkle.Piece{Chunk: merkle.Chunk{ID: id, Size: 8}})
			check(w.PutCopy(pack.ChunkEntry(id, plain, payload), payload))
		}
		v := &merkle.Version{Files: []merkle.File{file}}
		nodes, err := merkle.Build(v)
		check(err)
		for id, node := range nodes {
			if key := pack.NodeKey(id); len(node.Entries) > 0 || n == 0 {
				check(w.PutCopy(pack.Entry{Key: key}, node.Encode()))
			}
		}
		if (n+1)%perPack == 0 || n+1 == *scaleVersions {
			check(w.Flush())
			w.Close()
		}
		if n%10 != 9 {
			record, err := r.Catalog().PutRecord(ctx, pack.Owner{}, &catalog.Record{Root: v.Root, Size: v.Size()})
			check(err)
			check(r.Append(ctx, fmt.Sprint("m", n%20), func(*catalog.Model) (*catalog.Entry, error) {
				return &catalog.Entry{Op: catalog.OpAdd, Root: v.Root, Record: record}, nil
			}))
		}
	}
	for _, c := range []struct {
		name string
		run  func() (any, error)
	}{
		{"du", func() (any, error) { return Measure(ctx, r) }},
		{"repair", func() (any, error) { return Repair(ctx, r, nil, nil) }},
		{"gc", func() (any, error) { return GC(ctx, r, GCOptions{}) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			peak := watchMemory()
			for b.Loop() {
				_, err := c.run()
				check(err)
			}
			b.ReportMetric(float64(peak())/float64(*scaleVersions*chunks), "peak-B/chunk")
		})
	}
}

// watchMemory returns a function that stops it, and gives the most that the runtime has held.
func watchMemory() (peak func() uint64) {
	debug.FreeOSMemory()
	result := make(chan uint64)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for most := uint64(0); ; {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case result <- most:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() uint64 { return <-result }
}
