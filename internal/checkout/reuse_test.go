package checkout_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"mstore/internal/checkout"
	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/source"
	"mstore/internal/testkit/checkouttest"
	"mstore/merkle"
	"mstore/store"
)

// A countedSource counts the plain bytes that are read from it.
type countedSource struct {
	source.Source
	read atomic.Int64
}

func (c *countedSource) ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	plain, err := c.Source.ReadUnchecked(s, id, buf)
	c.read.Add(int64(len(plain.Data)))
	return plain, err
}

func TestChunksAreCopiedFromEarlierFiles(t *testing.T) {
	noise := make([]byte, 6<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	before := files{"f": string(noise)}
	after := files{"f": "shifted" + string(noise), "copy": string(noise[:3<<20])}
	for _, c := range []struct {
		name            string
		atomic, spoiled bool
	}{{"in place", false, false}, {"atomic", true, false}, {"the earlier file has changed", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			r := checkouttest.New(t, filepath.Join(t.TempDir(), "out"))
			if c.atomic && os.Symlink("a", filepath.Join(t.TempDir(), "b")) != nil {
				t.Skip("no symbolic links")
			}
			r.Must(r.Checkout(r.Add("m:1", before), store.CheckoutOptions{Atomic: c.atomic}))
			if c.spoiled {
				r.Write(r.Dir, files{"f": string(noise[:1<<20]) + string(make([]byte, 5<<20))})
			}
			tree, err := r.Add("m:2", after).Tree()
			r.Must(err)
			view := repo.Of(r.Store).View(t.Context())
			target, err := checkout.OpenTarget(t.Context(), r.Dir, tree, checkout.WriteOptions{Atomic: c.atomic, Force: true, ChunksOf: view.ChunksOf})
			r.Must(err)
			defer target.Close()
			src := &countedSource{Source: view}
			r.Must(target.Fill(src, target.Wanted()))
			_, err = target.Finish()
			r.Must(err)
			r.WantFolder(after)
			if read := src.read.Load(); c.spoiled != (read > 1<<20) {
				t.Errorf("%d bytes came from the store", read)
			}
		})
	}
}
