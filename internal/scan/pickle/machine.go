package pickle

import (
	"slices"
	"strconv"
	"strings"
)

// The opcodes that are read, under Python's names. The rest belong to the text
// protocol, to extension registries or to out-of-band buffers.
const (
	opMark            = '('
	opEmptyTuple      = ')'
	opStop            = '.'
	opPop             = '0'
	opPopMark         = '1'
	opDup             = '2'
	opBinBytes        = 'B'
	opShortBinBytes   = 'C'
	opBinFloat        = 'G'
	opInt             = 'I'
	opBinInt          = 'J'
	opBinInt1         = 'K'
	opLong            = 'L'
	opBinInt2         = 'M'
	opNone            = 'N'
	opBinPersID       = 'Q'
	opReduce          = 'R'
	opBinString       = 'T'
	opShortBinString  = 'U'
	opBinUnicode      = 'X'
	opEmptyList       = ']'
	opAppend          = 'a'
	opBuild           = 'b'
	opGlobal          = 'c'
	opAppends         = 'e'
	opBinGet          = 'h'
	opLongBinGet      = 'j'
	opBinPut          = 'q'
	opLongBinPut      = 'r'
	opSetItem         = 's'
	opTuple           = 't'
	opSetItems        = 'u'
	opEmptyDict       = '}'
	opProto           = 0x80
	opNewObj          = 0x81
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opLong4           = 0x8b
	opShortBinUnicode = 0x8c
	opBinUnicode8     = 0x8d
	opBinBytes8       = 0x8e
	opEmptySet        = 0x8f
	opAddItems        = 0x90
	opFrozenSet       = 0x91
	opNewObjEx        = 0x92
	opStackGlobal     = 0x93
	opMemoize         = 0x94
	opFrame           = 0x95
	opByteArray8      = 0x96
)

// machine is the state of one pickle's stack machine.
type machine struct {
	*Decoder
	stack      []Value
	marks      []int
	memo       []Value
	memoized   uint64 // slots in use, which is where MEMOIZE puts the next
	persistent []*Persistent
	opcodes    uint64
	containers int
}

func (m *machine) step(op byte) {
	if m.err != nil || m.stepScalar(op) || m.stepContainer(op) {
		return
	}
	switch op {
	case opProto:
		if version := m.uint(1); version > 5 {
			m.fail(ErrFormat, "protocol %d", version)
		}
	case opFrame:
		m.uint(8)
	case opMark:
		m.marks = append(m.marks, len(m.stack))
		m.checkStack()
	case opPop:
		m.pop()
	case opPopMark:
		m.popMarked()
	case opDup:
		m.push(m.top())
	case opBinPut:
		m.put(m.uint(1))
	case opLongBinPut:
		m.put(m.uint(4))
	case opMemoize:
		m.put(m.memoized)
	case opBinGet:
		m.get(m.uint(1))
	case opLongBinGet:
		m.get(m.uint(4))
	default:
		m.fail(ErrFormat, "opcode 0x%02x at byte %d", op, m.pos-1)
	}
}

// stepScalar runs op if it makes a value that holds no other.
func (m *machine) stepScalar(op byte) bool {
	var v Value = Opaque{}
	switch op {
	case opNone:
	case opBinFloat:
		m.read(8)
	case opShortBinBytes:
		m.counted(1)
	case opBinBytes:
		m.counted(4)
	case opBinBytes8, opByteArray8:
		m.counted(8)
	case opNewFalse:
		v = Int(0)
	case opNewTrue:
		v = Int(1)
	case opBinInt1:
		v = Int(m.uint(1))
	case opBinInt2:
		v = Int(m.uint(2))
	case opBinInt:
		v = Int(int32(m.uint(4)))
	case opLong1:
		v = long(m.counted(1))
	case opLong4:
		v = long(m.counted(4))
	case opInt, opLong:
		if n, err := strconv.ParseInt(strings.TrimSuffix(m.line(), "L"), 10, 64); err == nil {
			v = Int(n)
		}
	case opShortBinUnicode, opShortBinString:
		v = String(m.counted(1))
	case opBinUnicode, opBinString:
		v = String(m.counted(4))
	case opBinUnicode8:
		v = String(m.counted(8))
	case opGlobal:
		v = Global{Module: m.line(), Name: m.line()}
	case opStackGlobal:
		name, nameOK := m.pop().(String)
		module, moduleOK := m.pop().(String)
		if !nameOK || !moduleOK {
			m.fail(ErrFormat, "a global's name is not a string")
		}
		v = Global{Module: string(module), Name: string(name)}
	default:
		return false
	}
	m.push(v)
	return true
}

// long decodes a little-endian two's-complement integer.
func long(b []byte) Value {
	if len(b) > 8 {
		return Opaque{}
	}
	var n uint64
	for i, c := range b {
		n |= uint64(c) << (8 * i)
	}
	unused := 64 - 8*len(b)
	return Int(int64(n<<unused) >> unused)
}

// stepContainer runs op if it makes or changes a value that holds others.
func (m *machine) stepContainer(op byte) bool {
	switch op {
	case opEmptyTuple, opEmptyList, opEmptySet:
		m.pushNew(&Seq{})
	case opTuple1, opTuple2, opTuple3:
		m.pushNew(&Seq{Items: slices.Clone(m.popN(int(op-opTuple1) + 1))})
	case opTuple, opFrozenSet:
		m.pushNew(&Seq{Items: slices.Clone(m.popMarked())})
	case opEmptyDict:
		m.pushNew(&Dict{})
	case opNewObjEx:
		m.pop() // the keyword arguments
		fallthrough
	case opReduce, opNewObj:
		args := m.pop()
		m.pushNew(&Object{Func: m.pop(), Args: args})
	case opBinPersID:
		p := &Persistent{ID: m.pop()}
		m.persistent = append(m.persistent, p)
		m.pushNew(p)
	case opAppend:
		m.extend(m.popN(1))
	case opAppends, opAddItems:
		m.extend(m.popMarked())
	case opSetItem:
		m.assign(m.popN(2))
	case opSetItems:
		m.assign(m.popMarked())
	case opBuild:
		state := m.pop()
		if object, ok := m.top().(*Object); ok {
			object.State = state
		} else {
			m.fail(ErrFormat, "state for what is not an object")
		}
	default:
		return false
	}
	return true
}

func (m *machine) extend(items []Value) {
	switch target := m.top().(type) {
	case *Seq:
		target.Items = append(target.Items, items...)
	case *Object:
		target.Items = append(target.Items, items...)
	default:
		m.fail(ErrFormat, "items for what is not a list")
	}
}

func (m *machine) assign(pairs []Value) {
	var dict *Dict
	switch target := m.top().(type) {
	case *Dict:
		dict = target
	case *Object:
		dict = &target.Dict
	}
	if dict == nil || len(pairs)%2 != 0 {
		m.fail(ErrFormat, "entries that are unpaired or for what is not a dict")
		return
	}
	for i := 0; i < len(pairs); i += 2 {
		dict.Entries = append(dict.Entries, Entry{pairs[i], pairs[i+1]})
	}
}

func (m *machine) push(v Value) {
	m.stack = append(m.stack, v)
	m.checkStack()
}

func (m *machine) checkStack() {
	if len(m.stack)+len(m.marks) > maxStack {
		m.fail(ErrLimit, "over %d values on the stack", maxStack)
	}
}

func (m *machine) pushNew(container Value) {
	m.containers++
	if m.containers > maxContainers {
		m.fail(ErrLimit, "over %d containers", maxContainers)
	}
	m.push(container)
}

// peekN returns the top n values, or nil if fewer lie above the last mark.
func (m *machine) peekN(n int) []Value {
	floor := 0
	if len(m.marks) > 0 {
		floor = m.marks[len(m.marks)-1]
	}
	if len(m.stack)-n < floor {
		m.fail(ErrFormat, "stack underflow at byte %d", m.pos)
		return nil
	}
	return m.stack[len(m.stack)-n:]
}

// popN removes the top n values and returns them, valid until the next push.
func (m *machine) popN(n int) []Value {
	values := m.peekN(n)
	m.stack = m.stack[:len(m.stack)-len(values)]
	return values
}

func (m *machine) top() Value {
	if values := m.peekN(1); values != nil {
		return values[0]
	}
	return Opaque{}
}

func (m *machine) pop() Value {
	v := m.top()
	m.popN(1)
	return v
}

func (m *machine) popMarked() []Value {
	if len(m.marks) == 0 {
		m.fail(ErrFormat, "no mark at byte %d", m.pos)
		return nil
	}
	mark := m.marks[len(m.marks)-1]
	m.marks = m.marks[:len(m.marks)-1]
	return m.popN(len(m.stack) - mark)
}

// put stores the top value. Writers number slots in order, so tying the slot to
// the opcodes so far stops a few bytes from sizing a large memo.
func (m *machine) put(slot uint64) {
	if slot >= min(m.opcodes+256, maxMemo) {
		m.fail(ErrLimit, "memo slot %d", slot)
		return
	}
	for uint64(len(m.memo)) <= slot {
		m.memo = append(m.memo, nil)
	}
	if m.memo[slot] == nil {
		m.memoized++
	}
	m.memo[slot] = m.top()
}

func (m *machine) get(slot uint64) {
	if slot >= uint64(len(m.memo)) || m.memo[slot] == nil {
		m.fail(ErrFormat, "memo slot %d is empty", slot)
		return
	}
	m.push(m.memo[slot])
}
