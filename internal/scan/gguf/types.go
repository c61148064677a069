package gguf

// The metadata value types that need more than their width.
const (
	valueUint32 = 4
	valueString = 8
	valueArray  = 9
)

// valueWidth returns the bytes in a fixed-size metadata value, or else 0.
func valueWidth(kind uint32) uint64 {
	switch kind {
	case 0, 1, 7:
		return 1
	case 2, 3:
		return 2
	case 4, 5, 6:
		return 4
	case 10, 11, 12:
		return 8
	}
	return 0
}
