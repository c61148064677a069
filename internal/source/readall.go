package source

import (
	"context"
	"errors"
	"hash"
	"sync/atomic"

	"mstore/internal/fault"
	"mstore/internal/tandem"
	"mstore/internal/work"
	"mstore/merkle"
)

// ReadAll reads chunks from src on every core, in roughly their order. It gives
// use each one, checked against its ID, or else the reason that it cannot be
// read. use must not keep data. ReadAll stops at the first error from use.
func ReadAll(ctx context.Context, src Source, chunks []merkle.Chunk, use func(id merkle.ID, data []byte, err error) error) error {
	var taken atomic.Int64
	return work.Each(ctx, work.Workers(), func(s *Scratch, _ int) (err error) {
		c := checker{src: src, scratch: s, use: use, free: &lane{hash: merkle.NewHash()}, held: &lane{hash: merkle.NewHash()}}
		for err == nil {
			i := int(taken.Add(1)) - 1
			if i >= len(chunks) {
				return c.finish(c.held)
			}
			if err = context.Cause(ctx); err == nil {
				err = c.read(chunks[i].ID)
			}
		}
		taken.Store(int64(len(chunks))) // which stops the others
		return err
	})
}

// A checker is one goroutine of ReadAll. It holds on to a chunk until it has read
// another, so as to hash the two in tandem.
type checker struct {
	src        Source
	scratch    *Scratch
	use        func(merkle.ID, []byte, error) error
	free, held *lane
}

// A lane is room for a chunk while it is being hashed.
type lane struct {
	busy           bool
	id             merkle.ID
	data, unhashed []byte
	hash           hash.Hash
}

// read takes up a chunk. Of that and the held one, it finishes whichever has less left to hash.
func (c *checker) read(id merkle.ID) error {
	chunk, err := c.src.ReadUnchecked(c.scratch, id, c.free.data)
	if c.free.data = chunk.Data; errors.Is(err, fault.ErrCorrupt) {
		return c.readAgain(id, c.free)
	} else if err != nil {
		return c.use(id, nil, err)
	}
	c.free.busy, c.free.id, c.free.unhashed = true, id, chunk.Data
	c.free.hash.Reset()
	if len(c.free.unhashed) >= len(c.held.unhashed) {
		c.free, c.held = c.held, c.free
	}
	short, long := c.free, c.held
	n := len(short.unhashed)
	tandem.Write(short.hash, long.hash, short.unhashed, long.unhashed[:n])
	short.unhashed, long.unhashed = nil, long.unhashed[n:]
	return c.finish(short)
}

// finish hands on the lane's chunk, if it has one.
func (c *checker) finish(l *lane) error {
	if !l.busy {
		return nil
	}
	l.hash.Write(l.unhashed)
	l.busy, l.unhashed = false, nil
	if merkle.ID(l.hash.Sum(nil)) != l.id {
		return c.readAgain(l.id, l)
	}
	return c.use(l.id, l.data, nil)
}

// readAgain takes the careful way, which passes over damaged copies or says what is wrong.
func (c *checker) readAgain(id merkle.ID, l *lane) error {
	chunk, err := c.src.Read(c.scratch, id, l.data)
	l.data = chunk.Data
	return c.use(id, l.data, err)
}
