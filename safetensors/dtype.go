package safetensors

import (
	"math/bits"
	"strings"
)

// dtypeBits returns the width of one element, or 0 for an unknown dtype.
//
// Adding a dtype would refuse files that are accepted today, and so change how
// mstore hashes them: the list is closed.
func dtypeBits(dtype string) uint64 {
	switch dtype {
	case "F4":
		return 4
	case "F6_E2M3", "F6_E3M2":
		return 6
	case "BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return 8
	case "I16", "U16", "F16", "BF16":
		return 16
	case "I32", "U32", "F32":
		return 32
	case "C64", "F64", "I64", "U64":
		return 64
	}
	return 0
}

// KnownDType reports whether dtype is one of the 22 that version 0.8 of the format defines.
func KnownDType(dtype string) bool { return dtypeBits(dtype) != 0 }

// checkDType tells a dtype of the future from a misspelt one of today.
func checkDType(dtype string) error {
	if dtype == "" {
		return invalid("the dtype is empty")
	}
	upper := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' {
			return r - 'a' + 'A'
		}
		return r
	}, dtype)
	if upper != dtype && dtypeBits(upper) != 0 {
		return invalid("dtype %q must be written %q", dtype, upper)
	}
	return nil
}

// checkSize multiplies from the left as the reference reader does, so a zero
// dimension excuses an overflow after it but not one before it.
func (t *Tensor) checkSize() error {
	count := uint64(1)
	for _, dim := range t.Shape {
		var carry uint64
		carry, count = bits.Mul64(count, dim)
		if carry != 0 {
			return invalid("tensor %.200q has a shape that overflows 64 bits", t.Name)
		}
	}
	width := dtypeBits(t.DType)
	carry, total := bits.Mul64(count, width)
	switch {
	case width == 0:
		return nil
	case carry != 0:
		return invalid("tensor %.200q has a shape that overflows 64 bits", t.Name)
	case total%8 != 0:
		return invalid("tensor %.200q has %d %s values, which do not fill whole bytes", t.Name, count, t.DType)
	case total/8 != uint64(t.Size):
		return invalid("tensor %.200q has %d bytes, but its %d %s values need %d", t.Name, t.Size, count, t.DType, total/8)
	}
	return nil
}
