package lowrank

import (
	"bytes"
	"math"

	"mstore/internal/lib/varbuf"
)

const (
	basisVersion = 1
	maxNoise     = 1023
)

// A basis is a tensor's column factor.
type basis struct {
	cols, rank int
	unit       int     // of a product of the factors
	gains      []int32 // what each component's entries are multiplied by
	entries    []int32 // component by component

	// Only encoders use these.
	noise int // twice the unit that is nearest to the prediction's error
	how   rounding

	v    []int32 // entries times gains, laid out for multiplyPortable
	wire []byte  // what all this was parsed from; empty if it is not valid
}

// variance returns the square of the error that b.noise stands for.
func (b *basis) variance() float64 { return math.Ldexp(1, b.noise-2*unitBias) }

func (b *basis) marshal(f *factorCoder) []byte {
	dst := appendNumbers(nil, basisVersion, b.cols, b.rank, b.unit, b.noise, int(b.how))
	for _, gain := range b.gains {
		dst = appendNumbers(dst, int(gain))
	}
	return f.append(dst, b.entries, b.rank)
}

// useBasis parses wire into c.basis, unless it is there already.
func (c *Coder) useBasis(wire []byte) error {
	b := &c.basis
	if len(wire) > 0 && bytes.Equal(wire, b.wire) {
		return nil
	}
	b.wire, c.v.rows = b.wire[:0], 0

	in := varbuf.Cursor{Rest: wire}
	in.Number(basisVersion, basisVersion)
	if in.Bad {
		return corrupt("unknown version of basis")
	}
	b.cols = in.Number(1, maxCols)
	b.rank = in.Number(1, min(maxRank, b.cols, maxEntries/b.cols))
	b.unit, b.noise = in.Number(minUnit, maxUnit), in.Number(0, maxNoise)
	b.how = rounding(in.Number(int(nearest), int(loose)))
	b.gains = resize(b.gains, b.rank)
	for k := range b.gains {
		b.gains[k] = int32(in.Number(1, math.MaxInt32))
	}
	if in.Bad || len(wire) > maxBasis {
		return corrupt("bad basis header")
	}
	b.entries = resize(b.entries, b.rank*b.cols)
	if err := c.factors.read(&in, b.entries, b.rank); err != nil {
		return err
	}
	if len(in.Rest) > 0 {
		return corrupt("basis has spare bytes")
	}

	b.v = resize(b.v, b.rank*roundUp(b.cols, panelCols))
	for k, gain := range b.gains {
		for col, x := range b.entries[k*b.cols:][:b.cols] {
			b.v[(col&^(panelCols-1))*b.rank+k*panelCols+col&(panelCols-1)] = x * gain
		}
	}
	b.wire = append(b.wire, wire...)
	return nil
}
