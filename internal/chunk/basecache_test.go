package chunk

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

func idsOf(tensor, count int) (ids []merkle.ID) {
	for i := range count {
		ids = append(ids, merkle.ID{byte(tensor), byte(i)})
	}
	return ids
}

func TestATransposeDecodesItsSourceOnceInBoundedMemory(t *testing.T) {
	const tensors, chunks, size = 4, 48, 1 << 20
	var cache BaseCache
	var loads, allocated atomic.Int64
	load := func(id merkle.ID, buf []byte) (codec.Chunk, error) {
		if loads.Add(1); buf == nil {
			allocated.Add(size)
			buf = make([]byte, size)
		}
		copy(buf, id[:])
		return codec.Chunk{Data: buf}, nil
	}
	for tensor := range tensors {
		ids := idsOf(tensor, chunks)
		err := work.EachOn(t.Context(), 8, chunks, func(s *Scratch, _ int) error {
			return cache.With(s, ids, load, func(bases []codec.Chunk) error {
				for i, base := range bases {
					if merkle.ID(base.Data) != ids[i] {
						return errors.New("a base has another's bytes")
					}
				}
				return nil
			})
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if loads.Load() != tensors*chunks || allocated.Load() > (chunks+9)*size+spareBytes {
		t.Errorf("%d loads of %d chunks took %d bytes", loads.Load(), tensors*chunks, allocated.Load())
	}
}

// A peer chooses its chunks' bases, and may give them all the same first one.
func TestOneLargeSetOfBasesIsInUseAtATime(t *testing.T) {
	var cache BaseCache
	var inUse atomic.Int64
	load := func(merkle.ID, []byte) (codec.Chunk, error) { return codec.Chunk{Data: []byte{1}}, nil }
	err := work.EachOn(t.Context(), 8, 32, func(s *Scratch, tensor int) error {
		return cache.With(s, append(idsOf(255, 1), idsOf(tensor, manyBases)...), load, func([]codec.Chunk) error {
			defer inUse.Add(-1)
			if inUse.Add(1) > 1 {
				return errors.New("two sets are in use")
			}
			time.Sleep(time.Millisecond)
			return nil
		})
	})
	if err != nil {
		t.Error(err)
	}
}

// Each of two chunks may have a copy that needs the other.
func TestBasesThatNeedEachOtherDoNotWaitForEver(t *testing.T) {
	var cache BaseCache
	var bothLoading, finished sync.WaitGroup
	bothLoading.Add(2)
	nothing := func([]codec.Chunk) error { return nil }
	plain := func(merkle.ID, []byte) (codec.Chunk, error) { return codec.Chunk{Data: []byte{1}}, nil }
	for side := range 2 {
		finished.Go(func() {
			var s Scratch
			err := cache.With(&s, idsOf(side, 1), func(id merkle.ID, _ []byte) (codec.Chunk, error) {
				bothLoading.Done()
				bothLoading.Wait()
				return codec.Chunk{}, cache.With(&s, idsOf(1-side, 1), plain, nothing)
			}, nothing)
			if err != nil {
				t.Error(err)
			}
		})
	}
	finished.Wait()
}

func TestAFailedLoadIsNotKept(t *testing.T) {
	var cache BaseCache
	for _, want := range []error{errors.New("damaged"), nil} {
		load := func(merkle.ID, []byte) (codec.Chunk, error) { return codec.Chunk{}, want }
		if err := cache.With(new(Scratch), idsOf(0, 20), load, func([]codec.Chunk) error { return nil }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
