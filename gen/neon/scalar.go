package main

import "fmt"

// A gpr is a general register.
type gpr struct{ reg }

func (r gpr) String() string { return fmt.Sprint("R", r.n()) }

// scalar emits an instruction that lacks its destination, and returns a new register that is that.
func scalar(format string, args ...any) gpr {
	r := gpr{reg{variable: &variable{count: 1}}}
	emit(format+", %v", append(args, r)...)
	return r
}

func advance(r gpr, by int) { emit("ADD $%d, %v", by, r) }

// bitField returns width bits of r, from bit low on.
func bitField(r gpr, low, width int) gpr { return scalar("UBFX $%d, %v, $%d", low, r, width) }

func trailingZeros(r gpr) gpr { return scalar("CLZ %v", scalar("RBIT %v", r)) }

// clearLowest clears the lowest set bit of r, and sets the flags by what is left.
func clearLowest(r gpr) { emit("ANDS %v, %v", scalar("SUB $1, %v", r), r) }

// table writes out a table that the kernels share.
func table(name string, data []byte) {
	assembly.WriteByte('\n')
	for i := 0; i < len(data); i += 8 {
		fmt.Fprintf(&assembly, "DATA %s<>+%d(SB)/8, $0x%016x\n", name, i, le.Uint64(data[i:]))
	}
	fmt.Fprintf(&assembly, "GLOBL %s<>(SB), RODATA|NOPTR, $%d\n", name, len(data))
}

func addressOf(table string) gpr { return scalar("MOVD $%s<>(SB)", table) }
