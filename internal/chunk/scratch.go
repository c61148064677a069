package chunk

import (
	"bytes"
	"fmt"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// Scratch is one goroutine's memory for coding chunks. The zero value is ready.
type Scratch struct {
	Coder   codec.Coder
	Plain   []byte // for the caller's chunk
	Base    []byte // for its base
	Encoded []byte // for the caller's payload
	Stored  []byte // a source's, during a read
	Spare   []byte // a source's during a read, and Encode's

	coders map[codec.Method]predict.Coder
	recent [2]recentNeed // the most recently used first

	loadingBase bool // for a BaseCache
}

type recentNeed struct {
	id    merkle.ID
	plain []byte
}

func (s *Scratch) coderOf(p *predict.Predictor) predict.Coder {
	if s.coders == nil {
		s.coders = map[codec.Method]predict.Coder{}
	}
	if s.coders[p.Method] == nil {
		s.coders[p.Method] = p.NewCoder()
	}
	return s.coders[p.Method]
}

// Expand fills dst from a payload of any method, as [codec.Coder.Decode] does. needs are
// the plain bytes of [Coding.Needs]. Nothing is checked against an ID.
func (s *Scratch) Expand(dst, payload []byte, needs ...[]byte) error {
	p := predictorOf(codec.MethodOf(payload))
	switch {
	case p == nil && len(needs) == 0:
		return s.Coder.Decode(dst, payload, nil)
	case p == nil:
		return s.Coder.Decode(dst, payload, needs[0])
	case len(needs) < 2:
		return fmt.Errorf("a predicted chunk lacks its base or its recipe: %w", codec.ErrCorrupt)
	}
	bases, recipe := needs[:len(needs)-1], needs[len(needs)-1]
	return s.coderOf(p).Decode(&s.Coder, dst, payload, bases, recipe)
}

// Encode codes plain into s.Encoded, and decodes it again to be sure.
func (s *Scratch) Encode(plain, base codec.Chunk) ([]byte, error) {
	s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, base)
	return s.checked(plain.Data, base.Data)
}

// Predict is [Scratch.Encode] by a recipe. It returns nil if the recipe does not fit the chunk.
func (s *Scratch) Predict(m codec.Method, in predict.Input, recipe []byte) ([]byte, error) {
	payload := s.coderOf(predictorOf(m)).Encode(&s.Coder, s.Encoded[:0], in, recipe)
	if payload == nil {
		return nil, nil
	}
	s.Encoded = payload
	return s.checked(in.Plain.Data, append(DataOf(in.Bases), recipe)...)
}

// DataOf returns the bytes of some chunks, with room for one more.
func DataOf(chunks []codec.Chunk) [][]byte {
	data := make([][]byte, len(chunks), len(chunks)+1)
	for i := range chunks {
		data[i] = chunks[i].Data
	}
	return data
}

// checked returns s.Encoded if that decodes to plain.
func (s *Scratch) checked(plain []byte, needs ...[]byte) ([]byte, error) {
	s.Spare = work.Sized(s.Spare, len(plain))
	if err := s.Expand(s.Spare, s.Encoded, needs...); err != nil || !bytes.Equal(s.Spare, plain) {
		return nil, fmt.Errorf("a chunk coded as %s did not decode to itself: this is a bug in mstore, or faulty memory", codec.MethodOf(s.Encoded))
	}
	return s.Encoded, nil
}

// EncodeFor appends a payload that a reader of these methods can decode to dst. It gives
// up the base, then the type, and then compression, as far as it must. Everyone reads raw bytes.
// The payload is not decoded again: its reader does that.
func (s *Scratch) EncodeFor(methods Methods, dst []byte, plain, base codec.Chunk) []byte {
	start := len(dst)
	for _, try := range [][2]codec.Chunk{{plain, base}, {plain, {}}, {{Data: plain.Data}, {}}} {
		dst = s.Coder.Encode(dst[:start], try[0], try[1])
		if methods.Allow(codec.MethodOf(dst[start:])) {
			return dst
		}
	}
	return codec.AppendRaw(dst[:start], plain.Data)
}

// Recent returns the plain bytes of a recipe. It calls load unless they are among
// the last two, which spares a tensor's chunks all but one read. Nothing may
// change the bytes afterwards.
func (s *Scratch) Recent(id merkle.ID, load func() ([]byte, error)) ([]byte, error) {
	if s.recent[0].id == id {
		return s.recent[0].plain, nil
	}
	found := s.recent[1]
	if found.id != id {
		plain, err := load()
		if err != nil {
			return nil, err
		}
		found = recentNeed{id, plain}
	}
	s.recent[0], s.recent[1] = found, s.recent[0]
	return found.plain, nil
}

// A Pool lends out a fixed number of Scratches, which bounds the memory and the
// cores that any number of transfers use together.
type Pool chan *Scratch

// NewPool returns a Pool with one Scratch for each worker.
func NewPool() Pool {
	p := make(Pool, work.Workers())
	for range cap(p) {
		p <- new(Scratch)
	}
	return p
}

// With runs fn with a Scratch. fn must not wait for another user of the Pool.
func (p Pool) With(fn func(*Scratch) error) error {
	s := <-p
	defer func() { p <- s }()
	return fn(s)
}

// ReadInput reads a chunk of a tensor, and its bases, for [Scratch.Predict]. The result lives partly in s.Plain and s.Base.
func (s *Scratch) ReadInput(t predict.Tensor, c predict.Predicted, read func(id merkle.ID, buf []byte) (codec.Chunk, error)) (predict.Input, error) {
	plain, err := read(t.Chunks[c.Index].ID, s.Plain)
	s.Plain, plain.Type = plain.Data, codec.TypeOf(t.DType)
	in := predict.Input{Plain: plain, Start: t.Start(c.Index), Bases: make([]codec.Chunk, len(c.Bases))}
	in.Bases[0].Data = s.Base
	for i := 0; i < len(c.Bases) && err == nil; i++ {
		in.Bases[i], err = read(c.Bases[i], in.Bases[i].Data)
	}
	s.Base = in.Bases[0].Data
	return in, err
}
