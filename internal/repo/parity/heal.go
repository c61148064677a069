package parity

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/klauspost/reedsolomon"
)

// maxFlippedCells bounds the work on a column. It is twice the number of flipped bits that must heal.
const maxFlippedCells = 16

// A stripe is a part of a pack in memory, with its parity.
type stripe struct {
	layout
	grid []byte // the data rows, then the parity rows
	sums []byte // the checksum that each cell should have
}

func (s *stripe) sum(i int) uint32 { return binary.LittleEndian.Uint32(s.sums[i*sumSize:]) }

func (s *stripe) isSound(i int) bool { return checksum(s.cell(s.grid, i)) == s.sum(i) }

// heal restores every column that it can. In the others, damaged cells still fail their checksums.
func (s *stripe) heal() error {
	coder, err := s.newCoder()
	for column := 0; column < s.columns && err == nil; column++ {
		err = s.healColumn(coder, column)
	}
	return err
}

// healColumn computes the damaged cells of a column from the sound ones. If there are
// more of them than parity rows, it first mends those whose checksum points to one
// flipped bit. Eight flipped bits leave at most four cells that cannot be mended so.
func (s *stripe) healColumn(coder reedsolomon.Encoder, column int) error {
	cells := make([][]byte, s.rows()) // nil where damaged
	var damaged []int
	for row := range cells {
		if i := row*s.columns + column; s.isSound(i) {
			cells[row] = s.cell(s.grid, i)
		} else {
			damaged = append(damaged, row)
		}
	}
	if len(damaged) <= s.parityRows {
		_, err := s.reconstruct(coder, column, cells, damaged)
		return err
	}
	if len(damaged) > s.parityRows+maxFlippedCells {
		return nil
	}

	var mended []int
	for _, row := range damaged {
		i := row*s.columns + column
		cells[row] = withBitFlippedBack(s.cell(s.grid, i), s.sum(i))
		if cells[row] != nil {
			mended = append(mended, row)
		}
	}
	// Three flipped bits can look like one. So a mended cell counts only if a cell
	// that is computed from it has the right checksum.
	lost := len(damaged) - len(mended)
	if lost >= s.parityRows {
		if lost > s.parityRows {
			return nil
		}
		_, err := s.reconstruct(coder, column, cells, damaged)
		return err
	}
	for _, suspect := range mended {
		others := slices.Clone(cells)
		others[suspect] = nil
		if healed, err := s.reconstruct(coder, column, others, damaged); healed || err != nil {
			return err
		}
	}
	return nil
}

// reconstruct computes the nil cells of a column. If they all have the right
// checksums, it copies the damaged rows from cells to the grid and reports true.
func (s *stripe) reconstruct(coder reedsolomon.Encoder, column int, cells [][]byte, damaged []int) (bool, error) {
	if err := coder.Reconstruct(cells); err != nil {
		return false, err
	}
	for _, row := range damaged {
		if checksum(cells[row]) != s.sum(row*s.columns+column) {
			return false, nil
		}
	}
	for _, row := range damaged {
		copy(s.cell(s.grid, row*s.columns+column), cells[row])
	}
	return true, nil
}

// withBitFlippedBack returns a copy of cell that differs in one bit and has the
// checksum want, or nil if there is none.
func withBitFlippedBack(cell []byte, want uint32) []byte {
	// A CRC is linear: what a flipped bit changes in it depends only on how many bits follow.
	difference := checksum(cell) ^ want
	change := uint32(1)
	for bit := 8*len(cell) - 1; bit >= 0; bit-- {
		change = change>>1 ^ change&1*crc32.Castagnoli
		if change == difference {
			mended := bytes.Clone(cell)
			mended[bit/8] ^= 1 << (bit % 8)
			return mended
		}
	}
	return nil
}
