package scope

import (
	"bytes"
	"hash/maphash"
	"slices"

	"mstore/merkle"
)

// A key is the first half of an ID, which is as hard to match as a secret of 128 bits.
type key [16]byte

// keyOf keeps a chunk apart from a node with the same ID, which a chunk's bytes can be chosen to have.
func keyOf(kind merkle.Kind, id merkle.ID) key {
	k := key(id[:len(key{})])
	k[0] &^= 1
	if kind != merkle.KindChunk {
		k[0] |= 1
	}
	return k
}

const (
	buckets       = 4096
	emptySetBytes = buckets * 24
)

// A set takes about 18 bytes for each key, which is half of what a map would.
type set struct {
	seed   maphash.Seed // so that no client can crowd one bucket
	sorted [buckets][]key
	bytes  int64
}

func newSet() *set { return &set{seed: maphash.MakeSeed(), bytes: emptySetBytes} }

func (s *set) find(k key) (bucket *[]key, at int, found bool) {
	bucket = &s.sorted[maphash.Comparable(s.seed, k)%buckets]
	at, found = slices.BinarySearchFunc(*bucket, k, func(a, b key) int { return bytes.Compare(a[:], b[:]) })
	return bucket, at, found
}

func (s *set) has(k key) bool {
	_, _, found := s.find(k)
	return found
}

func (s *set) add(k key) {
	bucket, at, found := s.find(k)
	if found {
		return
	}
	if n := len(*bucket); n == cap(*bucket) {
		more := 2 + n/8
		*bucket = append(make([]key, 0, n+more), *bucket...)
		s.bytes += int64(more * len(k))
	}
	*bucket = slices.Insert(*bucket, at, k)
}
