package parity

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
)

// A Reader reads a pack as it was written, whatever damage its parity file can undo.
// It changes neither file. It keeps the stripe that it read last, which takes up
// to 5 MB. It is safe for concurrent use.
type Reader struct {
	pack, parity file
	packName     string
	packSize     int64

	mu   sync.Mutex
	last *stripe
}

// Open reads the header of a pack's parity file. If there is no such file, the
// error is [fs.ErrNotExist].
func Open(ctx context.Context, b backend.Backend, packPath, parityPath string) (*Reader, error) {
	r := &Reader{pack: file{b, packPath}, parity: file{b, parityPath}, packName: path.Base(packPath)}
	err := r.readHeader(ctx, 0)
	if errors.Is(err, fault.ErrCorrupt) {
		err = r.readLastHeader(ctx)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Reader) readLastHeader(ctx context.Context) error {
	size, err := r.parity.size(ctx, fileSize(maxPackSize))
	if err != nil {
		return err
	}
	return r.readHeader(ctx, max(0, size-headerSize))
}

func (r *Reader) readHeader(ctx context.Context, offset int64) error {
	header := make([]byte, headerSize)
	if _, err := r.parity.salvage(ctx, header, offset); err != nil {
		return err
	}
	fields, sum := header[:headerSize-sumSize], binary.LittleEndian.Uint32(header[headerSize-sumSize:])
	if !bytes.HasPrefix(fields, []byte(magic)) || sum != headerChecksum(r.packName, fields) {
		return r.damaged("has a damaged header, or belongs to another pack")
	}
	fileVersion := fields[len(magic)]
	if fileVersion > version {
		return fault.TooNew("%s has version %d of the parity format, and this release knows version %d", r.parity.name, fileVersion, version)
	}
	r.packSize = int64(binary.LittleEndian.Uint32(fields[len(magic)+1:]))
	if fileVersion != version || r.packSize > maxPackSize {
		return r.damaged("has an impossible header")
	}
	return nil
}

// PackSize returns the size that the pack had when it was written.
func (r *Reader) PackSize() int64 { return r.packSize }

// ReadAt fills p with the bytes that were written to the pack at offset. It fails
// with [fault.ErrCorrupt] if some of them are beyond healing, and with
// [io.ErrUnexpectedEOF] if they lie outside PackSize.
func (r *Reader) ReadAt(ctx context.Context, p []byte, offset int64) error {
	if offset < 0 || offset > r.packSize-int64(len(p)) {
		return &fs.PathError{Op: "read", Path: r.pack.name, Err: io.ErrUnexpectedEOF}
	}
	for len(p) > 0 {
		s, err := r.healedStripe(ctx, int(offset/stripeSize))
		if err != nil {
			return err
		}
		start := int(offset % stripeSize)
		end := min(start+len(p), s.size)
		for i := start / s.cellSize; i*s.cellSize < end; i++ {
			if !s.isSound(i) {
				at := offset + int64(max(0, i*s.cellSize-start))
				return fault.Errorf(fault.ErrCorrupt, "pack %s has more damage at byte %d than its parity can heal", r.packName, at)
			}
		}
		n := copy(p, s.grid[start:end])
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// healedStripe returns a stripe, healed as far as that is possible. It never changes afterwards.
func (r *Reader) healedStripe(ctx context.Context, index int) (*stripe, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.last != nil && r.last.index == index {
		return r.last, nil
	}
	s, _, err := r.readRecord(ctx, index)
	if err != nil {
		return nil, err
	}
	if _, err := r.pack.salvage(ctx, s.grid[:s.size], int64(index)*stripeSize); err != nil {
		return nil, err
	}
	if err := s.heal(); err != nil {
		return nil, err
	}
	r.last = s
	return s, nil
}

// readRecord returns a stripe with its checksums and parity rows but no data yet,
// and reports whether the record is free of damage.
func (r *Reader) readRecord(ctx context.Context, index int) (s *stripe, intact bool, err error) {
	l := layoutOf(r.packSize, index)
	record := make([]byte, l.recordSize())
	if intact, err = r.parity.salvage(ctx, record, l.recordOffset()); err != nil {
		return nil, false, err
	}
	s = &stripe{layout: l}
	for _, offset := range l.tableOffsets() {
		table := record[offset:][:l.tableSize()]
		sums, sum := table[:len(table)-sumSize], table[len(table)-sumSize:]
		if binary.LittleEndian.Uint32(sum) == tableChecksum(r.packName, index, sums) {
			s.sums = sums
		} else {
			intact = false
		}
	}
	if s.sums == nil {
		return nil, false, r.damaged("has lost the checksums of a stripe")
	}
	s.grid = make([]byte, l.gridSize())
	copy(s.grid[l.dataSize():], record[l.tableSize():])
	for i := l.dataRows * l.columns; i < l.rows()*l.columns; i++ {
		intact = intact && s.isSound(i)
	}
	return s, intact, nil
}

// Check reads the whole parity file, and fails with [fault.ErrCorrupt] if any
// byte of it is damaged, missing or extra. It does not read the pack.
func (r *Reader) Check(ctx context.Context) error {
	size := fileSize(r.packSize)
	header := make([]byte, headerSize)
	for _, offset := range []int64{0, size - headerSize} {
		complete, err := r.parity.salvage(ctx, header, offset)
		if err != nil {
			return err
		}
		if !complete || !bytes.Equal(header, encodeHeader(r.packName, r.packSize)) {
			return r.damaged("is cut short, or has a damaged header")
		}
	}
	for index := range stripeCount(r.packSize) {
		_, intact, err := r.readRecord(ctx, index)
		if err != nil {
			return err
		}
		if !intact {
			return r.damaged("has a damaged record")
		}
	}
	tooLong, err := r.parity.hasByte(ctx, size)
	if tooLong {
		return r.damaged("has bytes after its end")
	}
	return err
}

func (r *Reader) damaged(why string) error { return fault.Repairable("%s %s", r.parity.name, why) }
