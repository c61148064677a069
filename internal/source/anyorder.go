package source

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/tandem"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// heldBytes is about how much a goroutine of AnyOrder keeps back to hash in tandem.
const heldBytes = 8 << 20

// AnyOrder reads chunks on every core, in roughly their order, and calls use from each of
// those goroutines. It gives use each chunk, or else the reason that it cannot be
// read. use must not keep data. AnyOrder stops at the first error from use.
func (r Reader) AnyOrder(ctx context.Context, chunks []merkle.Chunk, use func(id merkle.ID, data []byte, err error) error) error {
	largest := 1
	for _, c := range chunks {
		largest = max(largest, c.Size)
	}
	var taken atomic.Int64
	return work.Each(ctx, work.Workers(), func(s *chunk.Scratch, _ int) (err error) {
		c := checker{checked: r, unchecked: r, scratch: s, use: use}
		c.checked.Unchecked, c.unchecked.Unchecked = false, true
		for range min(tandem.Width(), max(2, heldBytes/largest)) {
			c.free = append(c.free, &held{Lane: tandem.Lane{Hash: merkle.NewHash()}})
		}
		for err == nil {
			i := int(taken.Add(1)) - 1
			if i >= len(chunks) {
				return c.drain()
			}
			err = context.Cause(ctx)
			if err == nil {
				err = c.read(chunks[i])
			}
		}
		taken.Store(int64(len(chunks))) // which stops the others
		return err
	})
}

// A checker is one goroutine of AnyOrder. It holds on to chunks until it has
// enough to hash them in tandem.
type checker struct {
	checked, unchecked Reader
	scratch            *chunk.Scratch
	use                func(merkle.ID, []byte, error) error
	free, busy         []*held
}

// A held is room for a chunk while it is being hashed.
type held struct {
	tandem.Lane
	chunk merkle.Chunk
	data  []byte
}

// read takes up a chunk, and leaves room for another.
func (c *checker) read(next merkle.Chunk) error {
	h := c.free[len(c.free)-1]
	data, err := c.unchecked.Chunk(c.scratch, next, h.data)
	h.chunk, h.data, h.Rest = next, data, data
	if errors.Is(err, fault.ErrCorrupt) {
		return c.readAgain(h)
	} else if err != nil {
		return c.use(next.ID, nil, err)
	}
	h.Hash.Reset()
	c.free, c.busy = c.free[:len(c.free)-1], append(c.busy, h)
	if len(c.free) > 0 {
		return nil
	}
	return c.advance()
}

func (c *checker) drain() (err error) {
	for len(c.busy) > 0 && err == nil {
		err = c.advance()
	}
	return err
}

// advance hands on the chunks that have the least left to hash.
func (c *checker) advance() error {
	lanes := make([]*tandem.Lane, len(c.busy))
	for i, h := range c.busy {
		lanes[i] = &h.Lane
	}
	tandem.Advance(lanes...)
	hashed := func(h *held) bool { return len(h.Rest) == 0 }
	for _, h := range c.busy {
		if !hashed(h) {
			continue
		}
		if err := c.finish(h); err != nil {
			return err
		}
		c.free = append(c.free, h)
	}
	c.busy = slices.DeleteFunc(c.busy, hashed)
	return nil
}

func (c *checker) finish(h *held) error {
	if merkle.ID(h.Hash.Sum(nil)) != h.chunk.ID {
		return c.readAgain(h)
	}
	return c.use(h.chunk.ID, h.data, nil)
}

// readAgain takes the careful way, which passes over damaged copies or says what is wrong.
func (c *checker) readAgain(h *held) error {
	data, err := c.checked.Chunk(c.scratch, h.chunk, h.data)
	h.data = data
	return c.use(h.chunk.ID, h.data, err)
}
