package source

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A memorySource has chunks in memory. Its unchecked reads go through spoil.
type memorySource struct {
	Source
	chunks  map[merkle.ID][]byte
	spoil   func(data []byte) error
	careful atomic.Int64
}

func (s *memorySource) Read(_ *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	s.careful.Add(1)
	return codec.Chunk{Data: append(buf[:0], s.chunks[id]...)}, nil
}

func (s *memorySource) ReadUnchecked(_ *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	buf = append(buf[:0], s.chunks[id]...)
	return codec.Chunk{Data: buf}, s.spoil(buf)
}

func newMemorySource(n int, spoil func([]byte) error) (s *memorySource, list []merkle.Chunk) {
	s, random := &memorySource{chunks: map[merkle.ID][]byte{}, spoil: spoil}, rand.NewChaCha8([32]byte{})
	for i := range n {
		data := make([]byte, []int{9, 20_000, 20_000, 5_000 + 997*i}[random.Uint64()%4])
		_, _ = random.Read(data)
		s.chunks[merkle.Sum(data)], list = data, append(list, merkle.Chunk{ID: merkle.Sum(data), Size: len(data)})
	}
	return s, list
}

func TestAnyOrderGivesEveryChunkOnceAndRight(t *testing.T) {
	for _, n := range []int{0, 1, 2, 3, 9, 200} {
		var spoilt atomic.Int64
		src, list := newMemorySource(n, func(data []byte) error {
			if data[0]%4 > 1 {
				return nil
			}
			spoilt.Add(1)
			data[len(data)-1]++
			if data[0]%4 == 0 {
				return fault.ErrCorrupt
			}
			return nil
		})
		var mu sync.Mutex
		seen := map[merkle.ID]bool{}
		err := Reader{Source: src}.AnyOrder(t.Context(), list, func(id merkle.ID, data []byte, err error) error {
			mu.Lock()
			defer mu.Unlock()
			if seen[id] || !bytes.Equal(data, src.chunks[id]) {
				t.Errorf("chunk %s came twice, or wrong", id.Short())
			}
			seen[id] = true
			return err
		})
		if err != nil || len(seen) != n {
			t.Errorf("%d of %d chunks came: %v", len(seen), n, err)
		}
		if got, want := src.careful.Load(), spoilt.Load(); got != want {
			t.Errorf("%d of %d chunks were read again, want the %d spoilt ones", got, n, want)
		}
	}
}

func TestAnyOrderDoesNotRetryASourceThatIsDown(t *testing.T) {
	src, list := newMemorySource(100, func([]byte) error { return fault.ErrUnreachable })
	err := Reader{Source: src}.AnyOrder(t.Context(), list, func(_ merkle.ID, _ []byte, err error) error { return err })
	if !errors.Is(err, fault.ErrUnreachable) || src.careful.Load() != 0 {
		t.Errorf("got %v after %d careful reads", err, src.careful.Load())
	}
}
