// Package parity writes and reads parity files: Reed-Solomon codes from which a
// damaged pack can be healed with no other copy. docs/parity-format.md specifies
// them byte by byte.
package parity

import (
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/klauspost/reedsolomon"
)

// Dir is the backend folder that holds parity files, each under its pack's name.
const Dir = "parity"

const (
	magic      = "MSPARTY"
	version    = 1
	headerSize = 16
	sumSize    = 4
	sectorSize = 4096

	maxPackSize = 1 << 30

	maxCellSize   = 4032 // three of the blocks that hash/crc32 sums side by side
	maxColumns    = 5
	maxDataRows   = 252 // GF(2^8) allows 256 rows
	maxParityRows = 4
	maxRowSize    = maxColumns * maxCellSize
	stripeSize    = maxDataRows * maxRowSize

	// From fullPackSize up, even a short last stripe can have full rows within 3% of the pack.
	fullPackSize = 6 << 20
	// In a smaller pack, a short stripe has about this many rows.
	shortStripeRows = 192
	// Below tinyStripeSize, four parity rows and the checksums would take more than 3%.
	tinyStripeSize = 128 << 10
)

// A layout is the shape of one stripe. The stripe's bytes fill a grid of cells row by
// row, and each column is one Reed-Solomon code. So a run of damage is spread over all codes.
type layout struct {
	index      int // of the stripe in its pack
	size       int // bytes of the pack; zeros fill up the last data row
	cellSize   int
	columns    int
	dataRows   int
	parityRows int
}

func stripeCount(packSize int64) int { return ceilDiv(int(packSize), stripeSize) }

func layoutOf(packSize int64, index int) layout {
	l := layout{index: index, size: min(stripeSize, int(packSize)-index*stripeSize), parityRows: maxParityRows}
	rowSize := min(maxRowSize, ceilDiv(l.size, shortStripeRows))
	if packSize >= fullPackSize {
		rowSize = maxRowSize
	} else if l.size < tinyStripeSize {
		// This makes the parity row as large as the checksums, which is where their sum is least.
		rowSize = int(math.Ceil(math.Sqrt(float64(sumSize * l.size))))
		l.parityRows = 1
	}
	l.columns = ceilDiv(rowSize, maxCellSize)
	l.cellSize = ceilDiv(rowSize, l.columns)
	l.dataRows = ceilDiv(l.size, l.rowSize())
	return l
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func (l layout) rows() int       { return l.dataRows + l.parityRows }
func (l layout) rowSize() int    { return l.columns * l.cellSize }
func (l layout) dataSize() int   { return l.dataRows * l.rowSize() }
func (l layout) paritySize() int { return l.parityRows * l.rowSize() }
func (l layout) gridSize() int   { return l.rows() * l.rowSize() }
func (l layout) tableSize() int  { return (l.rows()*l.columns + 1) * sumSize }

// tableOffsets returns where the copies of the table lie in the stripe's record. A
// second one is of use only if one bad sector cannot reach both.
func (l layout) tableOffsets() []int {
	if l.paritySize() < sectorSize {
		return []int{0}
	}
	return []int{0, l.tableSize() + l.paritySize()}
}

func (l layout) recordSize() int { return len(l.tableOffsets())*l.tableSize() + l.paritySize() }

// recordOffset returns where the stripe's record lies in the parity file.
func (l layout) recordOffset() int64 {
	return headerSize + int64(l.index)*int64(layoutOf(stripeSize, 0).recordSize())
}

// cell returns cell i of grid, counting row by row.
func (l layout) cell(grid []byte, i int) []byte { return grid[i*l.cellSize:][:l.cellSize] }

func (l layout) newCoder() (reedsolomon.Encoder, error) {
	return reedsolomon.New(l.dataRows, l.parityRows,
		reedsolomon.WithCauchyMatrix(), reedsolomon.WithMaxGoroutines(1), reedsolomon.WithInversionCache(false))
}

// fileSize returns the size of the parity file of a pack.
func fileSize(packSize int64) int64 {
	if packSize == 0 {
		return 2 * headerSize
	}
	last := layoutOf(packSize, stripeCount(packSize)-1)
	return last.recordOffset() + int64(last.recordSize()) + headerSize
}

func checksum(data []byte) uint32 { return extendChecksum(0, data) }

func extendChecksum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
}

// headerChecksum and tableChecksum cover the pack's name, so a file under another's name is damage.
func headerChecksum(packName string, fields []byte) uint32 {
	return extendChecksum(checksum([]byte(packName)), fields)
}

func tableChecksum(packName string, index int, sums []byte) uint32 {
	prefix := binary.LittleEndian.AppendUint32([]byte(packName), uint32(index))
	return extendChecksum(checksum(prefix), sums)
}

func encodeHeader(packName string, packSize int64) []byte {
	fields := binary.LittleEndian.AppendUint32(append([]byte(magic), version), uint32(packSize))
	return binary.LittleEndian.AppendUint32(fields, headerChecksum(packName, fields))
}
