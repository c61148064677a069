package tandem

import (
	"encoding"
	"encoding/binary"
	"hash"
)

// A state is a hash between two blocks. Hashes marshal as four bytes of magic,
// eight words, the unfinished block and their length, and promise to for good.
type state struct {
	words      [8]uint32
	data       []byte // what comes next
	marshalled []byte
}

const wordsAt, lengthAt = 4, 4 + 32 + blockLen

// borrow completes h's block from data, and returns its state.
func borrow(h hash.Hash, data []byte) state {
	s := state{data: data, marshalled: marshal(h)}
	if short := -s.length() % blockLen; short > 0 {
		h.Write(data[:short])
		s.data, s.marshalled = data[short:], marshal(h)
	}
	for i := range s.words {
		s.words[i] = binary.BigEndian.Uint32(s.marshalled[wordsAt+4*i:])
	}
	return s
}

func (s *state) length() uint64 { return binary.BigEndian.Uint64(s.marshalled[lengthAt:]) }

// giveBack sets h to the state, which has taken n blocks of its data, and writes the rest to h.
func (s *state) giveBack(h hash.Hash, n int) {
	for i, word := range s.words {
		binary.BigEndian.PutUint32(s.marshalled[wordsAt+4*i:], word)
	}
	binary.BigEndian.PutUint64(s.marshalled[lengthAt:], s.length()+uint64(n)*blockLen)
	must(h.(encoding.BinaryUnmarshaler).UnmarshalBinary(s.marshalled))
	h.Write(s.data[n*blockLen:])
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
