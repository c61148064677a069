package main

import (
	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A lane is one message on its way through the rounds.
type lane struct {
	state      operand.Mem // eight words, in the order that the instructions want
	data       reg.Register
	abef, cdgh reg.VecVirtual
	words      [4]reg.VecVirtual // the last sixteen of the schedule
}

// pair writes the block function for two messages, by the SHA extensions.
func pair(constants, bigEndian operand.Mem) {
	asm.TEXT("pairBlocks", attr.NOSPLIT, "func(a, b *[8]uint32, p, q *byte, n int)")
	asm.Pragma("noescape")
	lanes, n := []*lane{newLane("a", "p"), newLane("b", "q")}, param("n")
	asm.Label("block")
	for group := range 16 {
		for _, l := range lanes {
			l.schedule(group, bigEndian)
		}
		for _, l := range lanes {
			l.rounds(group, constants)
		}
	}
	for _, l := range lanes {
		l.finishBlock()
	}
	asm.DECQ(n)
	asm.JNZ(operand.LabelRef("block"))
	asm.RET()
}

func newLane(state, data string) *lane {
	l := &lane{state: operand.Mem{Base: param(state)}, data: param(data), abef: asm.XMM(), cdgh: asm.XMM()}
	for i := range l.words {
		l.words[i] = asm.XMM()
	}
	asm.VMOVDQU(l.state, l.abef)
	asm.VMOVDQU(l.state.Offset(16), l.cdgh)
	return l
}

// schedule works out the four words that a group of rounds takes.
func (l *lane) schedule(group int, bigEndian operand.Mem) {
	w := func(i int) reg.VecVirtual { return l.words[(group+i)%4] }
	if group < 4 {
		asm.VMOVDQU(operand.Mem{Base: l.data, Disp: 16 * group}, w(0))
		asm.VPSHUFB(bigEndian, w(0), w(0))
		return
	}
	seventhLast := asm.XMM()
	asm.SHA256MSG1(w(1), w(0))
	asm.VPALIGNR(operand.U8(4), w(2), w(3), seventhLast)
	asm.VPADDD(seventhLast, w(0), w(0))
	asm.SHA256MSG2(w(3), w(0))
}

func (l *lane) rounds(group int, constants operand.Mem) {
	asm.VPADDD(constants.Offset(16*group), l.words[group%4], reg.X0)
	asm.SHA256RNDS2(reg.X0, l.abef, l.cdgh)
	asm.VPUNPCKHQDQ(reg.X0, reg.X0, reg.X0)
	asm.SHA256RNDS2(reg.X0, l.cdgh, l.abef)
}

func (l *lane) finishBlock() {
	for i, half := range []reg.VecVirtual{l.abef, l.cdgh} {
		asm.VPADDD(l.state.Offset(16*i), half, half)
		asm.VMOVDQU(half, l.state.Offset(16*i))
	}
	asm.PREFETCHT0(operand.Mem{Base: l.data, Disp: 1024})
	asm.ADDQ(operand.U8(64), l.data)
}
