package codec

import (
	"encoding/binary"
	"math/bits"

	"mstore/internal/lib/varbuf"
)

// The methods patch and sparse list only the values that changed.
const (
	maxPatch    = 24 // up to this many changes, a plain list beats any table
	maxGapBits  = 21 // raw bits in a gap as long as the longest chunk
	sparseShare = 10 // sparse serves when at most one value in this many changed
)

type sparseScratch struct {
	at      []uint32 // where the changes are
	bands   []byte   // the band of each
	gaps    []uint32
	x, base []byte // the values there
	sample  [2][]byte
	marks   []byte // for each band, one bit for each member: whether it changed
	bits    []byte
	masks   [blockLen / 64]bandSet
	block   [blockLen]byte
}

// fewChanges returns where x differs from base, or nil if it does in too many places.
func (c *Coder) fewChanges(s sample, x, base []byte) []uint32 {
	if base == nil {
		return nil
	}
	limit := max(s.total/sparseShare, min(s.total/4, maxPatch))
	if s.n < s.total && c.differences(s.t, s.x, s.base, s.n/sparseShare*5/4) == nil {
		return nil
	}
	return c.differences(s.t, x, base, limit)
}

// differences returns where x differs from base, or nil if that is in more than limit places.
func (c *Coder) differences(t Type, x, base []byte, limit int) []uint32 {
	size := t.Width()
	n, found := len(x)/size, 0
	at := resize(c.sparse.at, limit+min(n, blockLen)+listSlack)
	c.sparse.at = at
	for i := 0; i < n; i += blockLen {
		end := min(i+blockLen, n)
		done, more := c.simd().differences(size, at[found:], x[size*i:size*end], base[size*i:size*end], i)
		found += more
		for j := i + done; j < end; j++ {
			// Eight equal bytes are passed at once.
			if j%4 == 0 && j+4 <= end && le.Uint64(x[size*j:]) == le.Uint64(base[size*j:]) {
				j += 8/size - 1
			} else if t.load(x, j) != t.load(base, j) {
				at[found] = uint32(j)
				found++
			}
		}
		if found > limit {
			return nil
		}
	}
	return at[:found]
}

// appendChanges appends a patch or sparse payload for the changes at the given places.
func (c *Coder) appendChanges(dst []byte, s sample, baseType Type, x, base []byte, at []uint32) []byte {
	t, sp := s.t, &c.sparse
	if len(at) <= maxPatch {
		dst = append(dst, byte(methodPatch), typePair(t, baseType))
		var next uint32
		for _, i := range at {
			dst = append(binary.AppendUvarint(dst, uint64(i-next)), x[int(i)*t.Width():][:t.Width()]...)
			next = i + 1
		}
		return dst
	}

	sp.x, sp.base = takeValues(sp.x, t, x, at), takeValues(sp.base, t, base, at)
	sp.bands = resize(sp.bands, len(at))
	grid{t: t, last: 255}.classify(c.simd(), sp.bands, sp.base)
	b := chooseBands(s, sp.bands)
	sizes := c.gapsByBand(b, base, at)
	dst = append(dst, byte(methodSparse), typePair(t, baseType), byte(b.origin))
	for _, n := range sizes {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	dst = c.appendGaps(dst, sizes)
	return c.appendDense(dst, t, c.plan(takeSample(&sp.sample, t, sp.x, sp.base)), sp.x, sp.base)
}

// appendGaps codes each gap as a symbol for its top two bits, in its band's class, and the other bits raw.
func (c *Coder) appendGaps(dst []byte, sizes [numBands]int) []byte {
	gaps := c.sparse.gaps
	raw := bitWriter{buf: c.sparse.bits[:0]}
	c.syms = resize(c.syms, 2*len(gaps))
	i := 0
	for band, n := range sizes {
		for end := i + n; i < end; i++ {
			width := uint(bits.Len32(gaps[i]|3) - 2)
			le.PutUint16(c.syms[2*i:], uint16(band<<8)|uint16(uint32(2*width)+gaps[i]>>width))
			raw.put(gaps[i]&(1<<width-1), width)
		}
	}
	c.sparse.bits = raw.finish()
	c.hist.reset(numBands, len(gaps))
	c.hist.add(c.syms)
	head, words := c.encoder.encode(c.simd(), c.syms, &c.hist)
	return varbuf.AppendString(append(append(dst, head...), words...), c.sparse.bits)
}

// takeValues returns the values of data at the given places, in buf's memory.
func takeValues(buf []byte, t Type, data []byte, at []uint32) []byte {
	buf = resize(buf, len(at)*t.Width())
	if t == F32 {
		for k, i := range at {
			*(*[4]byte)(buf[4*k:]) = [4]byte(data[4*int(i):])
		}
		return buf
	}
	for k, i := range at {
		*(*[2]byte)(buf[2*k:]) = [2]byte(data[2*int(i):])
	}
	return buf
}

// putValues undoes takeValues.
func putValues(data []byte, t Type, values []byte, at []uint32) {
	if t == F32 {
		for k, i := range at {
			*(*[4]byte)(data[4*int(i):]) = [4]byte(values[4*k:])
		}
		return
	}
	for k, i := range at {
		*(*[2]byte)(data[2*int(i):]) = [2]byte(values[2*k:])
	}
}

// applyPatch turns the base in dst into the chunk.
func applyPatch(dst []byte, t Type, in cursor) error {
	for size := t.Width(); len(in.Rest) > 0 && !in.Bad; {
		dst = dst[size*in.Number(0, len(dst)/size-1):]
		dst = dst[copy(dst, in.Take(size)):]
	}
	return finished(in)
}

// applySparse turns the base in dst into the chunk.
func (c *Coder) applySparse(dst []byte, t Type, in cursor) error {
	b, sp := bands{t, int(in.Byte())}, &c.sparse
	n, changes := len(dst)/t.Width(), 0
	var sizes [numBands]int
	for band := range sizes {
		sizes[band] = in.Number(0, n-changes)
		changes += sizes[band]
	}
	if in.Bad || b.origin > maxOrigin || changes == 0 {
		return corrupt("bad bands")
	}
	if err := c.readMarks(&in, sizes, n); err != nil {
		return err
	}
	at := c.locate(b, dst, changes)
	if at == nil {
		return corrupt("changes do not fit the base")
	}

	sp.base, sp.x = takeValues(sp.base, t, dst, at), resize(sp.x, changes*t.Width())
	var err error
	switch m := Method(in.Byte()); {
	case m == methodGrid && in.Byte() == typePair(t, t):
		err = c.decodeDense(sp.x, t, in, sp.base)
	case m == methodFloats || m == methodRaw:
		err = c.decode(sp.x, m, in, nil)
	default:
		err = corrupt("bad method for the values")
	}
	if err == nil {
		putValues(dst, t, sp.x, at)
	}
	return err
}

// readMarks decodes the gaps of a chunk of n values into c.sparse.marks.
func (c *Coder) readMarks(in *cursor, sizes [numBands]int, n int) error {
	if err := c.decoder.open(in); err != nil {
		return err
	}
	sp, raw, pos := &c.sparse, in.Section().Rest, uint(0)
	stride, left := markBytes(n), 0
	sp.marks = resize(sp.marks, numBands*stride)
	clear(sp.marks)

	var ends [numBands]int
	for band, size := range sizes {
		left += size
		ends[band] = left
	}
	var next [numBands]uint
	for first := 0; first < left; first += blockLen {
		syms := sp.block[:min(blockLen, left-first)]
		var runs [numBands][]byte
		for band, start := 0, 0; band < numBands; band++ {
			end := min(max(ends[band]-first, 0), len(syms))
			runs[band], start = syms[start:end], end
			for i := range runs[band] {
				runs[band][i] = byte(min(band, c.decoder.tables-1))
			}
		}
		if err := c.decoder.read(c.simd(), syms); err != nil {
			return err
		}
		window, used := padded(raw, int(pos/8), len(syms)*maxGapBits/8+8, c.dense.spare[:]), pos%8
		for band, run := range runs {
			next[band], used = mark(sp.marks[band*stride:][:stride], next[band], run, window, used)
			if next[band] > uint(n) {
				return corrupt("gap leaves the chunk")
			}
		}
		pos = pos&^7 + used
		if pos > 8*uint(len(raw)) {
			return corrupt("gaps are cut short")
		}
	}
	if in.Bad || int(pos+7)/8 != len(raw) {
		return corrupt("gaps do not add up")
	}
	return c.decoder.close()
}

// gapCodes has, for each symbol, the first gap that it stands for, the mask of its raw bits, and their number.
var gapCodes = func() (codes [256]struct{ first, mask, width, _ uint32 }) {
	for sym := range uint32(256) {
		width := min(max(sym/2, 1)-1, maxGapBits)
		codes[sym].first, codes[sym].mask, codes[sym].width = (sym-2*width)<<width, 1<<width-1, width
	}
	return codes
}()

// mark sets one bit of marks for each gap in syms, counting from bit next. It
// returns the bit after the last one, and stops if that is beyond marks.
func mark(marks []byte, next uint, syms, raw []byte, pos uint) (nextBit, end uint) {
	for _, sym := range syms {
		code := &gapCodes[sym]
		next += uint(code.first + le.Uint32(raw[pos/8:pos/8+4:pos/8+4])>>(pos%8)&code.mask)
		pos += uint(code.width)
		if next/8 >= uint(len(marks)) {
			break
		}
		marks[next/8] |= 1 << (next % 8)
		next++
	}
	return next, pos
}
