package view

import (
	"encoding/binary"

	"mstore/internal/lib/work"
)

// A tile holds tileRows runs of the source, of tileBytes each. It fits the first-level cache whatever
// the strides are, whereas rows that lie a power of two apart would evict each other.
const (
	tileRows  = 32
	tileBytes = 512
)

type tile [tileRows * tileBytes]byte

// transpose copies a matrix whose output rows follow along, which runs along the source, and whose columns follow across.
func (g *gatherer) transpose(dst []byte, offset int64, along step, across axis) {
	g.tile = work.Sized(g.tile, len(tile{}))
	t, width := (*tile)(g.tile), g.width
	for j := int64(0); j < across.count; j += tileRows {
		rows := min(tileRows, across.count-j)
		for i := int64(0); i < along.count; i += tileBytes / width {
			n := min(tileBytes/width, along.count-i)
			for r := range rows {
				g.run(t[r*tileBytes:][:n*width], offset+(j+r)*across.stride+i)
			}
			t.turn(dst[i*along.out+j*width:], int(along.out), int(rows), int(n), int(width))
		}
	}
}

// turn writes the tile's first n columns as rows of dst, a stride apart.
func (t *tile) turn(dst []byte, stride, rows, n, width int) {
	done := 0
	switch {
	case rows == tileRows && width == 2:
		for ; done+4 <= n; done += 4 {
			t.turn16(dst[done*stride:], stride, done)
		}
	case rows == tileRows && width == 4:
		for ; done+2 <= n; done += 2 {
			t.turn32(dst[done*stride:], stride, done)
		}
	}
	for i := done; i < n; i++ {
		out, in := dst[i*stride:][:rows*width], t[i*width:]
		switch width {
		case 1:
			for r := range out {
				out[r] = in[r*tileBytes]
			}
		case 2:
			for r := range rows {
				binary.LittleEndian.PutUint16(out[2*r:], binary.LittleEndian.Uint16(in[r*tileBytes:]))
			}
		default:
			for r := range rows {
				copy(out[r*width:][:width], in[r*tileBytes:])
			}
		}
	}
}

// turn16 writes four columns of 16-bit elements. It turns 4 x 4 of them at a time, in registers.
func (t *tile) turn16(dst []byte, stride, column int) {
	const halves, words = 0x0000ffff0000ffff, 0x00000000ffffffff
	le := binary.LittleEndian
	out0, out1 := (*[2 * tileRows]byte)(dst), (*[2 * tileRows]byte)(dst[stride:])
	out2, out3 := (*[2 * tileRows]byte)(dst[2*stride:]), (*[2 * tileRows]byte)(dst[3*stride:])
	in := (*[(tileRows-1)*tileBytes + 8]byte)(t[2*column:])
	for r := 0; r <= tileRows-4; r += 4 {
		rows := (*[3*tileBytes + 8]byte)(in[r*tileBytes:])
		a, b, c, d := le.Uint64(rows[:]), le.Uint64(rows[tileBytes:]), le.Uint64(rows[2*tileBytes:]), le.Uint64(rows[3*tileBytes:])
		swap := (a>>16 ^ b) & halves
		a, b = a^swap<<16, b^swap
		swap = (c>>16 ^ d) & halves
		c, d = c^swap<<16, d^swap
		swap = (a>>32 ^ c) & words
		le.PutUint64(out0[2*r:2*r+8], a^swap<<32)
		le.PutUint64(out2[2*r:2*r+8], c^swap)
		swap = (b>>32 ^ d) & words
		le.PutUint64(out1[2*r:2*r+8], b^swap<<32)
		le.PutUint64(out3[2*r:2*r+8], d^swap)
	}
}

// turn32 writes two columns of 32-bit elements.
func (t *tile) turn32(dst []byte, stride, column int) {
	le := binary.LittleEndian
	out0, out1 := (*[4 * tileRows]byte)(dst), (*[4 * tileRows]byte)(dst[stride:])
	in := (*[(tileRows-1)*tileBytes + 8]byte)(t[4*column:])
	for r := 0; r <= tileRows-2; r += 2 {
		rows := (*[tileBytes + 8]byte)(in[r*tileBytes:])
		a, b := le.Uint64(rows[:]), le.Uint64(rows[tileBytes:])
		le.PutUint64(out0[4*r:4*r+8], a<<32>>32|b<<32)
		le.PutUint64(out1[4*r:4*r+8], a>>32|b>>32<<32)
	}
}
