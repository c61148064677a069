package containertest

import (
	"fmt"
	"strings"
	"testing"

	"mstore/internal/scan/array"
)

// Describe returns each tensor's name, dtype, shape and bytes, as text to compare.
func Describe(file string, tensors ...array.Tensor) string {
	var lines []string
	for _, t := range tensors {
		lines = append(lines, fmt.Sprintf("%s %s %v %s", t.Name, t.DType, t.Shape, file[t.Offset:][:t.Size]))
	}
	return strings.Join(lines, "; ")
}

// WantSound demands tensors that lie in the file in order, fit their shapes, and have names of their own.
func WantSound(t *testing.T, file string, tensors ...array.Tensor) {
	t.Helper()
	end, used := int64(0), map[string]bool{}
	for _, tensor := range tensors {
		size, ok := array.Size(tensor.DType, tensor.Shape)
		if !ok || size != tensor.Size || tensor.Offset < end || size > int64(len(file))-tensor.Offset || used[tensor.Name] {
			t.Fatalf("got %+v from %q", tensor, file)
		}
		end, used[tensor.Name] = tensor.Offset+size, true
	}
}
