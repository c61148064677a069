package chunk

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/merkle"
)

func TestEncodeForUsesOnlyTheGivenMethods(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	base := codec.Chunk{Type: codec.BF16, Data: make([]byte, 1<<15)}
	for i := range base.Data {
		base.Data[i] = byte(rng.IntN(256 >> (i % 2 * 6)))
	}
	step := codec.Chunk{Type: codec.BF16, Data: slices.Clone(base.Data)}
	step.Data[100]++
	grown := codec.Chunk{Type: codec.BF16, Data: slices.Concat(step.Data, base.Data[:5000])}
	var s Scratch
	for range 200 {
		methods := slices.DeleteFunc(MethodsOf(Format), func(m codec.Method) bool { return m > 0 && rng.IntN(3) == 0 })
		for _, plain := range []codec.Chunk{base, step, grown, {Data: make([]byte, 100)}} {
			payload := s.EncodeFor(methods, nil, plain, base)
			got := make([]byte, len(plain.Data))
			if err := s.Expand(got, payload, base.Data); err != nil || !bytes.Equal(got, plain.Data) {
				t.Fatalf("%v does not decode: %v", codec.MethodOf(payload), err)
			}
			if m := codec.MethodOf(payload); !slices.Contains(methods, m) || m.Nests() && len(methods) < len(codec.Methods()) {
				t.Fatalf("%v is sent to a reader of %v", m, methods)
			}
		}
	}
	if all := s.EncodeFor(MethodsOf(1), nil, step, base); len(all) > 100 {
		t.Errorf("with every method, one changed value takes %d bytes", len(all))
	}
}

func TestARecipeIsNeededAloneAndBasesShallower(t *testing.T) {
	for _, p := range Predictors() {
		c := CodingOf(codec.Chunk{}, []byte{byte(p.Method)}, Need{merkle.ID{1}, 2}, Need{merkle.ID{2}, 4}, Need{ID: merkle.ID{3}})
		limits := []int{c.NeedBelow(0), c.NeedBelow(1), c.NeedBelow(2)}
		if len(c.Bases()) != 2 || c.Recipe() != (merkle.ID{3}) || !slices.Equal(limits, []int{5, 5, 1}) {
			t.Errorf("%s: %+v, with limits %v", p.Finds, c, limits)
		}
	}
}
