package lowrank

import (
	"math"

	"mstore/internal/chunk/codec"
)

// Encode appends the payload of p.Plain to dst, at most codec.MaxEncodedLen
// bytes, given a basis that Fit made for its tensor. It returns nil if the chunk
// cannot be coded so. The payload may be longer than one of cc's own.
func (c *Coder) Encode(cc *codec.Coder, dst []byte, p Pair, basis []byte) []byte {
	if p.shared() == 0 || c.useBasis(basis) != nil {
		return nil
	}
	h := header{baseType: p.Base.Type, column: int(p.Start % int64(c.basis.cols)), count: p.shared()}
	r := newReader(p, c.basis.how)
	if r.how == truncated {
		h.cut = int(r.spare)
	}
	// Two bits of headroom keep the sum of a base and a delta within 32.
	_, exp := math.Frexp(c.solveRows(h, r))
	h.shift = min(max(exp-29+unitBias-c.basis.unit, 0), maxShift)
	h.drop = c.chooseDrop(h, r)

	start := len(dst)
	dst = c.factors.append(h.append(dst), c.u, c.basis.rank)
	rest := len(dst)
	dst = cc.Encode(dst, p.Plain, codec.Chunk{Type: codec.F32, Data: c.predict(h, p.Base.Data)})
	if !codec.MethodOf(dst[rest:]).UsesBase() || len(dst)-start > codec.MaxEncodedLen(len(p.Plain.Data)) {
		return nil
	}
	return dst
}

// solveRows fills c.u with the rows that best explain the chunk. It returns a
// bound on their products with the basis: the largest difference from the base.
func (c *Coder) solveRows(h header, r reader) (largest float64) {
	b, rows := &c.basis, h.rows(c.basis.cols)
	if c.v.rows == 0 {
		c.basisAsFloats()
	}
	c.u = resize(c.u, b.rank*rows)
	c.solver.prepare(c.simd(), &c.v, c.ridge, b.variance())

	var peak uint32
	var u matrix
	c.line = c.line.resized(tileRows * b.cols)
	for top := 0; top < rows; top += tileRows {
		strip := patch{min(tileRows, rows-top), b.cols, c.line}
		from, done := max(h.column-top*b.cols, 0), max(top*b.cols-h.column, 0)
		part := strip.slice(from, min(len(strip.diff)-from, h.count-done))
		if len(part.diff) < len(strip.diff) {
			strip.forget()
		}
		r.read(part, done)
		for _, d := range part.diff {
			peak = max(peak, math.Float32bits(d)&^(1<<31))
		}
		u.reset(strip.rows, b.rank)
		c.solver.estimate(&u, &strip)
		c.solver.round(&u, &strip)
		for i := range u.rows {
			for k, x := range u.row(i) {
				c.u[k*rows+top+i] = int32(x)
			}
		}
	}
	return float64(math.Float32frombits(peak))
}

// basisAsFloats sets c.v and c.ridge. The steps of the two factors are chosen
// alike, so the spread of one's entries is a fair guess at the other's.
func (c *Coder) basisAsFloats() {
	b := &c.basis
	c.v.reset(b.cols, b.rank)
	c.ridge = resize(c.ridge, b.rank)
	unit := math.Ldexp(1, b.unit-unitBias)
	for k, gain := range b.gains {
		energy := 1.0
		for col, x := range b.entries[k*b.cols:][:b.cols] {
			c.v.row(col)[k] = float64(x*gain) * unit
			energy += float64(x) * float64(x)
		}
		c.ridge[k] = float64(b.cols) / energy
	}
}

// chooseDrop finds out whether the merge rounded its delta to F16 or BF16 before
// adding it, by trying each on the start of the chunk.
func (c *Coder) chooseDrop(h header, r reader) (best int) {
	h.count = min(h.count, 8192)
	most := -1
	for _, h.drop = range [...]int{0, mantissaF32 - mantissaF16, mantissaF32 - mantissaBF16} {
		prediction, hits := c.predict(h, r.Base.Data), 0
		for i := range h.count {
			x := le.Uint32(prediction[4*i:])
			x += (1<<r.spare - 1 + x>>r.spare&1) >> 1 * min(r.spare, 1)
			if x>>r.spare == math.Float32bits(r.Plain.Type.Float32At(r.Plain.Data, i))>>r.spare {
				hits++
			}
		}
		if hits > most {
			best, most = h.drop, hits
		}
	}
	return best
}
