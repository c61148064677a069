package torch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
)

// Signatures and sizes of zip records.
const (
	localMagic   = "PK\x03\x04"
	endMagic     = "PK\x05\x06"
	end64Magic   = "PK\x06\x06"
	locatorMagic = "PK\x06\x07"

	localSize   = 30
	endSize     = 22
	end64Size   = 56
	locatorSize = 20

	maxArchives  = 1 << 20
	maxEntries   = 1 << 19
	maxDirectory = 64 << 20
)

// bounds is where one zip archive lies in a file.
type bounds struct {
	start, end int64
	directory  int64 // its offset within the archive
	oversized  bool  // its directory is beyond the limit
}

// findArchives splits a file into the zip archives that lie end to end in it.
// archive/zip cannot, and PyTorch leaves sizes out of local headers, so it goes
// backwards: each end record tells where its archive began.
func findArchives(r io.ReaderAt, size int64) ([]bounds, error) {
	record, end, err := lastEndRecord(r, size)
	if err != nil {
		return nil, err
	}
	var archives []bounds
	for end > 0 {
		if len(archives) == maxArchives {
			return nil, fmt.Errorf("over %d zip archives", maxArchives)
		}
		b, err := archiveBefore(r, record)
		if err != nil {
			return nil, err
		}
		b.end = end
		archives = append(archives, b)
		record, end = b.start-endSize, b.start
	}
	slices.Reverse(archives)
	return archives, nil
}

func errNoEnd() error {
	return fmt.Errorf("%w: the zip archive's directory, which ends it, is missing", ErrTruncated)
}

// lastEndRecord returns where the last end record starts, and where it ends
// with its comment.
func lastEndRecord(r io.ReaderAt, size int64) (start, end int64, err error) {
	base := max(size-endSize-math.MaxUint16, 0)
	tail, err := readAt(r, base, size-base)
	if err != nil {
		return 0, 0, err
	}
	at := bytes.LastIndex(tail[:max(len(tail)-endSize+len(endMagic), 0)], []byte(endMagic))
	if at < 0 {
		return 0, 0, errNoEnd()
	}
	after := at + endSize + int(binary.LittleEndian.Uint16(tail[at+20:]))
	if after > len(tail) {
		return 0, 0, errNoEnd()
	}
	// Padding may follow an archive, but the start of another one is a cut.
	next := tail[after:min(after+len(localMagic), len(tail))]
	if len(next) > 0 && bytes.HasPrefix([]byte(localMagic), next) {
		return 0, 0, errNoEnd()
	}
	return base + int64(at), base + int64(after), nil
}

// archiveBefore finds the start of the archive whose end record is at record.
func archiveBefore(r io.ReaderAt, record int64) (bounds, error) {
	if record < 0 {
		return bounds{}, errNoEnd()
	}
	before := min(record, end64Size+locatorSize)
	buf, err := readAt(r, record-before, before+endSize)
	if err != nil {
		return bounds{}, err
	}
	le, end := binary.LittleEndian, buf[before:]
	directoryEnd, size, offset := uint64(record), uint64(le.Uint32(end[12:])), uint64(le.Uint32(end[16:]))
	entries := uint64(le.Uint16(end[10:]))
	if before == end64Size+locatorSize && hasPrefix(buf, end64Magic) && hasPrefix(buf[end64Size:], locatorMagic) {
		directoryEnd, size, offset = uint64(record-before), le.Uint64(buf[40:]), le.Uint64(buf[48:])
		entries = le.Uint64(buf[32:])
	}
	if !hasPrefix(end, endMagic) || size > directoryEnd || offset > directoryEnd-size {
		return bounds{}, errNoEnd()
	}
	return bounds{start: int64(directoryEnd - size - offset), directory: int64(offset), oversized: size > maxDirectory || entries > maxEntries}, nil
}

// An endSearchReader is an archive as archive/zip gets it. That package first searches the last
// kibibyte backwards for the end record, which is known to follow the directory. So the first read
// has zeros for what precedes the directory: that is tensor data, which a store would have to decode.
type endSearchReader struct {
	archive   io.ReaderAt
	directory int64
	searched  bool
}

func (r *endSearchReader) ReadAt(p []byte, offset int64) (int, error) {
	var skipped int64
	if !r.searched && offset < r.directory && offset+int64(len(p)) > r.directory {
		skipped = r.directory - offset
		clear(p[:skipped])
	}
	r.searched = true
	n, err := r.archive.ReadAt(p[skipped:], offset+skipped)
	return int(skipped) + n, err
}

func hasPrefix(b []byte, prefix string) bool { return bytes.HasPrefix(b, []byte(prefix)) }

// readAt reads n bytes, a number that the caller has bounded.
func readAt(r io.ReaderAt, offset, n int64) ([]byte, error) {
	buf := make([]byte, max(n, 0))
	if _, err := io.ReadFull(io.NewSectionReader(r, offset, n), buf); err != nil {
		return nil, fmt.Errorf("read %d bytes at %d: %w", n, offset, err)
	}
	return buf, nil
}
