// Package scaled predicts quantised tensors whose scales are kept in tensors of their
// own: FP8, INT8, bitsandbytes' NF4 and FP4, MLX's and other packed integers, MXFP4 and NVFP4.
//
// All of them cut a matrix into groups, give each group a scale and perhaps an offset,
// and look each quotient up in a code book. A recipe says how, and whether its tensor holds
// the codes or one number for each group. docs/scaled.md gives the format.
package scaled

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/view"
	"mstore/internal/lib/varbuf"
)

//go:generate go run mstore/gen/scaled -out kernels_amd64.s -stubs kernels_amd64.go -pkg scaled

// Method starts every payload.
const Method codec.Method = 15

// maxChunk is the longest chunk that is predicted: a full one of 4-byte elements.
const maxChunk = 2 << 20

// How a payload corrects the prediction.
const (
	missesNone   = iota
	missesListed // the place and the difference of each wrong byte
	missesBytes  // the difference of every byte, as a payload of the codec's
	missesFloats // a payload of the codec's, whose base is the prediction
)

// Predictor returns quantisation with separate scales as a predictor.
func Predictor() predict.Predictor {
	return predict.Predictor{
		Method: Method, Format: 2, Finds: "an FP8, INT8, NF4 or MLX copy",
		NewCoder: func() predict.Coder { return new(coder) },
		Derive:   derive,
	}
}

func corrupt(what string) error { return fmt.Errorf("scaled: %s: %w", what, codec.ErrCorrupt) }

type coder struct {
	quantiser quantiser
	window    view.Window
	guess     []byte
	rival     []byte
}

// predict fills dst with the guess at the tensor's bytes from offset on.
func (c *coder) predict(dst []byte, r *recipe, offset int64, bases [][]byte) error {
	if len(dst) == 0 || len(dst) > maxChunk {
		return corrupt("chunk is empty or too long")
	}
	start, end, ok := r.span(offset, len(dst))
	if !ok {
		return corrupt("chunk does not fit its recipe")
	}
	if err := c.window.Open(r.view, start, end, bases); err != nil {
		return fmt.Errorf("%w: %w", err, codec.ErrCorrupt)
	}
	return c.quantiser.predict(dst, r, offset, func(dst []float32, start int64) error {
		c.window.Floats(dst, start)
		return nil
	})
}

func (c *coder) Encode(cc *codec.Coder, dst []byte, in predict.Input, recipeBytes []byte) []byte {
	r, err := parseRecipe(recipeBytes)
	if err != nil {
		return nil
	}
	bases := make([][]byte, len(in.Bases))
	for i, base := range in.Bases {
		bases[i] = base.Data
	}
	plain, offset := in.Plain.Data, in.Start*int64(in.Plain.Type.Width())
	c.guess = resize(c.guess, len(plain))
	if c.predict(c.guess, r, offset, bases) != nil {
		return nil
	}

	start := len(dst)
	dst = binary.AppendUvarint(append(dst, byte(Method)), uint64(offset))
	switch {
	case bytes.Equal(plain, c.guess):
		dst = append(dst, missesNone)
	case r.role.isFloat():
		t := r.stored.codecType()
		dst = cc.Encode(append(dst, missesFloats), codec.Chunk{Type: t, Data: plain}, codec.Chunk{Type: t, Data: c.guess})
	default:
		dst = c.appendMisses(cc, dst, plain)
	}
	if len(dst)-start > codec.MaxEncodedLen(len(plain)) {
		return nil
	}
	return dst
}

// appendMisses codes bytes against c.guess, which it overwrites. It subtracts, where the codec
// would XOR, since a wrong code is nearly always next to the right one.
func (c *coder) appendMisses(cc *codec.Coder, dst, plain []byte) []byte {
	listed, last, misses := append(c.rival[:0], missesListed), -1, 0
	diff := c.guess[:len(plain)]
	for i, b := range plain {
		diff[i] = b - diff[i]
	}
	for i := 0; i < len(diff) && misses <= len(diff)/64; i++ {
		if diff[i] != 0 {
			listed = append(binary.AppendUvarint(listed, uint64(i-last-1)), diff[i])
			last = i
			misses++
		}
	}
	c.rival = listed
	if misses <= len(diff)/4096 {
		return append(dst, listed...)
	}
	start := len(dst)
	dst = cc.Encode(append(dst, missesBytes), codec.Chunk{Type: codec.Int8, Data: diff}, codec.Chunk{})
	if misses <= len(diff)/64 && len(listed) < len(dst)-start {
		return append(dst[:start], listed...)
	}
	return dst
}

func (c *coder) Decode(cc *codec.Coder, dst, payload []byte, bases [][]byte, recipeBytes []byte) error {
	r, err := parseRecipe(recipeBytes)
	if err != nil {
		return err
	}
	in := varbuf.Cursor{Rest: payload}
	method, offset, misses := in.Byte(), readCount(&in, 0), in.Byte()
	if in.Bad || method != byte(Method) || misses > missesFloats || misses == missesNone && len(in.Rest) > 0 {
		return corrupt("bad header")
	}
	if misses <= missesListed {
		if err := c.predict(dst, r, offset, bases); err != nil {
			return err
		}
		return addListed(dst, in)
	}

	c.guess = resize(c.guess, len(dst))
	if err := c.predict(c.guess, r, offset, bases); err != nil {
		return err
	}
	if misses == missesFloats {
		return cc.Decode(dst, in.Rest, c.guess)
	}
	if err := cc.Decode(dst, in.Rest, nil); err != nil {
		return err
	}
	for i, b := range c.guess[:len(dst)] {
		dst[i] += b
	}
	return nil
}

func addListed(dst []byte, in varbuf.Cursor) error {
	for len(in.Rest) > 0 {
		gap, diff := in.Number(0, maxChunk), in.Byte()
		if in.Bad || gap >= len(dst) {
			return corrupt("bad list of misses")
		}
		dst[gap] += diff
		dst = dst[gap+1:]
	}
	return nil
}

// resize returns a slice of length n with arbitrary contents, in buf's memory if that will do.
func resize[T any](buf []T, n int) []T {
	if n > cap(buf) {
		return make([]T, n)
	}
	return buf[:n]
}
