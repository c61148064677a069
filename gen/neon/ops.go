package main

import "fmt"

// An op is a vector instruction of baseline ARMv8-A, on whole registers. Its lanes have the size of its first source.
type op struct {
	name  string // Go's mnemonic, or Arm's if there are bits
	bits  uint32 // the encoding with every field zero, if Go's assembler lacks the instruction
	fixed int    // the size of its lanes, if it has no field for that
}

var (
	add        = op{name: "VADD"}
	sub        = op{name: "VSUB"}
	addPairs   = op{name: "VADDP"}
	least      = op{name: "VUMIN"}
	equal      = op{name: "VCMEQ"}
	evens      = op{name: "VUZP1"}
	odds       = op{name: "VUZP2"}
	zipFirst   = op{name: "VZIP1"}
	zipSecond  = op{name: "VZIP2"}
	onesCount  = op{name: "VCNT", fixed: 1}
	and        = op{name: "VAND", fixed: 1}
	or         = op{name: "VORR", fixed: 1}
	xor        = op{name: "VEOR", fixed: 1}
	takeIf     = op{name: "VBIT", fixed: 1} // the first source's bits where the second's are set
	takeUnless = op{name: "VBIF", fixed: 1}

	andNot      = op{"bic", 0x4e601c00, 1}
	negate      = op{"neg", 0x6e20b800, 0}
	subToZero   = op{"uqsub", 0x6e202c00, 0}
	mul         = op{"mul", 0x4e209c00, 0}
	addProduct  = op{"mla", 0x4e209400, 0}
	subProduct  = op{"mls", 0x6e209400, 0}
	shiftBy     = op{"ushl", 0x6e204400, 0} // by the low byte of a lane: up if that is positive, down if negative
	above       = op{"cmhi", 0x6e203400, 0}
	atLeast     = op{"cmhs", 0x6e203c00, 0}
	aboveSigned = op{"cmgt", 0x4e203400, 0}
	mostSigned  = op{"smax", 0x4e206400, 0}
	signBits    = op{"cls", 0x4e204800, 0} // how many bits after the sign bit equal it
	toFloat     = op{"ucvtf", 0x6e21d800, 4}
	truncate    = op{"fcvtzu", 0x6ea1b800, 4}
	divFloat    = op{"fdiv", 0x6e20fc00, 4}
	subFloat    = op{"fsub", 0x4ea0d400, 4}
)

// of returns the result in a new register.
func (o op) of(sources ...vec) vec { return o.into(newVec(sources[0].size), sources...) }

// into puts the result in d, which some instructions also read.
func (o op) into(d vec, sources ...vec) vec {
	size := sources[0].size
	if o.fixed > 0 {
		size = o.fixed
	}
	vs := each(append([]vec{d}, sources...), func(v vec) vec { return v.as(size) })
	switch {
	case o.bits == 0 && len(sources) == 1:
		emit("%s %v, %v", o.name, vs[1], vs[0])
	case o.bits == 0:
		emit("%s %v, %v, %v", o.name, vs[2], vs[1], vs[0])
	case o.fixed > 0:
		encode(o.name, o.bits, "", arm(vs...)...)
	default:
		encode(o.name, o.bits|vs[0].sizeField(), "", arm(vs...)...)
	}
	return d
}

// A word is an instruction that is encoded here. Its registers go to the fields at bits 0, 5 and 16.
type word struct {
	name, last string // what comes before and after the registers in Arm's syntax
	bits       uint32
	regs       []view
}

func encode(name string, bits uint32, last string, regs ...view) {
	emit("%v", word{name, last, bits, regs})
}

func (w word) variables() (all []*variable) {
	for _, r := range w.regs {
		all = append(all, r.variable)
	}
	return all
}

// String gives the instruction in a comment too, as a disassembler prints it.
func (w word) String() string {
	text, separator := w.name, " "
	for i, r := range w.regs {
		w.bits |= uint32(r.n()) << [...]int{0, 5, 16}[i]
		text, separator = text+separator+r.String(), ", "
	}
	return fmt.Sprintf("WORD $0x%08x // %s%s", w.bits, text, w.last)
}

func (v vec) sizeField() uint32 { return uint32(v.log()) << 22 }

// inArm spells the low length bytes of v as Arm does.
func (v vec) inArm(length int) view {
	return view{v.reg, fmt.Sprintf("v%%d.%d%c", length/v.size, "bhsd"[v.log()])}
}

func arm(vs ...vec) (views []view) {
	for _, v := range vs {
		views = append(views, v.inArm(16))
	}
	return views
}

func shift(name string, d, v vec, n int) vec {
	emit("%s $%d, %v, %v", name, n, v, d.as(v.size))
	return d
}

func shl(v vec, n int) vec       { return shift("VSHL", newVec(v.size), v, n) }
func shr(v vec, n int) vec       { return shift("VUSHR", newVec(v.size), v, n) }
func addShr(d, v vec, n int) vec { return shift("VUSRA", d, v, n) }

// insertShl and insertShr shift v, and keep the bits of d that this would leave empty.
func insertShl(d, v vec, n int) vec { return shift("VSLI", d, v, n) }
func insertShr(d, v vec, n int) vec { return shift("VSRI", d, v, n) }

// negative returns all ones in the lanes whose top bit is set.
func negative(v vec) vec {
	d := newVec(v.size)
	encode("cmlt", 0x4e20a800|v.sizeField(), ", #0", arm(d, v)...)
	return d
}

// sumPairs returns the sum of every two lanes, in a lane of twice the size.
func sumPairs(v vec) vec {
	d := newVec(2 * v.size)
	encode("uaddlp", 0x6e202800|v.sizeField(), "", arm(d, v)...)
	return d
}

// The instructions below change the size of lanes, so they read or write only
// half of the register that has the narrow ones. Bit 30 picks the second half.

func encodeHalf(half int, name string, bits uint32, last string, regs ...view) {
	encode(name+[...]string{"", "2"}[half], bits|uint32(half)<<30, last, regs...)
}

func (v vec) armHalf(half int) view { return v.inArm(8 << half) }

// addSigned returns wide plus the signed lanes in one half of v.
func addSigned(wide, v vec, half int) vec {
	d := newVec(wide.size)
	encodeHalf(half, "saddw", 0x0e201000|v.sizeField(), "", d.inArm(16), wide.inArm(16), v.armHalf(half))
	return d
}

// widenSigned returns the signed lanes in one half of v, at twice the size.
func widenSigned(v vec, half int) vec {
	d := newVec(2 * v.size)
	encodeHalf(half, "sshll", 0x0f00a400|uint32(8*v.size)<<16, ", #0", d.inArm(16), v.armHalf(half))
	return d
}

// underSign returns, for each 16-bit lane of two vectors, the eight bits below its top one.
func underSign(two ...vec) vec {
	d := newVec(1)
	for half, v := range two {
		encodeHalf(half, "addhn", 0x0e204000, "", d.armHalf(half), v.as(2).inArm(16), v.as(2).inArm(16))
	}
	return d
}

// fromF16 converts one half of v to F32.
func fromF16(v vec, half int) vec {
	d := newVec(4)
	encodeHalf(half, "fcvtl", 0x0e217800, "", d.inArm(16), v.armHalf(half))
	return d
}

// toF16 rounds two vectors of F32.
func toF16(two ...vec) vec {
	d := newVec(2)
	for half, v := range two {
		encodeHalf(half, "fcvtn", 0x0e216800, "", d.armHalf(half), v.inArm(16))
	}
	return d
}

// loadEntry returns vector number index of a table.
func loadEntry(table, index gpr) vec {
	d := newVec(1)
	encode("ldr", 0x3ce07800, ", lsl #4]", view{d.reg, "q%d"}, view{table.reg, "[x%d"}, view{index.reg, "x%d"})
	return d
}
