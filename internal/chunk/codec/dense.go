package codec

import (
	"bytes"
	"encoding/binary"
)

// The methods floats and grid give every value a symbol. They differ only in
// that the former has no base.

type denseScratch struct {
	raw     []byte
	escapes []byte // the values that no symbol reaches
	head    []byte // the payload up to its symbols
	block   [blockLen]byte
	spare   [blockLen*26/8 + 40]byte // F32.rawBytes(blockLen)
}

// appendDense appends a floats or grid payload as p says, or a raw one if that is no longer.
func (c *Coder) appendDense(dst []byte, baseType Type, p plan, x, base []byte) []byte {
	if p.size >= cost(len(x))*oneByte {
		return AppendRaw(dst, x)
	}
	g, d, v := p.grid, &c.dense, c.simd()
	d.head = append(d.head[:0], byte(methodGrid), typePair(g.t, baseType), byte(g.pivot), byte(g.fine), byte(g.origin))
	classes, hasLevels := g.last+1, false
	if !p.delta {
		c.chooseLevels(g.t, x, p.high)
		d.head[0], d.head[1], d.head[4], base = byte(methodFloats), byte(g.t), byte(c.levelMap.layout), nil
		hasLevels = c.levelMap.layout != noLevels
		if hasLevels {
			d.head, classes = prefixLen(c.appendBytes(d.head, c.levelMap.levels, false), len(d.head)), maxClasses
		}
	}

	size := g.t.Width()
	n, pos := len(x)/size, 0
	c.syms, d.raw, d.escapes = resize(c.syms, 2*n), resize(d.raw, g.t.rawBytes(n)), d.escapes[:0]
	c.hist.reset(classes, n)
	c.prepareLookup(g, n)
	for i := 0; i < n; i += blockLen {
		end := min(i+blockLen, n)
		syms, values := c.syms[2*i:2*end], x[size*i:size*end]
		pos = c.split(g, syms, d.raw, pos, values, part(base, size*i, size*end))
		if hasLevels {
			c.levelMap.label(syms, i)
		}
		c.hist.add(syms)
		// No class is as high as symEscape, so the search finds only symbols.
		for at := nextEscape(syms, 0); at >= 0; at = nextEscape(syms, at+2) {
			d.escapes = append(d.escapes, values[at/2*size:][:size]...)
		}
	}

	d.head = binary.AppendUvarint(d.head, uint64(len(d.escapes)/size))
	if len(d.escapes) > 0 {
		d.head = prefixLen(c.appendPlanes(d.head, g.t, d.escapes, nil), len(d.head))
	}
	head, words := c.encoder.encode(v, c.syms[:2*n], &c.hist)
	raw := d.raw[:(pos+7)/8]
	if len(d.head)+len(head)+len(words)+len(raw) > len(x) {
		return AppendRaw(dst, x)
	}
	for _, field := range [...][]byte{d.head, head, words, raw} {
		dst = append(dst, field...)
	}
	return dst
}

// decodeDense decodes a floats payload, or with a base a grid payload, from after its types.
func (c *Coder) decodeDense(dst []byte, t Type, in cursor, base []byte) error {
	g := grid{t: t, pivot: int(in.Byte()), fine: int(in.Byte()), origin: int(in.Byte())}
	layout := noLevels
	if base == nil {
		layout, g.origin = g.origin, 0
	}
	if !t.IsFloat() || len(dst)%t.Width() != 0 || g.pivot == 0 || g.fine > t.mantissa() {
		return corrupt("bad grid")
	}
	d, v, size := &c.dense, c.simd(), t.Width()
	n := len(dst) / size
	if err := c.readLevels(&in, layout, n); err != nil {
		return err
	}
	escapes, err := c.readEscapes(&in, size, n)
	if err != nil {
		return err
	}
	if err := c.decoder.open(&in); err != nil {
		return err
	}
	g.last = c.decoder.tables - 1
	if layout != noLevels {
		for i, level := range c.levelMap.levels {
			c.levelMap.levels[i] = min(level, byte(g.last))
		}
	} else if g.last > 0 && base == nil {
		return corrupt("several tables and no classes")
	}

	if base != nil {
		c.prepareLookup(g, n)
	}
	raw, pos := in.Rest, 0
	for i := 0; i < n; i += blockLen {
		end := min(i+blockLen, n)
		syms, values, from := d.block[:end-i], dst[size*i:size*end], part(base, size*i, size*end)
		if layout != noLevels {
			c.levelMap.classes(syms, i, 1)
		} else if g.last > 0 {
			c.classify(g, syms, from)
		}
		if err := c.decoder.read(v, syms); err != nil {
			return err
		}
		window := padded(raw, pos/8, t.rawBytes(end-i), d.spare[:])
		pos = pos&^7 + c.join(g, values, syms, window, pos&7, from)
		if pos > 8*len(raw) {
			return corrupt("raw bits are cut short")
		}
		for at := nextEscape(syms, 0); at >= 0; at = nextEscape(syms, at+1) {
			copy(values[at*size:], escapes.Take(size))
		}
	}
	in.Take((pos + 7) / 8)
	if finished(escapes) != nil || finished(in) != nil {
		return corrupt("escapes or raw bits do not add up")
	}
	return c.decoder.close()
}

func (c *Coder) readEscapes(in *cursor, size, limit int) (cursor, error) {
	list := resize(c.dense.escapes, size*in.Number(0, limit))
	c.dense.escapes = list
	if len(list) == 0 {
		return cursor{}, nil
	}
	body := in.Section()
	if m := Method(body.Byte()); m != methodPlanes {
		return cursor{Rest: list}, c.decodeBytes(list, m, body)
	}
	return cursor{Rest: list}, c.decodePlanes(list, body, nil)
}

// nextEscape returns the index of the first escape in syms from at on, or -1.
func nextEscape(syms []byte, at int) int {
	if i := bytes.IndexByte(syms[at:], symEscape); i >= 0 {
		return at + i
	}
	return -1
}
