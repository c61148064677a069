package sync

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo/index"
	"mstore/internal/source"
	"mstore/merkle"
)

// A sender encodes chunks for a receiver.
type sender interface {
	// send encodes the wanted chunks on every core, and emits them in order.
	send(sendRequest) chunkStream
	// measure returns what send would emit.
	measure(context.Context, sendRequest) (byteCounts, error)
	derive(context.Context, deriveRequest) (deriveReply, error)
	// sendCost returns the memory that measure takes.
	sendCost(sendRequest) int64
}

// storedCopies are the encoded chunks that a sender has at hand: a [repo.View], or noCopies.
type storedCopies interface {
	Stored(id, base merkle.ID) (*index.Copy, error)
	Shallowest(id merkle.ID) (*index.Copy, error)
	Predicted(id merkle.ID) ([]index.Copy, error)
	Payload(c *index.Copy, buf []byte) ([]byte, error)
}

// noCopies are those of plain files.
type noCopies struct{}

func (noCopies) Stored(_, _ merkle.ID) (*index.Copy, error)  { return nil, nil }
func (noCopies) Shallowest(merkle.ID) (*index.Copy, error)   { return nil, errNoStore }
func (noCopies) Predicted(merkle.ID) ([]index.Copy, error)   { return nil, nil }
func (noCopies) Payload(*index.Copy, []byte) ([]byte, error) { return nil, errNoStore }

// An encoder is the sender that forwards a stored copy where one suits, and otherwise codes the chunk anew.
type encoder struct {
	deriver
	copies     storedCopies
	pool       chunk.Pool
	coder      *sharedCoder
	lastRecipe atomic.Pointer[chunk.Encoded] // the chunks of a tensor are sent in a row
}

func newEncoder(src source.Source, copies storedCopies, pool chunk.Pool) *encoder {
	return &encoder{deriver: deriver{src: src}, copies: copies, pool: pool}
}

func (req *sendRequest) methods() chunk.Methods { return listedMethods(req.Methods) }

func (req *sendRequest) check() error {
	for _, w := range req.Wants {
		if !w.Type.Valid() || w.Size <= 0 || w.Size > merkle.MaxChunkSize {
			return wire.Violation("it asks for a chunk of type %d and %d bytes", w.Type, w.Size)
		}
	}
	return nil
}

func (e *encoder) send(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		if err := req.check(); err != nil {
			return err
		}
		plans, err := e.plansFor(ctx, req)
		if err != nil {
			return err
		}
		methods := req.methods()
		encode := func(i int, buf []byte) (*dataFrame, error) { return e.encode(req.Wants[i], methods, plans, buf) }
		return emitInOrder(ctx, len(req.Wants), encode, emit)
	}
}

// emitInOrder encodes n chunks on every core. encode may put its payload in buf.
func emitInOrder(ctx context.Context, n int, encode func(i int, buf []byte) (*dataFrame, error), emit func(*dataFrame) error) error {
	var run frameRun
	return work.Ordered(ctx, n, func(_ *none, i int, spent *dataFrame) (*dataFrame, error) {
		if spent == nil {
			return encode(i, nil)
		}
		return encode(i, spent.Payload[:0])
	}, func(_ int, c *dataFrame) error {
		run.add(c)
		return emit(c)
	})
}

func (w want) frame(payload []byte) *dataFrame {
	c := &dataFrame{Encoded: chunk.Encoded{Chunk: merkle.Chunk{ID: w.ID, Size: w.Size}, Type: w.Type, Payload: payload}}
	if chunk.UsesBase(codec.MethodOf(payload)) {
		c.Base = w.Base
	}
	return c
}

// asStored returns a copy as it is, with its payload in buf.
func (e *encoder) asStored(w want, stored *index.Copy, buf []byte) (*dataFrame, error) {
	payload, err := e.copies.Payload(stored, buf)
	if err != nil {
		return nil, err
	}
	c := w.frame(payload)
	if stored.Recipe().IsZero() {
		return c, nil
	}
	recipe, err := e.recipe(stored.Recipe())
	if err != nil {
		return nil, err
	}
	c.setNeeds(stored.Bases(), recipe)
	return c, nil
}

// recipe returns a stored recipe as it travels. Whoever reads a predictor's method reads all of the codec's.
func (e *encoder) recipe(id merkle.ID) (*chunk.Encoded, error) {
	if last := e.lastRecipe.Load(); last != nil && last.ID == id {
		return last, nil
	}
	stored, err := e.copies.Stored(id, merkle.ID{})
	if stored == nil {
		return nil, cmp.Or(err, fault.Errorf(fault.ErrCorrupt, "the recipe %s is in no readable pack", id.Short()))
	}
	payload, err := e.copies.Payload(stored, nil)
	if err != nil {
		return nil, err
	}
	recipe := &chunk.Encoded{Chunk: merkle.Chunk{ID: id, Size: stored.Size}, Payload: payload}
	e.lastRecipe.Store(recipe)
	return recipe, nil
}

// stored returns a copy that can travel as it is, or nil.
func (e *encoder) stored(w want, methods chunk.Methods) (*index.Copy, error) {
	c, err := e.copies.Stored(w.ID, w.Base)
	if c == nil || !methods.Allow(c.Method) {
		return nil, err
	}
	return c, nil
}

// encode returns w with its payload in buf. It goes by a recipe if the want has one that pays.
func (e *encoder) encode(w want, methods chunk.Methods, plans map[merkle.ID]plannedChunk, buf []byte) (*dataFrame, error) {
	derived, err := e.encodeDerived(w, methods, plans, buf)
	if err != nil {
		return nil, err
	}
	if derived == nil {
		return e.encodeOrdinary(w, methods, buf)
	}
	if w.needsNoTrial(len(derived.Payload)) {
		return derived, nil
	}
	ordinary, err := e.encodeOrdinary(w, methods, nil)
	if err != nil || chunk.WorthARecipe(int64(len(derived.Payload)), int64(len(ordinary.Payload))) {
		return derived, nil //nolint:nilerr // the derived copy is all that is needed
	}
	return ordinary, nil
}

// needsNoTrial reports whether a derived payload of this size is taken without coding the chunk in the ordinary way too.
func (w want) needsNoTrial(payload int) bool {
	switch {
	case !w.Base.IsZero(): // the receiver may hold a closer relative than the sender's store chose
		return payload <= w.Size/64
	case w.Copy != 0: // the store has made that trial
		return true
	}
	return payload <= w.Size/8
}

// encodeDerived returns nil if the want has no derived copy or plan that is of use.
func (e *encoder) encodeDerived(w want, methods chunk.Methods, plans map[merkle.ID]plannedChunk, buf []byte) (*dataFrame, error) {
	if planned, ok := plans[w.ID]; ok && w.Derive {
		return e.predict(w, planned, buf)
	}
	stored, err := e.chosenCopy(w, methods)
	if stored == nil {
		return nil, err
	}
	c, err := e.asStored(w, stored, buf)
	if errors.Is(err, fault.ErrCorrupt) {
		return nil, nil
	}
	return c, err
}

// encodeOrdinary returns the stored bytes if they have the wanted base, or else a new delta, or else the chunk alone.
func (e *encoder) encodeOrdinary(w want, methods chunk.Methods, buf []byte) (*dataFrame, error) {
	if stored, err := e.stored(w, methods); err != nil {
		return nil, err
	} else if stored != nil {
		if c, err := e.asStored(w, stored, buf); !errors.Is(err, fault.ErrCorrupt) {
			return c, err
		}
	}
	coder, err := e.coderFor(w.ID)
	if err != nil {
		return nil, err
	}
	if coder != nil && !w.Base.IsZero() { // a hidden base must not find a delta against it
		if held, err := e.src.Holds(merkle.KindChunk, w.Base); err != nil {
			return nil, err
		} else if !held {
			w.Base = merkle.ID{}
		}
	}
	key := func() string { return ordinaryKey(w, methods) }
	payload, err := coder.code(e.pool, key, buf, func(s *chunk.Scratch, buf []byte) ([]byte, error) {
		plain, err := e.src.Read(s, w.ID, s.Plain)
		s.Plain, plain.Type = plain.Data, w.Type
		if err != nil {
			return nil, err
		}
		base, err := readBase(e.src, s, w.Base)
		if err != nil {
			return nil, err
		}
		// The receiver decodes and hashes every chunk, so it is not done here too.
		return s.EncodeFor(methods, buf, plain, base), nil
	})
	if err != nil {
		return nil, err
	}
	return w.frame(payload), nil
}

// coderFor shares work only on chunks that the request could read by itself. Another's result might give a hidden one away.
func (e *encoder) coderFor(id merkle.ID) (*sharedCoder, error) {
	if e.coder == nil {
		return nil, nil
	}
	if held, err := e.src.Holds(merkle.KindChunk, id); !held {
		return nil, err
	}
	return e.coder, nil
}

// readBase returns the zero Chunk for a base that is absent or damaged here.
func readBase(src source.Source, s *chunk.Scratch, id merkle.ID) (codec.Chunk, error) {
	if id.IsZero() {
		return codec.Chunk{}, nil
	}
	if held, err := src.Holds(merkle.KindChunk, id); !held {
		return codec.Chunk{}, err
	}
	base, err := src.Read(s, id, s.Base)
	s.Base = base.Data
	if errors.Is(err, fault.ErrCorrupt) {
		return codec.Chunk{}, nil
	}
	return base, err
}
