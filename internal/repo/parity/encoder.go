package parity

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"

	"github.com/klauspost/reedsolomon"
)

// An Encoder makes the parity file of one pack. It holds one stripe of the pack
// (5 MB) and the file so far (2% of the pack). One that is never closed has
// written nothing and needs no cleaning up. It is not safe for concurrent use.
type Encoder struct {
	w        io.Writer
	packName string
	packSize int64
	buf      *buffers
	err      error
}

// buffers is the memory of an Encoder, which passes from one pack to the next.
type buffers struct {
	grid      []byte // the stripe so far
	file      []byte // the parity file so far
	rows      [][]byte
	fullCoder reedsolomon.Encoder // for stripes of maxDataRows
}

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

// NewEncoder returns an Encoder whose Close writes the parity file to w.
// packName is the last element of the pack's path.
func NewEncoder(w io.Writer, packName string) *Encoder {
	buf := spareBuffers.Get().(*buffers)
	buf.grid = buf.grid[:0]
	buf.file = append(buf.file[:0], make([]byte, headerSize)...)
	return &Encoder{w: w, packName: packName, buf: buf}
}

// Write takes the next bytes of the pack. Close reports its error too.
func (e *Encoder) Write(p []byte) (int, error) {
	if e.err == nil && e.packSize+int64(len(p)) > maxPackSize {
		e.err = fmt.Errorf("pack %s is too large for parity: the limit is %d bytes", e.packName, maxPackSize)
	}
	written := 0
	for written < len(p) && e.err == nil {
		n := min(len(p)-written, stripeSize-len(e.buf.grid))
		e.buf.reserve(len(e.buf.grid) + n)
		e.buf.grid = append(e.buf.grid, p[written:][:n]...)
		e.packSize += int64(n)
		written += n
		if len(e.buf.grid) == stripeSize {
			e.err = e.finishStripe()
		}
	}
	return written, e.err
}

// Close writes the whole parity file. It does not close the writer.
func (e *Encoder) Close() error {
	if e.err == nil && len(e.buf.grid) > 0 {
		e.err = e.finishStripe()
	}
	if e.err != nil {
		return e.err
	}
	header := encodeHeader(e.packName, e.packSize)
	copy(e.buf.file, header)
	e.buf.file = append(e.buf.file, header...)
	_, err := e.w.Write(e.buf.file)
	spareBuffers.Put(e.buf)
	e.buf, e.err = nil, fs.ErrClosed
	return err
}

// finishStripe appends the record of the stripe in the grid, and empties the grid.
func (e *Encoder) finishStripe() error {
	buf := e.buf
	l := layoutOf(e.packSize, stripeCount(e.packSize)-1)
	coder, err := buf.coder(l)
	if err != nil {
		return err
	}
	buf.reserve(l.gridSize())
	grid := buf.grid[:l.gridSize()]
	clear(grid[l.size:l.dataSize()])
	buf.rows = slices.AppendSeq(buf.rows[:0], slices.Chunk(grid, l.rowSize()))
	if err := coder.Encode(buf.rows); err != nil {
		return err
	}

	start := len(buf.file)
	for cell := range slices.Chunk(grid, l.cellSize) {
		buf.file = binary.LittleEndian.AppendUint32(buf.file, checksum(cell))
	}
	buf.file = binary.LittleEndian.AppendUint32(buf.file, tableChecksum(e.packName, l.index, buf.file[start:]))
	table := buf.file[start:]
	buf.file = append(buf.file, grid[l.dataSize():]...)
	if len(l.tableOffsets()) > 1 {
		buf.file = append(buf.file, table...)
	}
	buf.grid = grid[:0]
	return nil
}

// reserve makes room for a grid of the given size. Tiny packs never pay for a full one.
func (b *buffers) reserve(size int) {
	if size <= cap(b.grid) {
		return
	}
	capacity := 2 * tinyStripeSize
	if size > capacity {
		capacity = (maxDataRows + maxParityRows) * maxRowSize
	}
	b.grid = append(make([]byte, 0, capacity), b.grid...)
}

func (b *buffers) coder(l layout) (coder reedsolomon.Encoder, err error) {
	if l.dataRows != maxDataRows {
		return l.newCoder()
	}
	if b.fullCoder == nil {
		b.fullCoder, err = l.newCoder()
	}
	return b.fullCoder, err
}
