package codec

// Valid reports whether the method is one of [Methods].
func (m Method) Valid() bool { return m < numMethods }

// Nests reports whether a payload of the method holds payloads of other methods.
func (m Method) Nests() bool { return m == methodGrown }

// AppendRaw appends the payload that is just the bytes.
func AppendRaw(dst, data []byte) []byte { return appendRaw(dst, data) }
