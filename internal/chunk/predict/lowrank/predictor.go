package lowrank

import (
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
)

// Method starts every payload.
const Method codec.Method = 12

// Predictor returns low-rank deltas as a predictor. The recipe is the tensor's basis, and a chunk has one base.
func Predictor() predict.Predictor {
	return predict.Predictor{
		Method: Method, Format: 1, Aligned: true, Finds: "a merged LoRA",
		NewCoder:  func() predict.Coder { return new(recipeCoder) },
		NewFinder: func() predict.Finder { return newFinder() },
	}
}

// A recipeCoder is a Coder as a [predict.Coder].
type recipeCoder struct{ coder Coder }

func (r *recipeCoder) Encode(c *codec.Coder, dst []byte, in predict.Input, basis []byte) []byte {
	return r.coder.Encode(c, dst, Pair{Plain: in.Plain, Base: in.Bases[0], Start: in.Start}, basis)
}

func (r *recipeCoder) Decode(c *codec.Coder, dst, payload []byte, bases [][]byte, basis []byte) error {
	if len(bases) != 1 {
		return corrupt("not one base")
	}
	return r.coder.Decode(c, dst, payload, bases[0], basis)
}
