package tandem

import (
	"context"
	"slices"
	"sync/atomic"

	"mstore/internal/lib/work"
	"mstore/merkle"
)

// Messages say how [Each] gets its messages, and what becomes of them. The functions are
// called from many goroutines, each with its own State.
type Messages[State any] struct {
	Count   int
	Largest int // the size of the largest
	// Read returns message i, for which it takes buf over. An empty one is passed over.
	Read func(state *State, i int, buf []byte) ([]byte, error)
	// Hashed is given the message with its SHA-256. It must not keep data.
	Hashed func(state *State, i int, data []byte, sum merkle.ID) error
}

// Each reads and hashes messages on every core, in roughly their order. It stops at the first error.
func Each[State any](ctx context.Context, m Messages[State]) error {
	var taken atomic.Int64
	width := Width(max(2, heldBytes()/max(1, m.Largest)))
	return work.Each(ctx, work.Workers(), func(state *State, _ int) (err error) {
		h := hasher[State]{Messages: m, state: state}
		for range width {
			h.free = append(h.free, &held{Lane: Lane{Hash: merkle.NewHash()}})
		}
		for err == nil {
			i := int(taken.Add(1)) - 1
			if i >= m.Count {
				return h.drain()
			}
			err = context.Cause(ctx)
			if err == nil {
				err = h.read(i)
			}
		}
		taken.Store(int64(m.Count)) // which stops the others
		return err
	})
}

// heldBytes is about how much each goroutine keeps back. Many cores wait for the disk, and not for the hash.
func heldBytes() int {
	if work.Workers() > 4 {
		return 8 << 20
	}
	return 16 << 20
}

// A hasher is one goroutine of Each. It holds on to messages until it has enough to hash them in tandem.
type hasher[State any] struct {
	Messages[State]
	state      *State
	free, busy []*held
}

// A held is room for a message while it is being hashed.
type held struct {
	Lane
	index int
	data  []byte
}

// read takes up a message, and leaves room for another.
func (h *hasher[State]) read(i int) (err error) {
	next := h.free[len(h.free)-1]
	next.data, err = h.Read(h.state, i, next.data)
	if err != nil || len(next.data) == 0 {
		return err
	}
	next.index, next.Rest = i, next.data
	next.Hash.Reset()
	h.free, h.busy = h.free[:len(h.free)-1], append(h.busy, next)
	if len(h.free) > 0 {
		return nil
	}
	return h.advance()
}

func (h *hasher[State]) drain() (err error) {
	for len(h.busy) > 0 && err == nil {
		err = h.advance()
	}
	return err
}

// advance hands on the messages that have the least left to hash.
func (h *hasher[State]) advance() error {
	lanes := make([]*Lane, len(h.busy))
	for i, m := range h.busy {
		lanes[i] = &m.Lane
	}
	Advance(lanes...)
	hashed := func(m *held) bool { return len(m.Rest) == 0 }
	for _, m := range h.busy {
		if !hashed(m) {
			continue
		}
		if err := h.Hashed(h.state, m.index, m.data, merkle.ID(m.Hash.Sum(nil))); err != nil {
			return err
		}
		h.free = append(h.free, m)
	}
	h.busy = slices.DeleteFunc(h.busy, hashed)
	return nil
}
