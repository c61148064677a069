package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The truth tables of VPTERNLOGD.
const (
	parity   = operand.U8(0x96)
	choose   = operand.U8(0xca)
	majority = operand.U8(0xe8)
)

// A vector is the block function for several messages, by AVX-512. A register holds the same word of each.
type vector struct {
	lanes    int
	register func() reg.VecVirtual
}

func (v vector) write(name string, constants, bigEndian operand.Mem) {
	asm.TEXT(name, attr.NOSPLIT, fmt.Sprintf("func(state *[%d]uint32, data *[%d]*byte, n int)", 8*v.lanes, v.lanes))
	asm.Pragma("noescape")
	saved, pointers, n := operand.Mem{Base: param("state")}, operand.Mem{Base: param("data")}, param("n")
	var state [8]reg.VecVirtual
	offset, swap := asm.GP64(), v.register()
	for i := range state {
		state[i] = v.register()
		asm.VMOVDQU32(saved.Offset(4*v.lanes*i), state[i])
	}
	asm.XORQ(offset, offset)
	asm.VBROADCASTI32X4(bigEndian, swap)
	block := func(lane int) operand.Mem {
		start := asm.GP64()
		asm.MOVQ(pointers.Offset(8*lane), start)
		return operand.Mem{Base: start, Index: offset, Scale: 1}
	}

	asm.Label("block")
	var words []reg.VecVirtual
	for i := range 64 {
		if i >= 16 {
			words = append(words, v.nextWord(words[i-16:]))
		} else if i%4 == 0 {
			words = append(words, v.loadWords(block, 4*i, swap)...)
		}
		state = v.round(state, words[i], constants.Offset(4*i))
		if lane := i/2 - 16; i%2 == 0 && lane >= 0 && lane < v.lanes {
			asm.PREFETCHT0(block(lane).Offset(128))
		}
	}
	for i, word := range state {
		asm.VPADDD(saved.Offset(4*v.lanes*i), word, word)
		asm.VMOVDQU32(word, saved.Offset(4*v.lanes*i))
	}
	asm.ADDQ(operand.U8(64), offset)
	asm.DECQ(n)
	asm.JNZ(operand.LabelRef("block"))
	asm.VZEROUPPER()
	asm.RET()
}

// loadWords reads four words of each message, and transposes them.
func (v vector) loadWords(block func(lane int) operand.Mem, at int, swap reg.Register) []reg.VecVirtual {
	var rows [4]reg.VecVirtual
	for i := range rows {
		rows[i] = v.register()
		asm.VBROADCASTI32X4(block(i).Offset(at), rows[i])
		for part := 1; part < v.lanes/4; part++ {
			asm.VINSERTI32X4(operand.U8(part), block(i+4*part).Offset(at), rows[i], rows[i])
		}
		asm.VPSHUFB(swap, rows[i], rows[i])
	}
	var words []reg.VecVirtual
	for _, interleave := range []func(...operand.Op){asm.VPUNPCKLDQ, asm.VPUNPCKHDQ} {
		front, back, first := v.register(), v.register(), v.register()
		interleave(rows[1], rows[0], front)
		interleave(rows[3], rows[2], back)
		asm.VPUNPCKLQDQ(back, front, first)
		asm.VPUNPCKHQDQ(back, front, front)
		words = append(words, first, front)
	}
	return words
}

// nextWord extends the schedule from its last sixteen words, in place of the oldest.
func (v vector) nextWord(w []reg.VecVirtual) reg.VecVirtual {
	asm.VPADDD(v.sigma(w[1], 7, 18, 3, asm.VPSRLD), w[0], w[0])
	asm.VPADDD(w[9], w[0], w[0])
	asm.VPADDD(v.sigma(w[14], 17, 19, 10, asm.VPSRLD), w[0], w[0])
	return w[0]
}

// round returns the registers in their next roles. After eight, each has its first role again.
func (v vector) round(s [8]reg.VecVirtual, word reg.Register, constant operand.Mem) [8]reg.VecVirtual {
	a, b, c, d, e, f, g, h := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
	asm.VPADDD_BCST(constant, h, h)
	asm.VPADDD(word, h, h)
	asm.VPADDD(v.logic(choose, e, f, g), h, h)
	asm.VPADDD(v.sigma(e, 6, 11, 25, asm.VPRORD), h, h)
	asm.VPADDD(h, d, d)
	asm.VPADDD(v.logic(majority, a, b, c), h, h)
	asm.VPADDD(v.sigma(a, 2, 13, 22, asm.VPRORD), h, h)
	return [8]reg.VecVirtual{h, a, b, c, d, e, f, g}
}

// sigma is the parity of x rotated by i, rotated by j, and moved by k.
func (v vector) sigma(x reg.Register, i, j, k operand.U8, move func(...operand.Op)) reg.Register {
	p, q, r := v.register(), v.register(), v.register()
	asm.VPRORD(i, x, p)
	asm.VPRORD(j, x, q)
	move(k, x, r)
	asm.VPTERNLOGD(parity, r, q, p)
	return p
}

func (v vector) logic(table operand.U8, x, y, z reg.Register) reg.Register {
	out := v.register()
	asm.VMOVDQA32(x, out)
	asm.VPTERNLOGD(table, z, y, out)
	return out
}
