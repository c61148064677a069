package codec

import "math/bits"

// A small step changes a small weight far more often than a large one. So the
// values are sorted into bands by their base's exponent, and a change is placed
// by its rank among the members of its band. The top band holds most values and
// few changes: it counts plain positions instead, which needs no search.
const (
	rankedBands = 4
	numBands    = rankedBands + 1
	maxOrigin   = 255 - 2*(rankedBands-1)

	listSlack = 64 + 4 // what one more word of positions may write
)

// bands puts exponents under origin in band 0, and the next two in each further ranked band.
type bands struct {
	t      Type
	origin int
}

// A bandSet has, for each ranked band, one bit for each of 64 values: whether it is a member.
type bandSet = [rankedBands]uint64

func (b bands) of(exp int) int { return min(max(exp-b.origin+2, 0)/2, rankedBands) }

// markBytes is the room for one band's marks in a chunk of n values, and for a load at their end.
func markBytes(n int) int { return n/8 + 16 }

// chooseBands returns the bands that place the changes in the fewest bits, given
// a sample of the chunk and the exponents of the bases that changed.
func chooseBands(s sample, changed []byte) bands {
	var members, changes counts
	for i := range s.n {
		members[uint8(s.t.exponent(s.t.load(s.base, i)))]++
	}
	low, high := 255, 0
	for _, exp := range changed {
		changes[exp]++
		low, high = min(low, int(exp)), max(high, int(exp))
	}
	for _, n := range members[:low] {
		members[low] += n
	}

	best, least := bands{t: s.t}, unusable
	for origin := min(max(low, high-32), maxOrigin); origin <= min(high+1, maxOrigin); origin++ {
		b := bands{s.t, origin}
		var n, k [numBands]uint32
		for exp := low; exp < origin+2*(rankedBands-1); exp++ {
			n[b.of(exp)] += members[exp]
			k[b.of(exp)] += changes[exp]
		}
		n[rankedBands], k[rankedBands] = uint32(s.n), uint32(len(changed))-k[0]-k[1]-k[2]-k[3]
		var size cost
		for band, k := range k {
			n := max(uint32(int64(n[band])*int64(s.total)/int64(s.n)), k)
			size += nLogN(n) - nLogN(k) - nLogN(n-k)
		}
		if size < least {
			best, least = b, size
		}
	}
	return best
}

// members fills buf with the sets of base's values, of which there are at most blockLen.
func (b bands) members(v simd, buf *[blockLen / 64]bandSet, base []byte) []bandSet {
	n := len(base) / b.t.Width()
	sets := buf[:(n+63)/64]
	if done := v.bandMasks(b, sets, base); done < n {
		b.membersPortable(sets[done/64:], base[done*b.t.Width():])
	}
	return sets
}

// membersPortable sorts 16 values at a time, into a word that has 16 bits for each ranked band.
func (b bands) membersPortable(sets []bandSet, base []byte) {
	var bit [256]uint64 // by exponent
	for exp := range b.origin + 2*(rankedBands-1) {
		bit[exp] = 1 << (16 * b.of(exp))
	}
	clear(sets)
	size, mant := b.t.Width(), b.t.mantissa()&63
	exps := uint64(0x7fff>>mant) * 0x0001000100010001
	for i := 0; len(base) > 0; i += 16 {
		var word uint64
		switch {
		case len(base) < 16*size:
			for k := range len(base) / size {
				word |= bit[uint8(b.t.exponent(b.t.load(base, k)))] << k
			}
		case size == 2:
			four := func(at int) uint64 {
				e := le.Uint64(base[at:at+8]) >> mant & exps
				return bit[byte(e)] + 2*bit[byte(e>>16)] + 4*bit[byte(e>>32)] + 8*bit[byte(e>>48)]
			}
			word = four(0) | four(8)<<4 | four(16)<<8 | four(24)<<12
		default:
			for k := 15; k >= 0; k-- {
				word = 2*word + bit[byte(le.Uint32(base[4*k:4*k+4])>>23)]
			}
		}
		set, shift := &sets[i/64], i&63
		set[0] |= word & 0xffff << shift
		set[1] |= word >> 16 & 0xffff << shift
		set[2] |= word >> 32 & 0xffff << shift
		set[3] |= word >> 48 << shift
		base = base[min(16*size, len(base)):]
	}
}

// gapsByBand turns c.sparse.bands from exponents into bands. It fills
// c.sparse.gaps, band after band, with how many members lie
// between each change and the one before. It returns the changes in each band.
func (c *Coder) gapsByBand(b bands, base []byte, at []uint32) (sizes [numBands]int) {
	sp, t := &c.sparse, b.t
	for k, exp := range sp.bands {
		sp.bands[k] = byte(b.of(int(exp)))
		sizes[sp.bands[k]]++
	}
	var out, before, next [numBands]int
	for band := 1; band < numBands; band++ {
		out[band] = out[band-1] + sizes[band-1]
	}
	sp.gaps = resize(sp.gaps, len(at))

	var sets []bandSet
	var ranks [blockLen / 64][rankedBands]int32
	k, n := 0, len(base)/t.Width()
	for first := 0; first < n; first += blockLen {
		end := min(first+blockLen, n)
		sets = b.members(c.simd(), &sp.masks, base[first*t.Width():end*t.Width()])
		for w := range sets {
			for band, set := range &sets[w] {
				ranks[w][band] = int32(before[band])
				before[band] += bits.OnesCount64(set)
			}
		}
		for ; k < len(at) && int(at[k]) < end; k++ {
			band, rank := int(sp.bands[k]), int(at[k])
			if w := (rank - first) / 64; band < rankedBands {
				rank = int(ranks[w][band]) + bits.OnesCount64(sets[w][band]&(1<<(at[k]%64)-1))
			}
			sp.gaps[out[band]] = uint32(rank - next[band])
			out[band]++
			next[band] = rank + 1
		}
	}
	return sizes
}

// locate turns c.sparse.marks into positions in base. It returns nil unless there are as many as changes.
func (c *Coder) locate(b bands, base []byte, changes int) []uint32 {
	sp, size := &c.sparse, b.t.Width()
	n, found := len(base)/size, 0
	sp.at = resize(sp.at, changes+min(n, blockLen)+listSlack)
	var next [rankedBands]int // the bit of sp.marks for each band's next member
	for band := range next {
		next[band] = 8 * band * markBytes(n)
	}
	top := sp.marks[rankedBands*markBytes(n):]
	for first := 0; first < n && found <= changes; first += blockLen {
		sets := b.members(c.simd(), &sp.masks, base[first*size:min(first+blockLen, n)*size])
		more, ok := c.simd().locate(sp.at[found:], sets, sp.marks, &next, top[first/8:], first)
		if !ok {
			more = locatePortable(sp.at[found:], sets, sp.marks, &next, top[first/8:], first)
		}
		found += more
	}
	if found != changes {
		return nil
	}
	return sp.at[:found]
}

// locatePortable deals each band's next marks out to its members, and lists the marked values in out.
func locatePortable(out []uint32, sets []bandSet, marks []byte, next *[rankedBands]int, top []byte, first int) (found int) {
	for w := range sets {
		changed := le.Uint64(top[8*w:])
		for band, set := range &sets[w] {
			at, shift, count := next[band]>>3, next[band]&7, bits.OnesCount64(set)
			next[band] += count
			marked := (le.Uint64(marks[at:])>>shift | le.Uint64(marks[at+1:])>>shift<<8) & (1<<count - 1)
			for ; marked != 0; marked, set = marked>>1, set&(set-1) {
				changed |= set & -set & -(marked & 1)
			}
		}
		for ; changed != 0; changed &= changed - 1 {
			out[found] = uint32(first + 64*w + bits.TrailingZeros64(changed))
			found++
		}
	}
	return found
}
