// Package codec codes chunks of tensors losslessly, alone or as deltas from a base.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var le = binary.LittleEndian

// MaxChunk is the length of the longest plain chunk.
const MaxChunk = 8 << 20

// ErrCorrupt is wrapped by every error of Decode.
var ErrCorrupt = errors.New("corrupt payload")

// Chunk is a run of a tensor's or a file's bytes.
type Chunk struct {
	Type Type
	Data []byte
}

// Method is the first byte of a payload.
type Method uint8

// Methods returns every method that this build decodes.
func Methods() []Method { return []Method{0, 1} }

// MethodOf returns the method of a payload.
func MethodOf(payload []byte) Method {
	if len(payload) == 0 {
		return 255
	}
	return Method(payload[0])
}

func (m Method) String() string { return fmt.Sprint("method ", uint8(m)) }

// UsesBase reports whether decoding needs the base.
func (m Method) UsesBase() bool { return false }

// InPlace reports whether Decode accepts the base as dst.
func (m Method) InPlace() bool { return false }

// MaxEncodedLen bounds the payload of an n-byte chunk.
func MaxEncodedLen(n int) int { return n + 1 }

// Coder holds scratch memory.
type Coder struct{}

// Encode appends plain's payload to dst.
func (c *Coder) Encode(dst []byte, plain, base Chunk) []byte {
	return append(append(dst, 0), plain.Data...)
}

// Decode fills dst from a payload.
func (c *Coder) Decode(dst, payload, base []byte) error {
	if len(payload) != len(dst)+1 || payload[0] != 0 {
		return ErrCorrupt
	}
	copy(dst, payload[1:])
	return nil
}
