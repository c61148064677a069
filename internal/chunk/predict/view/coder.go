package view

import (
	"encoding/binary"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
)

// Method starts every payload.
const Method codec.Method = 13

// Predictor returns views as a predictor.
func Predictor() predict.Predictor {
	return predict.Predictor{
		Method: Method, Format: 2, Finds: "a copy in another layout",
		NewCoder: func() predict.Coder { return new(coder) },
		Derive:   derive,
	}
}

// recipeOf returns the recipe of a tensor of type t that has about the view's values.
func recipeOf(t codec.Type, v *View) []byte { return v.Append([]byte{byte(t)}) }

// A coder is a [predict.Coder]. It makes the view's elements the base of an ordinary delta.
type coder struct {
	parsed string // the recipe that the next two come from
	typ    codec.Type
	view   *View
	window Window
}

func (c *coder) parse(recipe []byte) error {
	if c.view != nil && c.parsed == string(recipe) {
		return nil
	}
	if len(recipe) == 0 || !codec.Type(recipe[0]).Valid() {
		return corrupt("unknown type")
	}
	t := codec.Type(recipe[0])
	v, rest, err := Parse(recipe[1:])
	if err != nil {
		return err
	}
	if len(rest) > 0 || !interchangeable(t, v.typ) {
		return corrupt("its recipe does not fit the tensor")
	}
	c.parsed, c.typ, c.view = string(recipe), t, v
	return nil
}

// interchangeable reports whether values of one type can stand for those of the other.
func interchangeable(a, b codec.Type) bool { return a == b || a.IsFloat() && b.IsFloat() }

// base returns the prediction of size bytes that begin with the tensor's element start.
func (c *coder) base(recipe []byte, start uint64, size int, bases [][]byte) (codec.Chunk, error) {
	if err := c.parse(recipe); err != nil {
		return codec.Chunk{}, err
	}
	count := size / c.typ.Width()
	if start > maxLen || count == 0 || size%c.typ.Width() != 0 || count*c.view.typ.Width() > codec.MaxChunk {
		return codec.Chunk{}, corrupt("the chunk is not elements of the tensor")
	}
	defer c.window.release()
	if err := c.window.Open(c.view, int64(start), int64(start)+int64(count), bases); err != nil {
		return codec.Chunk{}, err
	}
	return codec.Chunk{Type: c.view.typ, Data: c.window.bytes()}, nil
}

func (c *coder) Encode(entropy *codec.Coder, dst []byte, in predict.Input, recipe []byte) []byte {
	bases := make([][]byte, len(in.Bases))
	for i, base := range in.Bases {
		bases[i] = base.Data
	}
	base, err := c.base(recipe, uint64(in.Start), len(in.Plain.Data), bases)
	if err != nil || in.Plain.Type != c.typ {
		return nil
	}
	head := binary.AppendUvarint(append(dst, byte(Method)), uint64(in.Start))
	out := entropy.Encode(head, in.Plain, base)
	if !codec.MethodOf(out[len(head):]).UsesBase() || len(out)-len(dst) > codec.MaxEncodedLen(len(in.Plain.Data)) {
		return nil
	}
	return out
}

func (c *coder) Decode(entropy *codec.Coder, dst, payload []byte, bases [][]byte, recipe []byte) error {
	if len(payload) == 0 || payload[0] != byte(Method) {
		return corrupt("another method")
	}
	start, size := binary.Uvarint(payload[1:])
	if size <= 0 {
		return corrupt("payload is cut short")
	}
	base, err := c.base(recipe, start, len(dst), bases)
	if err != nil {
		return err
	}
	return entropy.Decode(dst, payload[1+size:], base.Data)
}
