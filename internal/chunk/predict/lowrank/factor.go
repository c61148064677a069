package lowrank

import (
	"math/bits"
	"slices"

	"github.com/klauspost/compress/fse"

	"mstore/internal/lib/varbuf"
)

// A factor's entries are roughly normal, with a spread for each component. So
// each component is shifted down to about the same spread, what is left of an
// entry is a symbol for one shared table, and the bits shifted out travel raw.
const (
	symbolBias   = 128
	escape       = 0 // the symbol of an entry whose 32 bits all travel raw
	maxLowBits   = 24
	symbolSpread = 3 // the least mean magnitude of shifted entries
)

// A factorCoder holds the scratch memory for coding factors.
type factorCoder struct {
	symbols, raw []byte
	fse          fse.Scratch
}

// append codes a factor that is laid out component by component.
func (f *factorCoder) append(dst []byte, factor []int32, rank int) []byte {
	f.symbols, f.raw = f.symbols[:0], f.raw[:0]
	var acc uint64
	var held int
	for component := range slices.Chunk(factor, len(factor)/rank) {
		low := lowBits(component)
		dst = append(dst, byte(low))
		for _, x := range component {
			symbol, width := int(x>>low)+symbolBias, low
			if symbol <= escape || symbol > 0xff {
				symbol, width = escape, 32
			}
			f.symbols = append(f.symbols, byte(symbol))
			acc |= uint64(x) & (1<<width - 1) << held
			for held += width; held >= 8; held, acc = held-8, acc>>8 {
				f.raw = append(f.raw, byte(acc))
			}
		}
	}
	if held > 0 {
		f.raw = append(f.raw, byte(acc))
	}
	return varbuf.AppendString(varbuf.AppendString(dst, f.packSymbols()), f.raw)
}

func lowBits(component []int32) int {
	var sum uint64
	for _, x := range component {
		sum += uint64(max(int64(x), -int64(x)))
	}
	return min(bits.Len64(sum/uint64(2*symbolSpread*len(component))), maxLowBits)
}

// packSymbols returns one of three forms, which their lengths tell apart: a
// symbol that repeats, an FSE block, or the symbols as they are.
func (f *factorCoder) packSymbols() []byte {
	if slices.Min(f.symbols) == slices.Max(f.symbols) {
		return f.symbols[:1]
	}
	f.fse.Out = f.fse.Out[:0]
	if packed, err := fse.Compress(f.symbols, &f.fse); err == nil && len(packed) < len(f.symbols) {
		return packed
	}
	return f.symbols
}

// unpackSymbols returns n symbols, or another number of them if packed is damaged.
func (f *factorCoder) unpackSymbols(packed []byte, n int) []byte {
	switch {
	case len(packed) >= n:
		return packed
	case len(packed) == 1:
		f.symbols = resize(f.symbols, n)
		for i := range f.symbols {
			f.symbols[i] = packed[0]
		}
		return f.symbols
	}
	f.fse.Out, f.fse.DecompressLimit = f.fse.Out[:0], n+1
	symbols, err := fse.Decompress(packed, &f.fse)
	if err != nil {
		return nil
	}
	return symbols
}

// read fills factor with what append wrote.
func (f *factorCoder) read(in *varbuf.Cursor, factor []int32, rank int) error {
	lows, packed, raw := in.Take(rank), in.Section().Rest, in.Section().Rest
	if in.Bad || slices.Max(lows) > maxLowBits {
		return corrupt("bad factor header")
	}
	symbols := f.unpackSymbols(packed, len(factor))
	if len(symbols) != len(factor) {
		return corrupt("bad factor symbols")
	}
	// The padding lets every field be read with one load.
	f.raw = append(append(f.raw[:0], raw...), make([]byte, 8)...)
	padded, n, pos, end := f.raw, len(factor)/rank, uint(0), 8*uint(len(raw))
	for k, low := range lows {
		component, mask := factor[k*n:][:n], int32(1)<<low-1
		for i, symbol := range symbols[k*n:][:n] {
			next := int32(le.Uint64(padded[pos/8:]) >> (pos % 8))
			if symbol == escape {
				component[i], pos = next, pos+32
			} else {
				component[i], pos = (int32(symbol)-symbolBias)<<(low&31)|next&mask, pos+uint(low)
			}
			if pos > end {
				return corrupt("factor is cut short")
			}
		}
	}
	if end-pos >= 8 {
		return corrupt("factor has spare bytes")
	}
	return nil
}
