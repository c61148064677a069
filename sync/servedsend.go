package sync

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"slices"
	gosync "sync"
	"unsafe"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/merkle"
)

// A servedSend is a Server's answer to send. While its client is slow, it holds nothing that others wait for:
// a frame is either in spare memory, or parked where it may be dropped and must then be made again.
type servedSend struct {
	encoder *encoder
	lease   *budget.Lease
	limits  *limits
	out     *wire.Writer
	wants   []want
	methods chunk.Methods
	plans   map[merkle.ID]plannedChunk

	run        frameRun
	recipeCost int64 // what the lease covers of the recipe in run
}

// A readyFrame is one that has been made ahead of its turn to be written.
type readyFrame struct {
	*dataFrame // nil if it proved too large for its memory
	memory     budget.Spare
	err        error
}

// shortSend is the most that a send may ask for while the server has room for short requests only.
const shortSend = 1 << 20

func (e *encoder) serve(ctx context.Context, req sendRequest, out *wire.Writer) (err error) {
	if err := req.check(); err != nil {
		return err
	}
	s := &servedSend{encoder: e, lease: budget.From(ctx), limits: limitsOf(ctx), out: out, wants: req.Wants, methods: req.methods()}
	var size int64
	for _, w := range req.Wants {
		size += int64(w.Size)
	}
	if size > shortSend {
		if err := s.lease.CheckRoomToStay(); err != nil {
			return err
		}
	}
	if err := s.lease.Resize(budget.Large, int64(cap(req.Wants))*int64(unsafe.Sizeof(want{}))+int64(cap(req.Methods))); err != nil {
		return err
	}
	if s.plans, err = e.plansFor(ctx, req); err != nil {
		return err
	}
	return s.writeAll(ctx)
}

// writeAll makes frames ahead on every core, as far as there is spare memory for them.
func (s *servedSend) writeAll(ctx context.Context) (err error) {
	var ahead []chan readyFrame // for the wants from i on
	defer func() {
		for _, pending := range ahead {
			(<-pending).release()
		}
	}()
	window := work.Workers() + 2
	for i := 0; i < len(s.wants) && err == nil; i++ {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		for len(ahead) < min(window, len(s.wants)-i) {
			pending := s.start(s.wants[i+len(ahead)], len(ahead) == 0)
			if pending == nil {
				break
			}
			ahead = append(ahead, pending)
		}
		var ready readyFrame
		if len(ahead) > 0 {
			ready, ahead = <-ahead[0], ahead[1:]
		}
		switch {
		case ready.err != nil:
			err = ready.err
		case ready.dataFrame == nil:
			err = s.writeParked(ctx, s.wants[i])
		default:
			if err = s.follow(ready.dataFrame); err == nil {
				err = ready.write(s.out)
			}
		}
		ready.release()
	}
	return err
}

// start begins to make a frame. It returns nil if there is no spare memory for that.
func (s *servedSend) start(w want, due bool) chan readyFrame {
	borrow := s.lease.BorrowAhead
	if due {
		borrow = s.lease.Borrow
	}
	room := withSlack(s.encoder.storedSize(w.ID)) + frameHeadRoom
	memory, lent := borrow(int64(room))
	if !lent {
		return nil
	}
	pending := make(chan readyFrame, 1)
	go func() {
		c, err := s.encode(w, room)
		if err == nil && !memory.Shrink(c.memory()) { // it has a large recipe
			memory.Return()
			if memory, lent = s.lease.Borrow(c.memory()); !lent {
				c = nil
			}
		}
		pending <- readyFrame{c, memory, err}
	}()
	return pending
}

// frameHeadRoom is enough for the head of a frame with no recipe.
const frameHeadRoom = 256

// memory returns what the frame takes while it is written.
func (c *dataFrame) memory() int64 {
	size := cap(c.Payload) + frameHeadRoom
	if c.Recipe != nil {
		size += 2 * (len(c.Recipe.Payload) + idSize*len(c.OtherBases)) // the head has a copy
	}
	return int64(size)
}

func (f readyFrame) release() {
	if f.dataFrame != nil {
		recycle(f.Payload)
	}
	f.memory.Return()
}

// payloadBuffers has those of at least minRecycled bytes, as *[]byte.
var payloadBuffers gosync.Pool

const minRecycled = 256 << 10

func recycle(buf []byte) {
	if cap(buf) >= minRecycled {
		payloadBuffers.Put(&buf)
	}
}

// encode returns a frame whose payload has little room to spare. It starts with a buffer of at most room bytes.
func (s *servedSend) encode(w want, room int) (*dataFrame, error) {
	var buf []byte
	if room > minRecycled {
		if recycled, ok := payloadBuffers.Get().(*[]byte); ok && cap(*recycled) <= room-frameHeadRoom {
			buf = *recycled
		}
	}
	c, err := s.encoder.encode(w, s.methods, s.plans, buf)
	if err == nil && cap(c.Payload) > 2*len(c.Payload) {
		buf, c.Payload = c.Payload, bytes.Clone(c.Payload)
		recycle(buf)
	}
	return c, err
}

// follow makes c the next frame of the run, which keeps its recipe.
func (s *servedSend) follow(c *dataFrame) error {
	s.run.add(c)
	if c.Recipe == nil {
		return nil
	}
	cost := int64(2*len(c.Recipe.Payload) + idSize*len(c.OtherBases)) // the encoder keeps a recipe too
	if cost <= s.recipeCost {
		return nil
	}
	err := s.lease.Grow(budget.Large, cost-s.recipeCost)
	s.recipeCost = cost
	if errors.Is(err, budget.ErrBusy) { // to ask the same again would repeat the frames so far
		return wire.Broken(errors.New("the server has run short of memory"))
	}
	return err
}

// A parkedFrame is the bytes of a frame, and what is needed to make them again.
type parkedFrame struct {
	budget.Parked
	size int
	sum  uint32
}

// writeParked writes a frame in pieces, and holds none of the rest while a piece waits for the client.
func (s *servedSend) writeParked(ctx context.Context, w want) error {
	before := s.run
	// park also copies the frame's bytes from offset on into piece, since they may be dropped at once.
	park := func(piece []byte, offset int) (parkedFrame, *dataFrame, error) {
		var head *dataFrame
		f, err := duringTurn(ctx, s.limits.parking, func() (parkedFrame, error) {
			c, err := s.encode(w, withSlack(s.encoder.storedSize(w.ID))+frameHeadRoom)
			if err != nil {
				return parkedFrame{}, err
			}
			c.after = before
			data := slices.Concat(c.appendHead(nil), c.Payload)
			recycle(c.Payload)
			c.Payload, head = nil, c
			copy(piece, data[min(offset, len(data)):])
			return parkedFrame{s.lease.Park(data), len(data), crc32.ChecksumIEEE(data)}, nil
		})
		return f, head, err
	}
	frame, head, err := park(nil, 0)
	if err != nil {
		return err
	}
	defer func() { frame.Drop() }()
	if err := s.follow(head); err != nil {
		return err
	}
	return s.out.DataInPieces(frame.size, func(piece []byte, offset int) error {
		if data := frame.Bytes(); data != nil {
			copy(piece, data[offset:])
			return nil
		}
		again, _, err := park(piece, offset)
		if err != nil {
			return err
		}
		frame.Parked = again.Parked
		if again.size != frame.size || again.sum != frame.sum { // gc may have stored the chunk in another way
			return wire.Broken(errors.New("a chunk's stored form changed while it was being sent"))
		}
		return nil
	})
}
