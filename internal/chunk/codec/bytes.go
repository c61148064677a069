package codec

import (
	"fmt"

	"github.com/klauspost/compress/zstd"
)

// The methods raw, repeat, zstd and entropy code a string of bytes: a whole chunk or one plane.
const (
	minSqueeze = 32       // shorter strings never pay for a header
	zstdTrial  = 16 << 10 // how much of a plane shows whether zstd finds repeats in it
	zstdWindow = 1 << 20
)

type bytesScratch struct {
	syms    []byte
	hist    histogram
	frame   []byte
	encoder *zstd.Encoder
	decoder *zstd.Decoder
}

// appendBytes appends the shortest payload that it finds for data. Opaque data
// is left to zstd. In numbers, matches are mostly chance, so zstd has to beat
// plain entropy coding on a trial first.
func (c *Coder) appendBytes(dst, data []byte, opaque bool) []byte {
	if unit := period(data); unit > 0 {
		return append(append(dst, byte(methodRepeat)), data[:unit]...)
	}
	if len(data) < minSqueeze {
		return AppendRaw(dst, data)
	}

	// Decoding takes time, which a saving of under 1% does not earn.
	best, size := methodRaw, len(data)-len(data)/128
	if !opaque {
		if guess := c.countBytes(data); guess < size {
			best, size = methodEntropy, guess
		}
	}
	if opaque || len(data) <= 2*zstdTrial || c.guessZstd(data) < size {
		if frame := c.compress(data); len(frame) < size {
			return append(append(dst, byte(methodZstd)), frame...)
		}
	}
	if best == methodEntropy {
		if head, words := c.encoder.encode(c.simd(), c.bytes.syms, &c.bytes.hist); len(head)+len(words) < len(data) {
			return append(append(append(dst, byte(methodEntropy)), head...), words...)
		}
	}
	return AppendRaw(dst, data)
}

// guessZstd returns about how long data's frame is, from a trial on its middle.
func (c *Coder) guessZstd(data []byte) int {
	return len(c.compress(data[len(data)/2:][:zstdTrial])) * (len(data) >> 10) / (zstdTrial >> 10)
}

// countBytes makes data the next symbols to encode, and returns about how many bytes they will take.
func (c *Coder) countBytes(data []byte) int {
	c.bytes.syms = resize(c.bytes.syms, 2*len(data))
	syms := c.bytes.syms
	for i, b := range data {
		le.PutUint16(syms[2*i:2*i+2], uint16(b))
	}
	c.bytes.hist.reset(1, len(data))
	c.bytes.hist.add(syms)
	size, distinct := c.bytes.hist.class(0).entropy()
	// A rare symbol takes a whole slot from the others, so a table fits a little worse than the counts.
	waste := cost(len(data)) * cost(distinct) * oneBit >> maxScale / 2
	states := min(len(data)/256+6, 3*vectorLanes)
	return int((size+waste+cost(distinct)*entryCost+tableCost)/oneByte) + states
}

// compress returns data as a zstd frame, which is valid until the next call.
func (c *Coder) compress(data []byte) []byte {
	if c.bytes.encoder == nil {
		c.bytes.encoder = must(zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true),
			zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true)))
	}
	c.bytes.frame = c.bytes.encoder.EncodeAll(data, c.bytes.frame[:0])
	return c.bytes.frame
}

// decompress never gives more than dst holds, whatever the frame claims.
func (c *Coder) decompress(dst, frame []byte) error {
	if c.bytes.decoder == nil {
		c.bytes.decoder = must(zstd.NewReader(nil,
			zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxMemory(MaxChunk), zstd.WithDecoderMaxWindow(MaxChunk)))
	}
	plain, err := c.bytes.decoder.DecodeAll(frame, dst[:0:len(dst)])
	if err != nil {
		return fmt.Errorf("%w: %w", err, ErrCorrupt)
	}
	if len(plain) != len(dst) {
		return corrupt("frame has the wrong length")
	}
	copy(dst, plain)
	return nil
}

// must is for zstd's constructors, which fail only on a bad option.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (c *Coder) decodeBytes(dst []byte, m Method, in cursor) error {
	if in.Bad {
		return corrupt("payload is cut short")
	}
	switch m {
	case methodRaw:
		copy(dst, in.Take(len(dst)))
		return finished(in)
	case methodRepeat:
		if len(in.Rest) == 0 || len(in.Rest) > len(dst) {
			return corrupt("bad unit")
		}
		for n := copy(dst, in.Rest); n < len(dst); n *= 2 {
			copy(dst[n:], dst[:n])
		}
		return nil
	case methodZstd:
		return c.decompress(dst, in.Rest)
	case methodEntropy:
		return c.decodeEntropy(dst, in)
	}
	return corrupt("unknown method")
}

func (c *Coder) decodeEntropy(dst []byte, in cursor) error {
	if err := c.decoder.open(&in); err != nil {
		return err
	}
	if c.decoder.tables > 1 {
		return corrupt("several tables and no classes")
	}
	for i := 0; i < len(dst); i += blockLen {
		if err := c.decoder.read(c.simd(), dst[i:min(i+blockLen, len(dst))]); err != nil {
			return err
		}
	}
	if err := c.decoder.close(); err != nil {
		return err
	}
	return finished(in)
}
