package onnx

import (
	"strings"
	"testing"

	"mstore/internal/scan/array"
	ct "mstore/internal/testkit/containertest"
)

func inlineTensors(file string) (inline []array.Tensor, err error) {
	tensors, err := Tensors(strings.NewReader(file), int64(len(file)))
	for _, t := range tensors {
		if t.Location == "" {
			inline = append(inline, t.Tensor)
		}
	}
	return inline, err
}

func constant(output, data string) string {
	return nest(nest(output, nodeOutput)+nest("second", nodeOutput)+nest(ct.Inline("value", data), 5, attributeTensor), 7, 1)
}

func TestTensors(t *testing.T) {
	w, large := ct.Inline("w", "abcd"), strings.Repeat("x", minConstant)
	for name, c := range map[string]struct{ file, want string }{
		"initializers":     {ct.ONNX(w, w), "w F32 [1] abcd; w~2 F32 [1] abcd"},
		"float_data":       {ct.ONNX(ct.Vector("w", 1) + nest("abcd", tensorFloatData)), "w F32 [1] abcd"},
		"split float_data": {ct.ONNX(ct.Vector("w", 1) + nest("abcd", tensorFloatData) + nest("abcd", tensorFloatData)), ""},
		"packed dims":      {ct.ONNX(nest("\x01\x02", tensorDims) + ct.Number(tensorDataType, 16) + nest("abcd", tensorRawData)), "tensor BF16 [1 2] abcd"},
		"varints":          {ct.ONNX(ct.Number(tensorDataType, 6) + nest("abcd", 5)), ""},
		"wrong size":       {ct.ONNX(ct.Vector("v", 2)+nest("abcd", tensorRawData), w), "w F32 [1] abcd"},
		"too many dims":    {ct.ONNX(nest(strings.Repeat("\x01", 100), tensorDims) + w), ""},
		"constant":         {constant("out", large), "out F32 [64] " + large},
		"small constant":   {constant("out", "abcd"), ""},
		"subgraph":         {nest(w, 7, 1, 5, 6, 5), "w F32 [1] abcd"},
		"sparse":           {nest(w, 7, 15, 1), ""},
	} {
		tensors, err := inlineTensors(c.file)
		if got := ct.Describe(c.file, tensors...); err != nil || got != c.want {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func TestExternalTensors(t *testing.T) {
	file := ct.ONNX(ct.External("a", "w.data", 3, 8), ct.Vector("b", 5)+external("location", "b"), ct.Vector("c", 1)+external("location", "c", "length", "5"))
	got, err := Tensors(strings.NewReader(file), int64(len(file)))
	if err != nil || len(got) != 2 || got[0].Location != "w.data" || got[0].Offset != 3 || got[0].Size != 8 || got[1].Offset != 0 || got[1].Size != 20 {
		t.Errorf("got %+v and %v", got, err)
	}
}

func FuzzTensors(f *testing.F) {
	w := ct.Inline("w", "abcd")
	ct.Fuzz(f, func(t *testing.T, file string) {
		tensors, _ := inlineTensors(file)
		ct.WantSound(t, file, tensors...)
	}, ct.ONNX(w, w, ct.External("x", "d", 0, 4))+nest(w, 7, 1, 5, 6, 5), constant("out", strings.Repeat("x", minConstant)))
}
