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
	table  [maxClasses * 256]uint32 // frequency<<16 | first slot
	states [maxLanes]uint32
	head   []byte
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
			start += uint32(s.freq)
		}
	}
	for k := tables; k < h.classes; k++ {
		copy(e.table[256*k:][:256], e.table[256*(tables-1):])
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
	for i := end - 1; i >= first; i-- {
		entry := e.table[le.Uint16(buf[2*i:2*i+2:2*i+2])%(maxClasses*256)]
		state := &e.states[i&(lanes-1)&(maxLanes-1)]
		x, freq := *state, entry>>16
		le.PutUint16(buf[at-2:at:at], uint16(x))
		full := (freq - 1 - x>>((31-scale)&31)) >> 31
		at -= int(2 * full)
		x >>= 16 * full & 31
		*state = x/freq<<(scale&31) + x%freq + entry&0xffff
	}
	return at
}

// A symbolDecoder reads a symbolEncoder's section, a block at a time.
type symbolDecoder struct {
	table  [maxClasses << maxScale]uint32 // (frequency-1)<<20 | slot within the share<<8 | symbol
	states [maxLanes]uint32
	spare  [2*blockLen + 16]byte

	lanes, scale, tables int
	words                []byte
	at                   int
}

// open reads the section at in and builds its tables.
func (d *symbolDecoder) open(in *cursor) error {
	shape := int(in.byte())
	d.lanes, d.tables, d.scale = laneCounts[shape>>6].lanes, shape>>3&7+1, shape&7+minScale

	r := bitReader{buf: in.rest}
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
			entry := uint32(s.freq-1)<<20 | uint32(s.sym)
			for i := range slots[:s.freq] {
				slots[i] = entry
				entry += 1 << 8
			}
			slots = slots[s.freq:]
		}
	}
	in.take(r.used())

	states := in.take(4 * d.lanes)
	d.words, d.at = in.take(2*in.count(len(in.rest))), 0
	if in.bad {
		return corrupt("symbols are cut short")
	}
	for i := range d.lanes {
		if d.states[i] = le.Uint32(states[4*i:]); d.states[i] < stateLow || d.states[i] >= stateLow<<16 {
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
	if d.at += used + d.get(syms[done:], words[used:]); d.at > len(d.words) {
		return corrupt("symbols are cut short")
	}
	return nil
}

// get is the portable part of read. It returns how many bytes of words it used.
func (d *symbolDecoder) get(syms, words []byte) int {
	// The two loops take the lanes in step, and each is small enough for the registers.
	at, scale := 0, d.scale&31
	mask := uint32(1)<<scale - 1
	for len(syms) > 0 {
		states := d.states[:min(d.lanes, len(syms))]
		round := syms[:len(states)]
		for i, x := range states {
			entry := d.table[uint32(round[i]%maxClasses)<<maxScale|x&mask&(1<<maxScale-1)]
			states[i], round[i] = (entry>>20+1)*(x>>scale)+entry>>8&0xfff, byte(entry)
		}
		at, syms = refill(states, words, at), syms[len(states):]
	}
	return at
}

// refill gives the next words to the states that have run low.
func refill(states []uint32, words []byte, at int) int {
	for i, x := range states {
		low := uint32(int32(x-stateLow) >> 31)
		states[i] = x ^ (x<<16^x^uint32(le.Uint16(words[at:at+2:at+2])))&low
		at += int(low & 2)
	}
	return at
}

// close checks that the stream has unwound to where the encoder began.
func (d *symbolDecoder) close() error {
	ok := d.at == len(d.words)
	for _, x := range d.states[:d.lanes] {
		ok = ok && x == stateLow
	}
	if d.words = nil; !ok {
		return corrupt("symbols do not add up")
	}
	return nil
}
