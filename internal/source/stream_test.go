package source

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// newFile returns a file of n chunks, and its bytes.
func newFile(n int) (src *memorySource, f *merkle.File, content []byte) {
	src, list := newMemorySource(n, func([]byte) error { return nil })
	f = &merkle.File{}
	for _, c := range list {
		f.Layout, content = append(f.Layout, merkle.Piece{Chunk: c}), append(content, src.chunks[c.ID]...)
	}
	f.Size = int64(len(content))
	return src, f, content
}

func open(t *testing.T, r Reader, f *merkle.File) *File {
	file, err := r.Open(f)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestEveryFormGivesTheSameBytes(t *testing.T) {
	onePool := make(chunk.Pool, 1)
	onePool <- new(chunk.Scratch)
	for _, n := range []int{0, 1, 2, 40} {
		for _, pool := range []chunk.Pool{nil, onePool} {
			src, f, want := newFile(n)
			reader := Reader{Source: src, Pool: pool}
			file := open(t, reader, f)
			var got []byte
			for data, err := range reader.InOrder(t.Context(), file.Chunks()) {
				if err != nil {
					t.Fatal(err)
				}
				got = append(got, data...)
			}
			if !bytes.Equal(got, want) {
				t.Errorf("%d chunks in order: the bytes differ", n)
			}
			stream := file.Stream(t.Context())
			if err := errors.Join(iotest.TestReader(stream, want), stream.Close()); err != nil {
				t.Errorf("%d chunks as a stream: %.200s", n, err)
			}
			random := rand.New(rand.NewPCG(1, uint64(n)))
			for range 200 {
				offset, size := random.Int64N(f.Size+10), 1+random.IntN(50_000)
				got, wanted := make([]byte, size), make([]byte, size)
				gotN, gotErr := file.ReadAt(got, offset)
				wantN, wantErr := bytes.NewReader(want).ReadAt(wanted, offset)
				if gotN != wantN || !errors.Is(gotErr, wantErr) || !bytes.Equal(got, wanted) {
					t.Fatalf("%d bytes at %d of %d: got %d and %v", size, offset, f.Size, gotN, gotErr)
				}
			}
		}
	}
}

func TestAWrongSizeFailsInItsPlace(t *testing.T) {
	src, f, want := newFile(20)
	var before int
	for _, p := range f.Layout[:12] {
		before += p.Chunk.Size
	}
	reader := Reader{Source: src}
	f.Layout[12].Chunk.Size++
	if _, err := reader.Open(f); !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("chunks that exceed the file: %v", err)
	}
	f.Size++
	file := open(t, reader, f)
	stream := file.Stream(t.Context())
	defer stream.Close()
	if got, err := io.ReadAll(stream); !errors.Is(err, fault.ErrCorrupt) || !bytes.Equal(got, want[:before]) {
		t.Errorf("the stream gave %d bytes, want %d, and then %v", len(got), before, err)
	}
	if n, err := file.ReadAt(make([]byte, f.Size), 0); !errors.Is(err, fault.ErrCorrupt) || n != before {
		t.Errorf("ReadAt gave %d bytes, want %d, and then %v", n, before, err)
	}
	err := reader.AnyOrder(t.Context(), file.Chunks(), func(_ merkle.ID, _ []byte, err error) error { return err })
	if !errors.Is(err, fault.ErrCorrupt) {
		t.Errorf("AnyOrder: %v", err)
	}
}

func TestAStreamStopsWithItsContext(t *testing.T) {
	src, f, _ := newFile(100)
	ctx, cancel := context.WithCancelCause(t.Context())
	stream := open(t, Reader{Source: src}, f).Stream(ctx)
	defer stream.Close()
	cancel(fault.ErrUnreachable)
	if _, err := io.ReadAll(stream); !errors.Is(err, fault.ErrUnreachable) || src.careful.Load() != 0 {
		t.Errorf("got %v after %d reads", err, src.careful.Load())
	}
}

func TestAStreamThatIsClosedEarlyDoesNotEnd(t *testing.T) {
	src, f, _ := newFile(30)
	stream, got := open(t, Reader{Source: src}, f).Stream(t.Context()), make([]byte, 10)
	if _, err := stream.Read(got); err != nil || stream.Close() != nil {
		t.Fatal(err)
	}
	if _, err := stream.Read(got); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a stream that was closed early gave %v", err)
	}
}
