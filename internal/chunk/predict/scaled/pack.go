package scaled

import (
	"encoding/binary"

	"mstore/internal/chunk/predict"
)

// An order says where codes lie in the bytes. The values are part of the format.
type order uint8

const (
	lowFirst    order = iota // one after another, from the low bits of each byte up
	highFirst                // bitsandbytes': 4 bits each, the first in the high half of its byte
	evensFirst               // AWQ's: 4 bits each, and a 32-bit word has codes 0, 2, 4, 6, 1, 3, 5 and 7
	downColumns              // GPTQ's: a 32-bit word has one column's codes from rows that follow each other
	numOrders
)

func (o order) allows(bits int) bool {
	switch o {
	case lowFirst:
		return bits >= 2 && bits <= 8
	case downColumns:
		return bits == 2 || bits == 4 || bits == 8
	}
	return bits == 4
}

// unit returns how many codes are packed together, which fill whole bytes.
func (o order) unit(bits int, cols int64) int64 {
	if o == downColumns {
		return int64(32/bits) * cols
	}
	return 8
}

// place returns how many codes come before the one of position p.
func (o order) place(p int64, bits int, cols int64) int64 {
	switch o {
	case highFirst:
		return p ^ 1
	case evensFirst:
		return p&^7 | p&1<<2 | p&7>>1
	case downColumns:
		perWord, row := int64(32/bits), p/cols
		return (row/perWord*cols+p%cols)*perWord + row%perWord
	}
	return p
}

// pack packs whole units of codes, which have a byte each. It overwrites them.
func (q *quantiser) pack(codes []byte, r *recipe) []byte {
	if r.order == downColumns {
		q.turned = resize(q.turned, len(codes))
		perWord, cols := 32/r.bits, int(r.cols)
		for row := range len(codes) / cols {
			words := q.turned[row/perWord*perWord*cols+row%perWord:]
			for i, code := range codes[row*cols:][:cols] {
				words[i*perWord] = code
			}
		}
		codes = q.turned
	}
	if r.bits == 8 {
		return codes
	}
	const bytes, pairs, fours = 0x0101010101010101, 0x00ff00ff00ff00ff, 0x0000ffff0000ffff
	done := 0
	if r.bits == 4 {
		done = packNibbles(codes, r.order)
	}
	n, width, order := done/2, uint(r.bits)&7, r.order
	mask := uint64(1<<width-1) * bytes
	for i := done; i+8 <= len(codes); i += 8 {
		w := binary.LittleEndian.Uint64(codes[i:]) & mask
		first, second := w&pairs, w>>8&pairs
		switch order {
		case evensFirst:
			w = joinNibbles(first) | joinNibbles(second)<<16
		case highFirst:
			first, second = second, first
			fallthrough
		default:
			w = first | second<<width
			w = w&fours | w>>16&fours<<(2*width)
			w = w&0xffffffff | w>>32<<(4*width)
		}
		binary.LittleEndian.PutUint64(codes[n:], w)
		n += int(width)
	}
	return codes[:n]
}

// joinNibbles makes 16 bits of the four codes that are at every 16th bit of w.
func joinNibbles(w uint64) uint64 {
	w |= w >> 12
	return w&0xff | w>>24&0xff00
}

// unpack fills codes with those of a tensor from position start on.
func unpack(codes []byte, t *predict.Target, start int64, p packing, cols int64) error {
	if len(codes) == 0 {
		return nil
	}
	bits, unit := int64(p.bits), p.order.unit(p.bits, cols)
	first, end := start/unit*unit, ceilDiv(start+int64(len(codes)), unit)*unit
	if p.order == downColumns && start%cols+int64(len(codes)) <= cols { // a part of one row
		first = p.order.place(start, p.bits, cols) &^ 7
		end = first + int64(len(codes))*32/bits + 8
	}
	data, err := readBytes(t, first*bits/8, ceilDiv((end-first)*bits, 8))
	if err != nil {
		return err
	}
	data = append(data, 0)
	for i := range codes {
		at := (p.order.place(start+int64(i), p.bits, cols) - first) * bits
		codes[i] = byte((uint(data[at/8]) | uint(data[at/8+1])<<8) >> (at % 8) & (1<<bits - 1))
	}
	return nil
}
