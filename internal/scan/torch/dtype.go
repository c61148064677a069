package torch

import (
	"strings"

	"mstore/internal/scan/pickle"
)

// dtype is an element type. The zero dtype is unknown.
type dtype struct {
	name string // safetensors' name, or one in its style where it has none
	size int64
}

func rawBytes() dtype { return dtype{"U8", 1} }

// dtypeOf maps a global such as torch.bfloat16.
func dtypeOf(v pickle.Value) dtype {
	g, _ := v.(pickle.Global)
	if g.Module != "torch" {
		return dtype{}
	}
	return lookUp(func(row dtypeRow) bool { return row.torch == g.Name })
}

// dtypeOfStorage maps a class such as torch.BFloat16Storage.
func dtypeOfStorage(v pickle.Value) dtype {
	g, _ := v.(pickle.Global)
	class, ok := strings.CutSuffix(g.Name, "Storage")
	if !ok || class == "" || g.Module != "torch" && g.Module != "torch.cuda" && g.Module != "torch.storage" {
		return dtype{}
	}
	if class == "Untyped" {
		return rawBytes()
	}
	return lookUp(func(row dtypeRow) bool { return row.storage == class })
}

type dtypeRow struct {
	torch, storage string
	dtype
}

func lookUp(match func(dtypeRow) bool) dtype {
	for _, row := range [...]dtypeRow{
		{"float32", "Float", dtype{"F32", 4}},
		{"bfloat16", "BFloat16", dtype{"BF16", 2}},
		{"float16", "Half", dtype{"F16", 2}},
		{"float64", "Double", dtype{"F64", 8}},
		{"int64", "Long", dtype{"I64", 8}},
		{"int32", "Int", dtype{"I32", 4}},
		{"int16", "Short", dtype{"I16", 2}},
		{"int8", "Char", dtype{"I8", 1}},
		{"uint8", "Byte", dtype{"U8", 1}},
		{"bool", "Bool", dtype{"BOOL", 1}},
		{"complex64", "ComplexFloat", dtype{"C64", 8}},
		{"complex128", "ComplexDouble", dtype{"C128", 16}},
		{"qint8", "QInt8", dtype{"I8", 1}},
		{"qint32", "QInt32", dtype{"I32", 4}},
		{"quint8", "QUInt8", dtype{"U8", 1}},
		{"quint4x2", "QUInt4x2", dtype{"U8", 1}},
		{"quint2x4", "QUInt2x4", dtype{"U8", 1}},
		{"uint16", "", dtype{"U16", 2}},
		{"uint32", "", dtype{"U32", 4}},
		{"uint64", "", dtype{"U64", 8}},
		{"complex32", "", dtype{"C32", 4}},
		{"float8_e4m3fn", "", dtype{"F8_E4M3", 1}},
		{"float8_e5m2", "", dtype{"F8_E5M2", 1}},
		{"float8_e4m3fnuz", "", dtype{"F8_E4M3FNUZ", 1}},
		{"float8_e5m2fnuz", "", dtype{"F8_E5M2FNUZ", 1}},
		{"float8_e8m0fnu", "", dtype{"F8_E8M0", 1}},
		{"float4_e2m1fn_x2", "", dtype{"F4", 1}},
	} {
		if match(row) {
			return row.dtype
		}
	}
	return dtype{}
}

// describe returns the dtype and shape as safetensors would record them. It
// may change shape in place.
func (d dtype) describe(shape []uint64, bigEndian bool) (string, []uint64) {
	switch {
	case d.name == "F4" && len(shape) == 0:
		return d.name, []uint64{2}
	case d.name == "F4": // torch counts pairs of values
		shape[len(shape)-1] *= 2
	case bigEndian && d.size > 1:
		return d.name + "_BE", shape
	}
	return d.name, shape
}
