package tandem

import (
	"crypto/sha256"
	"hash"
	"math/rand/v2"
	"testing"

	"mstore/merkle"
)

func TestWriteGivesThePlainSums(t *testing.T) {
	const seed = 1
	source := rand.NewChaCha8([32]byte{seed})
	random := rand.New(source)
	for trial := range 500 {
		hashes := [2]hash.Hash{merkle.NewHash(), sha256.New()}
		var all [2][]byte
		for range 1 + trial%4 {
			var parts [2][]byte
			n := random.IntN(3 << 12)
			for i := range parts {
				lead := random.IntN(2) * random.IntN(130) // so that the two stand anywhere in their blocks
				data := make([]byte, lead+n)
				_, _ = source.Read(data)
				hashes[i].Write(data[:lead])
				parts[i], all[i] = data[lead:], append(all[i], data...)
			}
			Write(hashes[0], hashes[1], parts[0], parts[1])
		}
		for i, h := range hashes {
			if got, want := merkle.ID(h.Sum(nil)), sha256.Sum256(all[i]); got != want {
				t.Fatalf("seed %d, trial %d: hash %d is %s, want %x", seed, trial, i, got, want)
			}
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	p, q := make([]byte, 1<<20), make([]byte, 1<<20)
	x, y := merkle.NewHash(), merkle.NewHash()
	b.Run("apart", func(b *testing.B) {
		b.SetBytes(int64(len(p) + len(q)))
		for b.Loop() {
			x.Write(p)
			y.Write(q)
		}
	})
	b.Run("tandem", func(b *testing.B) {
		b.SetBytes(int64(len(p) + len(q)))
		for b.Loop() {
			Write(x, y, p, q)
		}
	})
}
