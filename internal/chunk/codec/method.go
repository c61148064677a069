package codec

import "fmt"

// Method says how a payload is coded. It is the low six bits of the first byte.
type Method uint8

// The methods. Their values are part of the payload format: the next ones belong to predictors.
const (
	methodRaw Method = iota
	methodRepeat
	methodZstd
	methodEntropy
	methodPlanes
	methodFloats
	methodSame
	methodPatch
	methodSparse
	methodGrid
	methodXOR
	methodGrown
	numMethods

	methodBits = 6
	noMethod   = Method(1<<methodBits - 1)
)

var methodNames = [numMethods]string{
	"raw", "repeat", "zstd", "entropy", "planes", "floats", "same", "patch", "sparse", "grid", "xor", "grown",
}

// Methods returns every method that a Coder decodes.
func Methods() []Method {
	all := make([]Method, numMethods)
	for m := range numMethods {
		all[m] = m
	}
	return all
}

// MethodOf returns a payload's method. That of an empty payload is not among Methods.
func MethodOf(payload []byte) Method {
	if len(payload) == 0 {
		return noMethod
	}
	return Method(payload[0]) & noMethod
}

// String returns the method's name in docs/codec.md.
func (m Method) String() string {
	if m >= numMethods {
		return fmt.Sprintf("method(%d)", uint8(m))
	}
	return methodNames[m]
}

// UsesBase reports whether decoding needs the base that Encode was given.
func (m Method) UsesBase() bool { return m >= methodSame && m <= methodGrown }

// InPlace reports whether Decode accepts one slice as both dst and base, given
// that chunk and base have the same type and length. These methods touch only
// the values that changed, and cost far less than a dense decode.
func (m Method) InPlace() bool { return m >= methodSame && m <= methodSparse }

// A widening is the top two bits of a payload's first byte. If it is not zero,
// the payload codes a chunk of a narrower type, which is then converted.
type widening uint8

const (
	asCoded widening = iota
	widenBF16ToF32
	widenF16ToF32
	widenBF16ToF16
)

var widenings = [...]struct{ from, to Type }{
	widenBF16ToF32: {BF16, F32},
	widenF16ToF32:  {F16, F32},
	widenBF16ToF16: {BF16, F16},
}

// typePair is the byte that names a delta's own type and its base's. It is zero
// for anything but floats, whose bases are taken as they are.
func typePair(own, base Type) byte {
	if !own.IsFloat() {
		return 0
	}
	return byte(own<<4 | base)
}

// Valid reports whether the method is one of [Methods].
func (m Method) Valid() bool { return m < numMethods }

// Nests reports whether a payload of the method holds payloads of other methods.
func (m Method) Nests() bool { return m == methodGrown }
