package main

import (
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

// octet writes the block function for eight messages, by AVX-512. A register holds
// the same word of each. At 256 bits it has three ports rather than two, and the clock stays up.
func octet(constants, bigEndian operand.Mem) {
	asm.TEXT("octetBlocks", attr.NOSPLIT, "func(state *[8][8]uint32, data *[8]*byte, n int)")
	asm.Pragma("noescape")
	saved, pointers, n := operand.Mem{Base: param("state")}, operand.Mem{Base: param("data")}, param("n")
	var data [8]operand.Mem
	var state [8]reg.VecVirtual
	offset, swap := asm.GP64(), asm.YMM()
	for i := range 8 {
		data[i], state[i] = operand.Mem{Base: asm.GP64(), Index: offset, Scale: 1}, asm.YMM()
		asm.MOVQ(pointers.Offset(8*i), data[i].Base)
		asm.VMOVDQU32(saved.Offset(32*i), state[i])
	}
	asm.XORQ(offset, offset)
	asm.VBROADCASTI32X4(bigEndian, swap)

	asm.Label("block")
	var words []reg.VecVirtual
	for i := range 64 {
		if i >= 16 {
			words = append(words, nextWord(words[i-16:]))
		} else if i%4 == 0 {
			words = append(words, loadWords(data, 4*i, swap)...)
		}
		state = round(state, words[i], constants.Offset(4*i))
	}
	for i, word := range state {
		asm.VPADDD(saved.Offset(32*i), word, word)
		asm.VMOVDQU32(word, saved.Offset(32*i))
		asm.PREFETCHT0(data[i].Offset(256))
	}
	asm.ADDQ(operand.U8(64), offset)
	asm.DECQ(n)
	asm.JNZ(operand.LabelRef("block"))
	asm.VZEROUPPER()
	asm.RET()
}

// loadWords reads four words of each message, and transposes them.
func loadWords(data [8]operand.Mem, at int, swap reg.Register) []reg.VecVirtual {
	var rows [4]reg.VecVirtual
	for i := range rows {
		rows[i] = asm.YMM()
		asm.VBROADCASTI32X4(data[i].Offset(at), rows[i])
		asm.VINSERTI32X4(operand.U8(1), data[i+4].Offset(at), rows[i], rows[i])
		asm.VPSHUFB(swap, rows[i], rows[i])
	}
	var words []reg.VecVirtual
	for _, interleave := range []func(...operand.Op){asm.VPUNPCKLDQ, asm.VPUNPCKHDQ} {
		front, back, first := asm.YMM(), asm.YMM(), asm.YMM()
		interleave(rows[1], rows[0], front)
		interleave(rows[3], rows[2], back)
		asm.VPUNPCKLQDQ(back, front, first)
		asm.VPUNPCKHQDQ(back, front, front)
		words = append(words, first, front)
	}
	return words
}

// nextWord extends the schedule from its last sixteen words, in place of the oldest.
func nextWord(w []reg.VecVirtual) reg.VecVirtual {
	asm.VPADDD(sigma(w[1], 7, 18, 3, asm.VPSRLD), w[0], w[0])
	asm.VPADDD(w[9], w[0], w[0])
	asm.VPADDD(sigma(w[14], 17, 19, 10, asm.VPSRLD), w[0], w[0])
	return w[0]
}

// round returns the registers in their next roles. After eight, each has its first role again.
func round(s [8]reg.VecVirtual, word reg.Register, constant operand.Mem) [8]reg.VecVirtual {
	a, b, c, d, e, f, g, h := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
	asm.VPADDD_BCST(constant, h, h)
	asm.VPADDD(word, h, h)
	asm.VPADDD(logic(choose, e, f, g), h, h)
	asm.VPADDD(sigma(e, 6, 11, 25, asm.VPRORD), h, h)
	asm.VPADDD(h, d, d)
	asm.VPADDD(logic(majority, a, b, c), h, h)
	asm.VPADDD(sigma(a, 2, 13, 22, asm.VPRORD), h, h)
	return [8]reg.VecVirtual{h, a, b, c, d, e, f, g}
}

// sigma is the parity of x rotated by i, rotated by j, and moved by k.
func sigma(x reg.Register, i, j, k operand.U8, move func(...operand.Op)) reg.Register {
	p, q, r := asm.YMM(), asm.YMM(), asm.YMM()
	asm.VPRORD(i, x, p)
	asm.VPRORD(j, x, q)
	move(k, x, r)
	asm.VPTERNLOGD(parity, r, q, p)
	return p
}

func logic(table operand.U8, x, y, z reg.Register) reg.Register {
	out := asm.YMM()
	asm.VMOVDQA32(x, out)
	asm.VPTERNLOGD(table, z, y, out)
	return out
}
