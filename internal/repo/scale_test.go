package repo

import (
	"encoding/binary"
	"flag"
	"fmt"
	"testing"

	"mstore/internal/backend"
	"mstore/internal/catalog"
	"mstore/internal/codec"
	"mstore/internal/pack"
	"mstore/merkle"
)

var scaleVersions = flag.Int("versions", 1000, "versions of 500 chunks each, for BenchmarkLargeStore")

// BenchmarkLargeStore measures the bookkeeping of du and of gc's plan. The chunks
// are tiny, and every second version has been removed.
func BenchmarkLargeStore(b *testing.B) {
	const chunks, perPack = 500, 4
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx, dir := b.Context(), b.TempDir()
	r, err := OpenBackend(ctx, dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepSync || s.Kind == backend.StepSyncDir {
			return nil
		}
		return do()
	}))
	check(err)
	defer r.Close()
	check(r.create(ctx))
	var coder codec.Coder
	var w *Writer
	for n := range *scaleVersions {
		if n%perPack == 0 {
			w = r.newWriter(ctx)
			w.eager = true
		}
		file := merkle.File{Path: "file", Size: 8 * chunks}
		for i := range chunks {
			plain := codec.Chunk{Data: binary.BigEndian.AppendUint64(nil, uint64(n*chunks+i))}
			id, payload := merkle.Sum(plain.Data), coder.Encode(nil, plain, codec.Chunk{})
			file.Layout = append(file.Layout, merkle.Piece{Chunk: merkle.Chunk{ID: id, Size: 8}})
			check(w.write(mainLane, entryFor(id, plain, payload, nil, 0), payload))
		}
		v := &merkle.Version{Files: []merkle.File{file}}
		nodes, err := merkle.Build(v)
		check(err)
		for id, node := range nodes {
			if key := (pack.Key{Kind: pack.Node, ID: id}); len(node.Entries) > 0 || n == 0 {
				check(w.write(mainLane, pack.Entry{Key: key}, node.Encode()))
			}
		}
		if (n+1)%perPack == 0 || n+1 == *scaleVersions {
			check(w.drain())
			w.Close()
		}
		if n%2 == 0 {
			check(r.Append(ctx, fmt.Sprint("m", n%20), func(*catalog.Model) (*catalog.Entry, error) {
				return &catalog.Entry{Op: catalog.OpAdd, Root: v.Root}, nil
			}))
		}
	}
	b.Run("du", func(b *testing.B) {
		for b.Loop() {
			_, err := r.Usage(ctx)
			check(err)
		}
	})
	b.Run("gc -n", func(b *testing.B) {
		for b.Loop() {
			_, err := r.GC(ctx, GCOptions{DryRun: true})
			check(err)
		}
	})
}
