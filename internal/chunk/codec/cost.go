package codec

import "math/bits"

// A cost is a size in 65,536ths of a bit. Fixed point keeps the encoder's
// choices, and so its output, the same on every processor.
type cost int64

const (
	oneBit  cost = 1 << 16
	oneByte      = 8 * oneBit

	entryCost = 5 * oneBit // what one more symbol adds to a table, roughly
	tableCost = 3 * oneByte
)

// logs[i] is log2(1 + i/256), found a bit at a time by squaring.
var logs = func() (logs [257]int32) {
	for i := range 256 {
		x := uint64(256+i) << 22
		for bit := int32(oneBit / 2); bit > 0; bit /= 2 {
			x = x * x >> 30
			if x >= 2<<30 {
				x /= 2
				logs[i] |= bit
			}
		}
	}
	logs[256] = int32(oneBit)
	return logs
}()

// nLogN returns n × log2(n), and 0 for 0.
func nLogN(n uint32) cost {
	size := bits.Len32(n | 1)
	frac := n << (33 - size)
	i, between := frac>>24, int32(frac>>8&0xffff)
	return cost(n) * (cost(size-1)*oneBit + cost(logs[i]+(logs[i+1]-logs[i])*between>>16))
}

// maxClasses is how many tables a stream of symbols can choose among.
const maxClasses = 8

// counts has, for one class, how often each symbol occurs.
type counts [256]uint32

// entropy returns what the symbols take under a table made for them, and how many are distinct.
func (c *counts) entropy() (size cost, distinct int) {
	var total uint32
	for i := 0; i < len(c); i += 8 {
		// Most of a table is empty.
		part := (*[8]uint32)(c[i:])
		if part[0]|part[1]|part[2]|part[3]|part[4]|part[5]|part[6]|part[7] == 0 {
			continue
		}
		for _, n := range part {
			size -= nLogN(n)
			total += n
			distinct += int(min(n, 1))
		}
	}
	return size + nLogN(total), distinct
}

func (c *counts) add(other *counts) {
	for s, n := range other {
		c[s] += n
	}
}

// A histogram counts symbols by class. A long stream is counted in several
// parts, since a run of equal symbols would otherwise wait on one counter.
type histogram struct {
	parts   [4][maxClasses*256 + 72]uint32 // the padding keeps equal counters out of one cache set
	used    int
	classes int
}

func (h *histogram) reset(classes, n int) {
	h.classes, h.used = classes, 1
	if n >= 4*blockLen {
		h.used = len(h.parts)
	}
	for p := range h.used {
		clear(h.parts[p][:256*classes])
	}
}

// add counts syms, each of which is a symbol byte and then a class byte.
func (h *histogram) add(syms []byte) {
	const mask = maxClasses*256 - 1
	p := &h.parts
	if h.used > 1 {
		for i := 0; i+16 <= len(syms); i += 16 {
			s := (*[16]byte)(syms[i : i+16 : i+16])
			a, b := le.Uint64(s[:]), le.Uint64(s[8:])
			p[0][a&mask]++
			p[1][a>>16&mask]++
			p[2][a>>32&mask]++
			p[3][a>>48&mask]++
			p[0][b&mask]++
			p[1][b>>16&mask]++
			p[2][b>>32&mask]++
			p[3][b>>48&mask]++
		}
		syms = syms[len(syms)&^15:]
	}
	for i := 0; i+2 <= len(syms); i += 2 {
		p[0][le.Uint16(syms[i:])&mask]++
	}
}

// class returns the counts of class k, summed over the parts.
func (h *histogram) class(k int) *counts {
	for ; h.used > 1; h.used-- {
		for i, n := range h.parts[h.used-1][:256*h.classes] {
			h.parts[0][i] += n
		}
	}
	return (*counts)(h.parts[0][256*k:])
}

// merge returns the number of tables that codes the stream in the fewest bytes,
// with the last table serving all the classes from there on, and adds their counts to its own.
func (h *histogram) merge() int {
	price := func(c *counts) cost {
		size, distinct := c.entropy()
		return size + cost(distinct)*entryCost + tableCost
	}
	last := h.classes - 1
	for k := last; k > 0; k-- {
		// Each table is also set-up time for the decoder, so ties go to fewer.
		both := *h.class(k - 1)
		both.add(h.class(k))
		if price(&both) > price(h.class(k-1))+price(h.class(k)) {
			break
		}
		*h.class(k - 1), last = both, k-1
	}
	return last + 1
}
