package codec

import (
	"encoding/binary"
	"math/bits"
)

// Symbols are coded by static rANS. Symbol i uses state i mod lanes, and all
// states share one stream of 16-bit words, in the order that a decoder going
// symbol by symbol needs them. A vector decoder therefore reads the same bytes.
const (
	stateLow    = 1 << 15 // states lie in [stateLow, stateLow<<16)
	minScale    = 5
	maxScale    = 12
	maxLanes    = 64
	vectorLanes = 32 // the fewest that the kernels take
)

// Every state costs about three bytes, so a stream gets as many as its length earns.
var laneCounts = [4]struct{ lanes, from int }{{1, 0}, {4, 1 << 10}, {vectorLanes, 1 << 12}, {maxLanes, 1 << 17}}

// A symbolEncoder turns symbols into a section of a payload.
type symbolEncoder struct {
	steps  [maxClasses * 256]step   // for portable code
	table  [maxClasses * 256]uint32 // for kernels: frequency<<16 | first slot
	states [maxLanes]uint32
	head   []byte
}

// A step codes a symbol with no division: x + first + x/frequency × others.
type step struct {
	inverse       uint64 // x/frequency is x×inverse >> (31+scale), for any x under limit
	limit         uint32 // a state this large gives up a word first
	first, others uint16 // the symbol's first slot, and how many slots are not its own
}

func newStep(start, freq uint32, scale int) step {
	return step{(1<<(31+scale)-1)/uint64(freq) + 1, freq << (31 - scale), uint16(start), uint16(1<<scale - freq)}
}

// encode codes syms, which h has counted, and destroys them: the words take
// their place, since no symbol yields more than one. The section is head and then words.
func (e *symbolEncoder) encode(v simd, syms []byte, h *histogram) (head, words []byte) {
	n, tables := len(syms)/2, h.merge()
	laneCode := len(laneCounts) - 1
	for n < laneCounts[laneCode].from {
		laneCode--
	}
	// A short stream gets few slots, which are quick to fill, but one for every
	// symbol. With vectorLanes the scale is at least 10, which the kernel's division needs.
	scale := min(max(bits.Len(uint(n))-2, min(bits.Len(uint(n)), 9), minScale), maxScale)
	if tables > 2 && n < 1<<16 {
		scale = min(scale, 10)
	}

	out := bitWriter{buf: append(e.head[:0], byte(laneCode<<6|(tables-1)<<3|(scale-minScale)))}
	var buf [256]share
	for k := range tables {
		w := h.class(k).weights()
		w.write(&out)
		var start uint32
		for _, s := range w.shares(&buf, scale) {
			e.table[256*k+int(s.sym)] = uint32(s.freq)<<16 | start
			e.steps[256*k+int(s.sym)] = newStep(start, uint32(s.freq), scale)
			start += uint32(s.freq)
		}
	}
	for k := tables; k < h.classes; k++ {
		copy(e.table[256*k:][:256], e.table[256*(tables-1):])
		copy(e.steps[256*k:][:256], e.steps[256*(tables-1):])
	}

	states := e.states[:laneCounts[laneCode].lanes]
	for i := range states {
		states[i] = stateLow
	}
	at, whole := len(syms), 0
	if v != portable && len(states) >= vectorLanes {
		whole = n &^ (len(states) - 1)
	}
	at = e.put(syms, whole, n, at, len(states), scale)
	words = syms[v.encodeSymbols(e, syms, whole, at, len(states), scale):]

	e.head = out.finish()
	for _, x := range states {
		e.head = le.AppendUint32(e.head, x)
	}
	e.head = binary.AppendUvarint(e.head, uint64(len(words)/2))
	return e.head, words
}

// put codes the symbols from first to end, last one first. It writes words
// downwards from buf[at], and returns where they start.
func (e *symbolEncoder) put(buf []byte, first, end, at, lanes, scale int) int {
	for end > first {
		if lanes >= groupLen && scale == maxScale && end%groupLen == 0 {
			end -= groupLen
			at -= e.putGroup((*[groupLen]uint32)(e.states[end&(lanes-1):]), (*groupWords)(buf[2*end:]), (*groupWords)(buf[at-2*groupLen:]))
			continue
		}
		end--
		s, state := &e.steps[le.Uint16(buf[2*end:])%(maxClasses*256)], &e.states[end&(lanes-1)&(maxLanes-1)]
		x := uint64(*state)
		le.PutUint16(buf[at-2:at:at], uint16(x))
		if uint32(x) >= s.limit {
			x, at = x>>16, at-2
		}
		*state = s.code(x, uint(scale))
	}
	return at
}

func (s *step) code(x uint64, scale uint) uint32 {
	return uint32(x + uint64(s.first) + x*s.inverse>>((31+scale)%64)*uint64(s.others))
}

// Portable code takes a long stream in groups of lanes. With arrays for slices
// and a constant scale, it checks no bounds and has registers enough.
const groupLen = vectorLanes

type groupWords = [2 * groupLen]byte

// putGroup is put for a group. It returns how many bytes it wrote at the end of words.
func (e *symbolEncoder) putGroup(states *[groupLen]uint32, syms, words *groupWords) int {
	_, _, _, _ = e.steps[0], states[0], syms[0], words[0] // one check for nil each, outside the loop
	at := len(words) - 2
	one := func(i int) {
		s, x := &e.steps[(uint(syms[2*i])|uint(syms[2*i+1])<<8)%(maxClasses*256)], uint64(states[i])
		words[at&62], words[at&62+1] = byte(x), byte(x>>8)
		if uint32(x) >= s.limit {
			x, at = x>>16, at-2
		}
		states[i] = s.code(x, maxScale)
	}
	for i := groupLen - 4; i >= 0; i -= 4 {
		one(i + 3)
		one(i + 2)
		one(i + 1)
		one(i)
	}
	return len(words) - 2 - at
}

// A symbolDecoder reads a symbolEncoder's section, a block at a time.
type symbolDecoder struct {
	table  [maxClasses<<maxScale + 8]uint32 // (frequency-1)<<20 | slot within the share<<8 | symbol
	states [maxLanes]uint32
	spare  [2*blockLen + 16]byte

	lanes, scale, tables int
	words                []byte
	at                   int
}

// open reads the section at in and builds its tables.
func (d *symbolDecoder) open(in *cursor) error {
	shape := int(in.Byte())
	d.lanes, d.tables, d.scale = laneCounts[shape>>6].lanes, shape>>3&7+1, shape&7+minScale

	r := bitReader{buf: in.Rest}
	var buf [256]share
	for k := range d.tables {
		var w weights
		if !w.read(&r) {
			return corrupt("bad table")
		}
		shares, slots := w.shares(&buf, d.scale), d.table[k<<maxScale:]
		if shares == nil {
			return corrupt("table has more symbols than slots")
		}
		for _, s := range shares {
			// Eight at a time, since the next share overwrites any that are too many.
			entry := uint32(s.freq-1)<<20 | uint32(s.sym)
			for i := 0; i < int(s.freq); i, entry = i+8, entry+8<<8 {
				p := (*[8]uint32)(slots[i : i+8 : i+8])
				p[0], p[1], p[2], p[3] = entry, entry+1<<8, entry+2<<8, entry+3<<8
				p[4], p[5], p[6], p[7] = entry+4<<8, entry+5<<8, entry+6<<8, entry+7<<8
			}
			slots = slots[s.freq:]
		}
	}
	in.Take(r.used())

	states := in.Take(4 * d.lanes)
	d.words, d.at = in.Take(2*in.Number(0, len(in.Rest))), 0
	if in.Bad {
		return corrupt("symbols are cut short")
	}
	for i := range d.lanes {
		d.states[i] = le.Uint32(states[4*i:])
		if d.states[i] < stateLow || d.states[i] >= stateLow<<16 {
			return corrupt("state out of range")
		}
	}
	return nil
}

// read decodes the next symbols into syms, which holds blockLen of them unless
// they are the last. If there are several tables, syms says which one each takes.
func (d *symbolDecoder) read(v simd, syms []byte) error {
	words := padded(d.words, d.at, 2*len(syms)+16, d.spare[:])
	done, used := v.decodeSymbols(d, syms, words)
	if d.tables == 1 {
		clear(syms[done:])
	}
	d.at += used + d.get(syms[done:], words[used:])
	if d.at > len(d.words) {
		return corrupt("symbols are cut short")
	}
	return nil
}

// get is the portable part of read. It returns how many bytes of words it used.
func (d *symbolDecoder) get(syms, words []byte) int {
	at, i := 0, 0
	for ; d.lanes >= groupLen && d.scale == maxScale && i+groupLen <= len(syms); i += groupLen {
		at += d.getGroup((*[groupLen]uint32)(d.states[i&(d.lanes-1):]), (*[groupLen]byte)(syms[i:]), (*groupWords)(words[at:]))
	}
	for ; i < len(syms); i++ {
		state := &d.states[i&(d.lanes-1)&(maxLanes-1)]
		x, sym := d.decode(*state, syms[i], uint(d.scale)%32)
		*state, syms[i] = refill(x, le.Uint16(words[at:at+2:at+2])), sym
		at += int((x - stateLow) >> 31 * 2)
	}
	return at
}

// getGroup is get for a group.
func (d *symbolDecoder) getGroup(states *[groupLen]uint32, syms *[groupLen]byte, words *groupWords) int {
	_, _, _, _ = d.table[0], states[0], syms[0], words[0] // one check for nil each, outside the loop
	var used uint64
	one := func(i int) {
		var x uint32
		x, syms[i] = d.decode(states[i], syms[i], maxScale)
		at := 2 * int(used%groupLen)
		states[i] = refill(x, uint16(words[at])|uint16(words[at+1])<<8)
		_, low := bits.Sub64(uint64(x), stateLow, 0)
		used, _ = bits.Add64(used, 0, low)
	}
	for i := 0; i < groupLen; i += 4 {
		one(i)
		one(i + 1)
		one(i + 2)
		one(i + 3)
	}
	return int(2 * used)
}

// decode takes a symbol out of the state x.
func (d *symbolDecoder) decode(x uint32, class byte, scale uint) (uint32, byte) {
	entry := d.table[(uint32(class)<<maxScale|x&(1<<scale-1))%(maxClasses<<maxScale)]
	return (entry>>20+1)*(x>>scale) + entry>>8&0xfff, byte(entry)
}

// refill gives the word to a state that has run low.
func refill(x uint32, word uint16) uint32 {
	if filled := x<<16 | uint32(word); x < stateLow {
		x = filled
	}
	return x
}

// close checks that the stream has unwound to where the encoder began.
func (d *symbolDecoder) close() error {
	ok := d.at == len(d.words)
	for _, x := range d.states[:d.lanes] {
		ok = ok && x == stateLow
	}
	d.words = nil
	if !ok {
		return corrupt("symbols do not add up")
	}
	return nil
}
