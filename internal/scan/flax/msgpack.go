package flax

import (
	"fmt"

	"mstore/internal/scan/cursor"
)

// A kind is a family of msgpack types.
type kind int

const (
	kindOther kind = iota // nil, a boolean, a float or a negative number
	kindUint
	kindString
	kindBinary
	kindExtension
	kindArray
	kindMap
)

// A token is the start of a value. The cursor stands at whatever it holds.
type token struct {
	kind      kind
	n         uint64 // a number's value, or else how many bytes, items or pairs follow
	extension byte
}

// maxTokens bounds the time that a file which is not flax's can take.
const maxTokens = 1 << 24

type decoder struct {
	*cursor.Cursor
	tokens int
}

func (d *decoder) token() (token, error) {
	d.tokens++
	if d.tokens > maxTokens {
		return token{}, fmt.Errorf("it has over %d values", maxTokens)
	}
	first, err := d.number(1)
	if err != nil {
		return token{}, err
	}
	t, width, ok := classify(byte(first))
	if !ok {
		return t, fmt.Errorf("it has no msgpack value at byte %d", d.Pos()-1)
	}
	if width > 0 {
		t.n, err = d.number(width)
	}
	if err != nil {
		return t, err
	}
	const int8Code, int64Code = 0xd0, 0xd3
	if int8Code <= first && first <= int64Code && t.n>>(8*width-1) != 0 {
		return token{kind: kindOther}, nil
	}
	if t.kind == kindExtension {
		code, err := d.number(1)
		t.extension = byte(code)
		return t, err
	}
	return t, nil
}

// classify reads a value's first byte. If width is not 0, n follows in so many bytes.
func classify(b byte) (t token, width int, ok bool) {
	switch {
	case b <= 0x7f:
		return token{kind: kindUint, n: uint64(b)}, 0, true
	case b <= 0x8f:
		return token{kind: kindMap, n: uint64(b - 0x80)}, 0, true
	case b <= 0x9f:
		return token{kind: kindArray, n: uint64(b - 0x90)}, 0, true
	case b <= 0xbf:
		return token{kind: kindString, n: uint64(b - 0xa0)}, 0, true
	case b <= 0xc3, b >= 0xe0:
		return token{kind: kindOther}, 0, b != 0xc1
	case b <= 0xc6:
		return token{kind: kindBinary}, 1 << (b - 0xc4), true
	case b <= 0xc9:
		return token{kind: kindExtension}, 1 << (b - 0xc7), true
	case b <= 0xcb:
		return token{kind: kindOther, n: 4 << (b - 0xca)}, 0, true
	case b <= 0xd3:
		return token{kind: kindUint}, 1 << ((b - 0xcc) % 4), true
	case b <= 0xd8:
		return token{kind: kindExtension, n: 1 << (b - 0xd4)}, 0, true
	case b <= 0xdb:
		return token{kind: kindString}, 1 << (b - 0xd9), true
	case b <= 0xdd:
		return token{kind: kindArray}, 2 << (b - 0xdc), true
	}
	return token{kind: kindMap}, 2 << (b - 0xde), true
}

// number reads a big-endian number of the given width.
func (d *decoder) number(width int) (n uint64, err error) {
	data, err := d.Next(width)
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n, err
}
