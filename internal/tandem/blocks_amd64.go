//go:build !noasm

package tandem

import (
	"encoding"
	"encoding/binary"
	"hash"

	"github.com/klauspost/cpuid/v2"
)

var hasKernel = cpuid.CPU.Supports(cpuid.SHA, cpuid.AVX)

const (
	blockLen = 64
	minLen   = 64 * blockLen // any less does not pay for moving the states
)

// writeBlocks writes as much as the kernel takes, and returns the rest.
func writeBlocks(a, b hash.Hash, p, q []byte) (restOfP, restOfQ []byte) {
	if !hasKernel || min(len(p), len(q)) < minLen {
		return p, q
	}
	x, p := borrow(a, p)
	y, q := borrow(b, q)
	n := min(len(p), len(q)) / blockLen
	blocks(&x.words, &y.words, &p[0], &q[0], n)
	x.giveBack(a, n)
	y.giveBack(b, n)
	return p[n*blockLen:], q[n*blockLen:]
}

// A state is a hash between two blocks. Hashes marshal as four bytes of magic,
// eight words, the unfinished block and their length, and promise to for good.
type state struct {
	marshalled []byte
	words      [8]uint32
}

const wordsAt, lengthAt = 4, 4 + 32 + blockLen

// kernelOrder gives the words as the SHA instructions want them: F, E, B, A, then H, G, D, C.
var kernelOrder = [8]int{5, 4, 1, 0, 7, 6, 3, 2}

// borrow completes h's block from p, and returns its state and the rest of p.
func borrow(h hash.Hash, p []byte) (s state, rest []byte) {
	s.marshalled = marshal(h)
	if short := -s.length() % blockLen; short > 0 {
		h.Write(p[:short])
		s.marshalled, p = marshal(h), p[short:]
	}
	for i, word := range kernelOrder {
		s.words[i] = binary.BigEndian.Uint32(s.marshalled[wordsAt+4*word:])
	}
	return s, p
}

func (s *state) length() uint64 { return binary.BigEndian.Uint64(s.marshalled[lengthAt:]) }

// giveBack sets h to the state, which has taken n more blocks.
func (s *state) giveBack(h hash.Hash, n int) {
	for i, word := range kernelOrder {
		binary.BigEndian.PutUint32(s.marshalled[wordsAt+4*word:], s.words[i])
	}
	binary.BigEndian.PutUint64(s.marshalled[lengthAt:], s.length()+uint64(n)*blockLen)
	must(h.(encoding.BinaryUnmarshaler).UnmarshalBinary(s.marshalled))
}

func marshal(h hash.Hash) []byte {
	b, err := h.(encoding.BinaryMarshaler).MarshalBinary()
	must(err)
	return b
}

func must(err error) {
	if err != nil {
		panic("tandem: not a SHA-256 hash: " + err.Error())
	}
}
