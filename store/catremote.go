package store

import (
	"context"
	"iter"
	"slices"
	"sync"

	"mstore/internal/source"
	"mstore/merkle"
)

// fetchInOrder is [source.Reader.InOrder] with a round trip for each batch of chunks, not for each chunk.
func fetchInOrder(ctx context.Context, remote source.Fetcher, chunks []merkle.Chunk) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for left := chunks; len(left) > 0; {
			batch := firstBatch(left)
			left = left[len(batch):]
			fetched, err := fetchBatch(ctx, remote, batch)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, c := range batch {
				if !yield(fetched[c.ID], nil) {
					return
				}
			}
		}
	}
}

// firstBatch returns as many of the first chunks as are held in memory at once.
func firstBatch(chunks []merkle.Chunk) []merkle.Chunk {
	const batchBytes = 32 << 20
	size := 0
	for i, c := range chunks {
		size += c.Size
		if size >= batchBytes {
			return chunks[:i+1]
		}
	}
	return chunks
}

func fetchBatch(ctx context.Context, remote source.Fetcher, batch []merkle.Chunk) (map[merkle.ID][]byte, error) {
	var requests []source.Request
	fetched := map[merkle.ID][]byte{}
	for _, c := range batch {
		if _, asked := fetched[c.ID]; !asked {
			fetched[c.ID], requests = nil, append(requests, source.Request{Chunk: c})
		}
	}
	var mu sync.Mutex
	_, err := remote.Fetch(ctx, requests, new(source.Empty), func(id merkle.ID, data []byte) error {
		mu.Lock()
		defer mu.Unlock()
		fetched[id] = slices.Clone(data)
		return nil
	})
	return fetched, err
}
