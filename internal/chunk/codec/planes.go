package codec

import "crypto/subtle"

// The methods planes and xor take a chunk's records apart: each byte with
// statistics of its own goes to its own plane, and all the others to one more.

// appendRecords codes a chunk that holds no floats, alone or as an XOR with base, which may be nil.
func (c *Coder) appendRecords(dst []byte, t Type, x, base []byte) []byte {
	const runs, runBytes = 16, 2048
	alone, delta := &c.rivals[0], &c.rivals[1]
	contest := func(x, base []byte) bool {
		*alone, *delta = c.appendPlanes((*alone)[:0], t, x, nil), c.appendPlanes((*delta)[:0], t, x, base)
		return worthABase(len(*delta), len(*alone))
	}
	switch unit := layouts[t].size; {
	case base == nil:
	case len(x) <= 4*runs*runBytes:
		if contest(x, base) {
			return append(dst, *delta...)
		}
		return append(dst, *alone...)
	default:
		c.sample[0] = appendRuns(c.sample[0][:0], x, unit, runs, runBytes/unit)
		c.sample[1] = appendRuns(c.sample[1][:0], base, unit, runs, runBytes/unit)
		if !contest(c.sample[0], c.sample[1]) {
			base = nil
		}
	}
	*alone = c.appendPlanes((*alone)[:0], t, x, base)
	return append(dst, *alone...)
}

// appendPlanes appends the payload of x, as an XOR with base unless that is nil.
// It may grow dst beyond what it returns.
func (c *Coder) appendPlanes(dst []byte, t Type, x, base []byte) []byte {
	r, start, m := layouts[t].record, len(dst), methodPlanes
	if base != nil {
		m = methodXOR
	} else if r.count == 0 || len(x) < 8*r.size {
		return c.appendBytes(dst, x, t == Bytes)
	}

	dst = append(dst, byte(m), byte(t))
	for p := range r.count + 1 {
		c.plane = resize(c.plane, r.planeLen(p, len(x)))
		if len(c.plane) == 0 {
			continue
		}
		r.gather(c.plane, p, x, base)
		at := len(dst)
		dst = prefixLen(c.appendBytes(dst, c.plane, t == Bytes), at)
	}
	if len(dst)-start > len(x) {
		return AppendRaw(dst[:start], x)
	}
	return dst
}

// decodePlanes decodes a planes payload, or with a base an xor payload.
func (c *Coder) decodePlanes(dst []byte, in cursor, base []byte) error {
	t := Type(in.Byte())
	if !t.Valid() {
		return corrupt("unknown type")
	}
	r := layouts[t].record
	for p := range r.count + 1 {
		c.plane = resize(c.plane, r.planeLen(p, len(dst)))
		if len(c.plane) == 0 {
			continue
		}
		body := in.Section()
		m := Method(body.Byte())
		if err := c.decodeBytes(c.plane, m, body); err != nil {
			return err
		}
		r.scatter(dst, p, c.plane)
	}
	if base != nil {
		subtle.XORBytes(dst, dst, base)
	}
	return finished(in)
}

// planeLen returns the length of plane p of n bytes. The last plane also takes a record that is cut short.
func (r record) planeLen(p, n int) int {
	if p < r.count {
		return n / r.size
	}
	return n - n/r.size*r.count
}

// gather fills plane p from x, XORed with base unless that is nil.
func (r record) gather(plane []byte, p int, x, base []byte) {
	if p == r.count {
		r.eachRun(len(x), func(from, to int) {
			if base == nil {
				plane = plane[copy(plane, x[from:to]):]
			} else {
				plane = plane[subtle.XORBytes(plane, x[from:to], base[from:to]):]
			}
		})
		return
	}
	for i := range plane {
		plane[i] = x[i*r.size+r.offset+p]
	}
	if base != nil {
		for i := range plane {
			plane[i] ^= base[i*r.size+r.offset+p]
		}
	}
}

// scatter puts plane p back in its places in dst.
func (r record) scatter(dst []byte, p int, plane []byte) {
	if p == r.count {
		r.eachRun(len(dst), func(from, to int) { plane = plane[copy(dst[from:to], plane):] })
		return
	}
	for i, b := range plane {
		dst[i*r.size+r.offset+p] = b
	}
}

// eachRun calls f with the ranges of an n-byte chunk that make up its last plane.
func (r record) eachRun(n int, f func(from, to int)) {
	from := 0
	if r.count > 0 {
		for start := 0; start+r.size <= n; start += r.size {
			f(from, start+r.offset)
			from = start + r.offset + r.count
		}
	}
	f(from, n)
}
