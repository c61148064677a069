// Package blocks predicts GGUF's block-quantised tensors from the floats that they were made of.
// docs/blocks.md gives the format.
//
// It does not repeat a quantiser's search. It codes each scale against a cheap guess, rounds
// the source by the true scales, and lists the codes that this gets wrong.
package blocks

import (
	"encoding/binary"
	"fmt"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/predict/view"
	"mstore/internal/lib/varbuf"
)

// Method starts every payload.
const Method codec.Method = 14

// Predictor returns quantisation to GGUF's block types as a predictor.
func Predictor() predict.Predictor {
	return predict.Predictor{
		Method: Method, Format: 2, Finds: "a GGUF quantisation",
		NewCoder: func() predict.Coder { return new(coder) },
		Derive:   derive,
	}
}

const (
	maxValues   = 1 << 20 // in a chunk; mstore's have half as many
	batchValues = 1 << 14 // are read from the source at once, and stay in the processor's cache
)

func corrupt(why string) error { return fmt.Errorf("predicted blocks: %s: %w", why, codec.ErrCorrupt) }

// A recipe says how a tensor's blocks follow from its source.
type recipe struct {
	format  *format
	variant variant
	view    *view.View
}

func (r recipe) bytes() []byte {
	return r.view.Append(append(varbuf.AppendString(nil, r.format.Name), byte(r.variant)))
}

// A coder is a [predict.Coder].
type coder struct {
	formats formats
	recipe  recipe
	parsed  string // recipe's bytes
	window  view.Window
	blocks  blockCoder
	values  [batchValues]float32
}

func (c *coder) parse(data []byte) error {
	if c.parsed != "" && c.parsed == string(data) {
		return nil
	}
	in := varbuf.Cursor{Rest: data}
	r := recipe{format: c.formats.byName(string(in.Section().Rest)), variant: variant(in.Byte())}
	if in.Bad || r.format == nil || r.variant > allVariants {
		return corrupt("unknown type or variant")
	}
	v, rest, err := view.Parse(in.Rest)
	if err != nil {
		return err
	}
	if len(rest) > 0 || !v.SourceType().IsFloat() {
		return corrupt("bad view")
	}
	r.view = v
	c.recipe, c.parsed = r, string(data)
	return nil
}

// open prepares for a chunk of size bytes that starts at the tensor's block first. It returns the number of values.
func (c *coder) open(first uint64, size int, bases [][]byte) (int, error) {
	f, v := c.recipe.format, c.recipe.view
	count := size / f.Bytes
	if size%f.Bytes != 0 || count == 0 || count > maxValues/f.Elements || first > uint64(v.Len())/uint64(f.Elements) {
		return 0, corrupt("the chunk is not blocks of the tensor")
	}
	start, n := int64(first)*int64(f.Elements), count*f.Elements
	return n, c.window.Open(v, start, start+int64(n), bases)
}

// code carries the blocks of the chunk that was opened.
func (c *coder) code(data []byte, first uint64) {
	f := c.recipe.format
	c.blocks.start(f, c.recipe.variant)
	for at := int64(first) * int64(f.Elements); len(data) > 0; at += batchValues {
		count := min(len(data)/f.Bytes, batchValues/f.Elements)
		values := c.values[:count*f.Elements]
		c.window.Floats(values, at)
		c.blocks.code(data[:count*f.Bytes], values)
		data = data[count*f.Bytes:]
	}
}

func (c *coder) Encode(entropy *codec.Coder, dst []byte, in predict.Input, recipe []byte) []byte {
	if c.parse(recipe) != nil || in.Start < 0 || in.Start%int64(c.recipe.format.Bytes) != 0 {
		return nil
	}
	bases := make([][]byte, len(in.Bases))
	for i, base := range in.Bases {
		bases[i] = base.Data
	}
	first := uint64(in.Start) / uint64(c.recipe.format.Bytes)
	if _, err := c.open(first, len(in.Plain.Data), bases); err != nil {
		return nil
	}
	c.blocks.streams.reset(true)
	c.code(in.Plain.Data, first)

	start := len(dst)
	dst = binary.AppendUvarint(append(dst, byte(Method)), first)
	dst = c.blocks.streams.appendTo(dst, entropy)
	if len(dst)-start > codec.MaxEncodedLen(len(in.Plain.Data)) {
		return nil
	}
	return dst
}

func (c *coder) Decode(entropy *codec.Coder, dst, payload []byte, bases [][]byte, recipe []byte) error {
	if err := c.parse(recipe); err != nil {
		return err
	}
	if len(payload) == 0 || payload[0] != byte(Method) {
		return corrupt("another method")
	}
	first, size := binary.Uvarint(payload[1:])
	if size <= 0 {
		return corrupt("payload is cut short")
	}
	values, err := c.open(first, len(dst), bases)
	if err != nil {
		return err
	}
	if err := c.blocks.streams.parse(varbuf.Cursor{Rest: payload[1+size:]}, entropy, values); err != nil {
		return err
	}
	c.code(dst, first)
	return nil
}
