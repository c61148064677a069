package codec

import (
	"math"

	"mstore/internal/chunk/ggml"
)

// Type says how a chunk's bytes are laid out. Its values are part of the
// payload format and of the sync protocol: new ones go at the end.
type Type uint8

// The layouts. Dtypes that differ only in meaning, such as I32 and U32, share one.
const (
	Bytes Type = iota // opaque
	BF16
	F16
	F32
	F64
	FP8
	Int8
	Int16
	Int32
	Int64

	// GGUF's block-quantised layouts, which only TypeOf hands out.
	blockQ40
	blockQ41
	blockQ50
	blockQ51
	blockQ80
	blockQ81
	blockQ2K
	blockQ3K
	blockQ4K
	blockQ5K
	blockQ6K
	blockQ8K
	blockIQ2XXS
	blockIQ2XS
	blockIQ2S
	blockIQ3XXS
	blockIQ3S
	blockIQ1S
	blockIQ1M
	blockIQ4XS
	blockTQ1
	blockTQ2
	blockMXFP4
	blockNVFP4

	numTypes
)

// A record is the repeating unit of a layout: an element or a quantised block.
// The count bytes from offset on each have statistics of their own (the bytes
// of a number, a block's scales); the others are alike.
type record struct{ size, offset, count int }

type typeLayout struct {
	name string
	record
}

// blockLayout describes a GGUF type whose scales take count bytes from offset on.
func blockLayout(name string, offset, count int) typeLayout {
	return typeLayout{name, record{ggml.ByName(name).Bytes, offset, count}}
}

var layouts = [numTypes]typeLayout{
	Bytes:       {"bytes", record{1, 0, 0}},
	BF16:        {"BF16", record{2, 0, 2}},
	F16:         {"F16", record{2, 0, 2}},
	F32:         {"F32", record{4, 0, 4}},
	F64:         {"F64", record{8, 0, 8}},
	FP8:         {"F8", record{1, 0, 0}},
	Int8:        {"I8", record{1, 0, 0}},
	Int16:       {"I16", record{2, 0, 2}},
	Int32:       {"I32", record{4, 0, 4}},
	Int64:       {"I64", record{8, 0, 8}},
	blockQ40:    blockLayout("Q4_0", 0, 2),
	blockQ41:    blockLayout("Q4_1", 0, 4),
	blockQ50:    blockLayout("Q5_0", 0, 2),
	blockQ51:    blockLayout("Q5_1", 0, 4),
	blockQ80:    blockLayout("Q8_0", 0, 2),
	blockQ81:    blockLayout("Q8_1", 0, 4),
	blockQ2K:    blockLayout("Q2_K", 80, 4),
	blockQ3K:    blockLayout("Q3_K", 108, 2),
	blockQ4K:    blockLayout("Q4_K", 0, 4),
	blockQ5K:    blockLayout("Q5_K", 0, 4),
	blockQ6K:    blockLayout("Q6_K", 208, 2),
	blockQ8K:    blockLayout("Q8_K", 0, 4),
	blockIQ2XXS: blockLayout("IQ2_XXS", 0, 2),
	blockIQ2XS:  blockLayout("IQ2_XS", 0, 2),
	blockIQ2S:   blockLayout("IQ2_S", 0, 2),
	blockIQ3XXS: blockLayout("IQ3_XXS", 0, 2),
	blockIQ3S:   blockLayout("IQ3_S", 0, 2),
	blockIQ1S:   blockLayout("IQ1_S", 0, 2),
	blockIQ1M:   blockLayout("IQ1_M", 48, 8),
	blockIQ4XS:  blockLayout("IQ4_XS", 0, 4),
	blockTQ1:    blockLayout("TQ1_0", 52, 2),
	blockTQ2:    blockLayout("TQ2_0", 64, 2),
	blockMXFP4:  blockLayout("MXFP4", 0, 1),
	blockNVFP4:  blockLayout("NVFP4", 0, 4),
}

// TypeOf returns the layout of a safetensors or GGUF dtype, and Bytes for a
// name that it does not know.
func TypeOf(dtype string) Type {
	switch dtype {
	case "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return FP8
	case "U8", "BOOL":
		return Int8
	case "U16":
		return Int16
	case "U32":
		return Int32
	case "U64", "C64":
		return Int64
	case "IQ4_NL", "Q1_0", "Q2_0":
		return blockQ40
	}
	for t := range numTypes {
		if layouts[t].name == dtype {
			return t
		}
	}
	return Bytes
}

// Valid reports whether this build knows t.
func (t Type) Valid() bool { return t < numTypes }

// String names the layout after one of its dtypes.
func (t Type) String() string {
	if !t.Valid() {
		return "unknown"
	}
	return layouts[t].name
}

// Width returns the bytes in an element; 1 for Bytes and for block types.
func (t Type) Width() int {
	if t >= blockQ40 {
		return 1
	}
	return layouts[t].size
}

// IsFloat reports whether t is BF16, F16 or F32. A chunk of any of these can
// be the base of any other.
func (t Type) IsFloat() bool { return t >= BF16 && t <= F32 }

// Float32At returns element i of a BF16, F16 or F32 chunk.
func (t Type) Float32At(chunk []byte, i int) float32 {
	return math.Float32frombits(t.widen(t.load(chunk, i)))
}

// load returns the bits of element i of a float chunk.
func (t Type) load(chunk []byte, i int) uint32 {
	if t == F32 {
		return le.Uint32(chunk[4*i:])
	}
	return uint32(le.Uint16(chunk[2*i:]))
}

// store sets the bits of element i of a float chunk.
func (t Type) store(chunk []byte, i int, x uint32) {
	if t == F32 {
		le.PutUint32(chunk[4*i:], x)
	} else {
		le.PutUint16(chunk[2*i:], uint16(x))
	}
}
