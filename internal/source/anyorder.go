package source

import (
	"context"
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/tandem"
	"mstore/merkle"
)

// AnyOrder reads chunks on every core, in roughly their order, and calls use from each of
// those goroutines. It gives use each chunk, or else the reason that it cannot be
// read. use must not keep data. AnyOrder stops at the first error from use.
func (r Reader) AnyOrder(ctx context.Context, chunks []merkle.Chunk, use func(id merkle.ID, data []byte, err error) error) error {
	checked, unchecked := r, r
	checked.Unchecked, unchecked.Unchecked = false, true
	// readAgain takes the careful way, which passes over damaged copies or says what is wrong.
	readAgain := func(s *chunk.Scratch, c merkle.Chunk) error {
		data, err := checked.Chunk(s, c, s.Plain)
		s.Plain = data
		return use(c.ID, data, err)
	}
	m := tandem.Messages[chunk.Scratch]{Count: len(chunks)}
	for _, c := range chunks {
		m.Largest = max(m.Largest, c.Size)
	}
	m.Read = func(s *chunk.Scratch, i int, buf []byte) ([]byte, error) {
		data, err := unchecked.Chunk(s, chunks[i], buf)
		if errors.Is(err, fault.ErrCorrupt) {
			return data[:0], readAgain(s, chunks[i])
		} else if err != nil {
			return data[:0], use(chunks[i].ID, nil, err)
		}
		return data, nil
	}
	m.Hashed = func(s *chunk.Scratch, i int, data []byte, sum merkle.ID) error {
		if sum != chunks[i].ID {
			return readAgain(s, chunks[i])
		}
		return use(sum, data, nil)
	}
	return tandem.Each(ctx, m)
}
