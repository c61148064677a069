// Package array has what the parsers of scheme 2 share: the sizes of dtypes, and
// the rules and limits for the names in one file.
package array

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// Limits on one tensor, and on all those of one file.
const (
	MaxName = 4096
	MaxRank = 64

	maxTensors   = 1 << 20
	maxListBytes = 128 << 20 // of all names and shapes
)

// A Tensor is a range of a file that holds one array in row-major order.
type Tensor struct {
	Name         string
	DType        string // safetensors' name, or one in its style
	Shape        []uint64
	Offset, Size int64
}

// Size returns the bytes that an array takes. It fails for an unknown dtype,
// over MaxRank dimensions, and a count of bits that does not fit an int64.
func Size(dtype string, shape []uint64) (size int64, ok bool) {
	total := dtypeBits(strings.TrimSuffix(dtype, "_BE"))
	if total == 0 || len(shape) > MaxRank {
		return 0, false
	}
	for _, dim := range shape {
		var carry uint64
		carry, total = bits.Mul64(total, dim)
		if carry != 0 || total > math.MaxInt64 {
			return 0, false
		}
	}
	return int64((total + 7) / 8), true
}

func dtypeBits(dtype string) uint64 {
	switch dtype {
	case "F4", "I4", "U4":
		return 4
	case "BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ":
		return 8
	case "I16", "U16", "F16", "BF16":
		return 16
	case "I32", "U32", "F32":
		return 32
	case "I64", "U64", "F64", "C64":
		return 64
	case "C128":
		return 128
	}
	return 0
}

// Names hands out the names of one weight set. The zero value has used none.
type Names struct {
	lastSuffix map[string]int // for each name in use
}

// Take returns name, with the first free suffix of ~2, ~3 and so on if it is in use. The empty name is "tensor".
func (n *Names) Take(name string) string {
	if n.lastSuffix == nil {
		n.lastSuffix = map[string]int{}
	}
	name = cmp.Or(name, "tensor")
	free := name
	for n.lastSuffix[free] > 0 {
		n.lastSuffix[name]++
		free = name + "~" + strconv.Itoa(n.lastSuffix[name])
	}
	n.lastSuffix[free] = 1
	return free
}

// A List collects the tensors of one file. The zero value is empty.
type List struct {
	Tensors []Tensor

	names Names
	bytes int
}

// Add appends t under a name of its own. It keeps no reference to t.Shape.
func (l *List) Add(t Tensor) error {
	l.bytes += len(t.Name) + 8*len(t.Shape)
	if len(l.Tensors) == maxTensors || l.bytes > maxListBytes {
		return fmt.Errorf("it has over %d tensors, or over %d bytes of their names and shapes", maxTensors, maxListBytes)
	}
	t.Name, t.Shape = l.names.Take(t.Name), append([]uint64{}, t.Shape...)
	l.Tensors = append(l.Tensors, t)
	return nil
}
