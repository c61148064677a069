package main

import (
	"bytes"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"
)

// A variable is one register, or several vector registers in a row.
type variable struct {
	vector      bool
	count       int
	first, last int // the lines that it lives between
	number      int // of its first register, once allocate has run
}

// A reg is one of a variable's registers.
type reg struct {
	*variable
	index int
}

func (r reg) n() int                 { return r.number + r.index }
func (r reg) variables() []*variable { return []*variable{r.variable} }

// An operand is an argument of emit that names registers.
type operand interface{ variables() []*variable }

// A label is a place to branch to.
type label string

// A line is formatted last, when its operands have their registers.
type line struct {
	format string
	args   []any
}

// A kernel is the function that is being written. Its parameters and its result, if it has one, take 8 bytes each.
type kernel struct {
	name, signature string
	slots           []string // the names of the parameters, and then of the result
	setup, body     []line
	constants       map[[16]byte]vec
	labels          int
}

var (
	current         *kernel
	assembly, stubs bytes.Buffer
)

// begin starts a kernel, whose signature is given without the word func.
func begin(name, signature string) {
	current = &kernel{name: name, signature: signature, constants: map[[16]byte]vec{}}
	for field := range strings.SplitSeq(strings.Replace(signature[1:], ") (", ", ", 1), ", ") {
		current.slots = append(current.slots, strings.Fields(field)[0])
	}
}

func emit(format string, args ...any) { current.body = append(current.body, line{format, args}) }

// once moves what f emits to the start of the kernel, outside every loop.
func once(f func()) {
	body := current.body
	current.body = nil
	f()
	current.setup, current.body = append(current.setup, current.body...), body
}

func newLabel(name string) label {
	current.labels++
	return label(fmt.Sprint(name, current.labels))
}

const labelFormat = "\n%s:"

func (l label) here() { emit(labelFormat, l) }

// loop runs body once for every step of the parameter n, which is a positive multiple of step.
func loop(step int, body func()) {
	left, again := param("n"), newLabel("loop")
	again.here()
	body()
	emit("SUBS $%d, %v", step, left)
	emit("BGT %s", again)
}

func param(name string) gpr {
	slot := slices.Index(current.slots, name)
	if slot < 0 {
		log.Fatalf("%s has no parameter %s", current.name, name)
	}
	return scalar("MOVD %s+%d(FP)", name, 8*slot)
}

// finish returns the result, if there is one, and writes the kernel out.
func finish(result ...gpr) {
	k := current
	for _, r := range result {
		emit("MOVD %v, %s+%d(FP)", r, k.slots[len(k.slots)-1], 8*(len(k.slots)-1))
	}
	emit("RET")
	lines := append(k.setup, k.body...)
	allocate(lifetimes(lines))
	fmt.Fprintf(&stubs, "\n//go:noescape\nfunc %s%s\n", k.name, k.signature)
	fmt.Fprintf(&assembly, "\n// func %s%s\nTEXT ·%[1]s(SB), NOSPLIT, $0-%[3]d\n", k.name, k.signature, 8*len(k.slots))
	for _, l := range lines {
		if l.format != labelFormat {
			assembly.WriteByte('\t')
		}
		fmt.Fprintf(&assembly, l.format+"\n", l.args...)
	}
}

// lifetimes returns the variables in the order of their first lines. One that
// is set before a loop and used in it lives until the branch back.
func lifetimes(lines []line) (all []*variable) {
	seen, places := map[*variable]bool{}, map[label]int{}
	for i, l := range lines {
		for _, arg := range l.args {
			switch arg := arg.(type) {
			case operand:
				for _, v := range arg.variables() {
					if !seen[v] {
						seen[v], v.first, all = true, i, append(all, v)
					}
					v.last = i
				}
			case label:
				if l.format == labelFormat {
					places[arg] = i
				} else if start, back := places[arg]; back {
					for _, v := range all {
						if v.first < start && v.last > start {
							v.last = i
						}
					}
				}
			}
		}
	}
	return all
}

// R18 belongs to the platform, and R27 and up to Go's assembler and runtime.
// R16 and R17 belong to the linker, but only across calls, and no kernel makes one.
const (
	platformRegister = 18
	scalarRegisters  = 27
	vectorRegisters  = 32
)

// allocate gives each variable free registers. A result may take that of an operand which dies in its instruction.
func allocate(all []*variable) {
	holders := map[bool][]*variable{false: make([]*variable, scalarRegisters), true: make([]*variable, vectorRegisters)}
	holders[false][platformRegister] = &variable{last: math.MaxInt}
	for _, v := range all {
		file := holders[v.vector]
		busy := func(h *variable) bool { return h != nil && (h.last > v.first || h.first == v.first) }
		// Rows fill the file from the top, so that single registers do not break up the room for them.
		step := 1
		if v.count > 1 {
			v.number, step = len(file)-v.count, -v.count
		}
		for slices.ContainsFunc(file[v.number:][:v.count], busy) {
			if v.number += step; v.number < 0 || v.number == len(file) {
				log.Fatalf("%s runs out of registers at line %d", current.name, v.first)
			}
		}
		for i := range v.count {
			file[v.number+i] = v
		}
	}
}
