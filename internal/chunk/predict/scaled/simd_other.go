//go:build !amd64 || noasm

package scaled

// A rounding does nothing here, so every code is looked up.
type rounding struct{}

func (*rounding) prepare(*recipe) {}

func (*rounding) group([]byte, []float32, *group) (done int) { return 0 }

func (*rounding) columns(_ []byte, _, _, _ []float32) (done int) { return 0 }

func packNibbles([]byte, order) (done int) { return 0 }
