package repo

import (
	"bytes"
	"errors"
	"sync"
	"syscall"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A write that hangs until another has begun would stop a Writer that filled one pack at a time.
func TestASlowWriteHoldsNoOtherUp(t *testing.T) {
	const chunks, size = 32, 128 << 10
	plain := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, size) }
	for _, failure := range []error{nil, syscall.ENOSPC} {
		var first sync.Once
		second := make(chan struct{})
		begin := sync.OnceFunc(func() { close(second) })
		dir := t.TempDir()
		r, err := OpenBackend(t.Context(), dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
			if s.Kind != backend.StepWrite || len(s.Data) != 64<<10 { // each chunk's first write fills the pack's buffer
				return do()
			}
			isFirst := false
			first.Do(func() { isFirst = true })
			if !isFirst {
				begin()
				return do()
			}
			<-second
			return errors.Join(failure, do())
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
