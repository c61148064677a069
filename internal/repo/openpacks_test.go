package repo

import (
	"bytes"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

func TestSeveralPacksFillOnASlowDisk(t *testing.T) {
	const chunks, size = 24, 1 << 20
	plain := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, size) }
	// The failure comes only to a write that overlaps another, so the second case also shows that some do.
	for _, failure := range []error{nil, syscall.ENOSPC} {
		var writing atomic.Int32
		dir := t.TempDir()
		r, err := OpenBackend(t.Context(), dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
			if s.Kind != backend.StepWrite {
				return do()
			}
			defer writing.Add(-1)
			if writing.Add(1) > 1 && failure != nil {
				return failure
			}
			time.Sleep(longWait)
			return do()
		}))
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		w, err := r.NewWriter(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer w.Close()
		err = work.EachOn(t.Context(), 8, chunks, func(_ *struct{}, i int) error {
			payload := codec.AppendRaw(nil, plain(i))
			return w.PutCopy(pack.ChunkEntry(merkle.Sum(plain(i)), codec.Chunk{Data: plain(i)}, payload), payload)
		})
		if sealErr := w.Seal(); !errors.Is(err, failure) || !errors.Is(sealErr, failure) {
			t.Fatalf("putting ends with %v and sealing with %v, want %v", err, sealErr, failure)
		}
		for i := 0; i < chunks && failure == nil; i++ {
			c, err := r.View(t.Context()).Read(new(chunk.Scratch), merkle.Sum(plain(i)), nil)
			if err != nil || !bytes.Equal(c.Data, plain(i)) {
				t.Fatalf("chunk %d does not come back: %v", i, err)
			}
		}
	}
}
