// Package segment is the shared index of a store in a bucket: a few immutable files that hold
// excerpts of many others, so that a host need not ask for each. docs/shared-index.md specifies them.
//
// An excerpt says what a file holds, which never changes. It does not say that the file still exists.
package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"strings"

	"mstore/internal/lib/varbuf"
)

const (
	magic      = "MSSEGM\x00"
	header     = magic + "\x01"
	footerSize = 8 // the directory's length and checksum
	maxPath    = 1024
	// maxSize lies above the largest excerpt, which is a pack full of nodes with the largest table.
	maxSize = 256 << 20
)

var (
	errDamaged = errors.New("the segment is damaged")
	errTooNew  = errors.New("a later release wrote the segment")
)

// An Excerpt is some of the bytes of one of the store's files.
type Excerpt struct {
	Path   string
	Size   int64   // of the whole file
	Pieces []Piece // in rising order, and with no overlap
}

// A Piece is the bytes of a file from an offset on.
type Piece struct {
	Offset int64
	Data   []byte
}

// Whole returns the excerpt that has all of a file.
func Whole(path string, data []byte) Excerpt {
	return Excerpt{path, int64(len(data)), []Piece{{0, data}}}
}

// Append adds bytes that lie after all that the excerpt has so far.
func (e *Excerpt) Append(offset int64, data []byte) {
	if n := len(e.Pieces); n == 0 || e.Pieces[n-1].Offset+int64(len(e.Pieces[n-1].Data)) != offset {
		e.Pieces = append(e.Pieces, Piece{Offset: offset})
	}
	last := &e.Pieces[len(e.Pieces)-1]
	last.Data = append(last.Data, data...)
}

// footprint returns about what the excerpt adds to a segment.
func (e *Excerpt) footprint() int64 {
	size := len(e.Path) + 8
	for _, p := range e.Pieces {
		size += len(p.Data) + 12
	}
	return int64(size)
}

// An entry is an excerpt as a segment's directory has it.
type entry struct {
	path   string
	size   int64
	pieces []span
}

// A span says where a piece lies.
type span struct {
	offset     int64 // in its file
	at, length int32 // in the segment
	crc        uint32
}

func checksum(parts ...[]byte) (sum uint32) {
	for _, part := range parts {
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), part)
	}
	return sum
}

func encode(excerpts []Excerpt) []byte {
	size := int64(len(header) + footerSize)
	for i := range excerpts {
		size += excerpts[i].footprint()
	}
	data := append(make([]byte, 0, size), header...)
	var directory []byte
	for _, e := range excerpts {
		directory = binary.AppendUvarint(varbuf.AppendString(directory, e.Path), uint64(e.Size))
		directory = binary.AppendUvarint(directory, uint64(len(e.Pieces)))
		end := int64(0)
		for _, p := range e.Pieces {
			directory = binary.AppendUvarint(binary.AppendUvarint(directory, uint64(p.Offset-end)), uint64(len(p.Data)))
			directory = binary.LittleEndian.AppendUint32(directory, checksum(p.Data))
			data, end = append(data, p.Data...), p.Offset+int64(len(p.Data))
		}
	}
	data = binary.LittleEndian.AppendUint32(append(data, directory...), uint32(len(directory)))
	return binary.LittleEndian.AppendUint32(data, checksum([]byte(header), directory))
}

// readDirectory returns the entries of a segment of the given size. It reads none of the pieces.
func readDirectory(segment io.ReaderAt, size int64) ([]entry, error) {
	if size < int64(len(header)+footerSize) || size > maxSize {
		return nil, errDamaged
	}
	start, footer := make([]byte, len(header)), make([]byte, footerSize)
	if err := errors.Join(readAt(segment, start, 0), readAt(segment, footer, size-footerSize)); err != nil {
		return nil, err
	}
	unreadable := errDamaged
	if strings.HasPrefix(string(start), magic) && string(start) > header {
		unreadable = errTooNew
	}
	length := int64(binary.LittleEndian.Uint32(footer))
	end := size - footerSize - length
	if end < int64(len(header)) {
		return nil, unreadable
	}
	directory := make([]byte, length)
	if err := readAt(segment, directory, end); err != nil {
		return nil, err
	}
	switch {
	case checksum([]byte(header), directory) != binary.LittleEndian.Uint32(footer[4:]):
		return nil, unreadable
	case string(start) != header: // the checksum shows what it was
		return nil, errDamaged
	}
	return parseDirectory(directory, end)
}

// parseDirectory decodes entries, whose pieces must fill the segment up to end.
func parseDirectory(directory []byte, end int64) (entries []entry, _ error) {
	r, at := varbuf.NewReader(directory), int64(len(header))
	for r.More() {
		e := entry{path: string(r.String(maxPath)), size: int64(r.Uint(math.MaxUint32))}
		offset := int64(0)
		for n := r.Uint(uint64(len(directory))); n > 0; n-- {
			if !r.More() {
				return nil, errDamaged
			}
			offset += int64(r.Uint(uint64(e.size - offset)))
			length := int64(r.Uint(uint64(min(e.size-offset, end-at))))
			e.pieces = append(e.pieces, span{offset, int32(at), int32(length), binary.LittleEndian.Uint32(r.Fixed(4))})
			offset, at = offset+length, at+length
		}
		entries = append(entries, e)
	}
	if r.End() != nil || at != end {
		return nil, errDamaged
	}
	return entries, nil
}

func readAt(r io.ReaderAt, p []byte, offset int64) error {
	if n, err := r.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}

// decode returns a segment's excerpts, which share its bytes. It checks every byte.
func decode(data []byte) ([]Excerpt, []entry, error) {
	entries, err := readDirectory(bytes.NewReader(data), int64(len(data)))
	excerpts := make([]Excerpt, len(entries))
	for i, e := range entries {
		excerpts[i] = Excerpt{Path: e.path, Size: e.size}
		for _, s := range e.pieces {
			piece := Piece{s.offset, data[s.at:][:s.length:s.length]}
			if checksum(piece.Data) != s.crc {
				return nil, nil, errDamaged
			}
			excerpts[i].Pieces = append(excerpts[i].Pieces, piece)
		}
	}
	return excerpts, entries, err
}
