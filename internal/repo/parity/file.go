package parity

import (
	"context"
	"errors"
	"io"
	"runtime"
	"syscall"

	"mstore/internal/repo/backend"
)

// A file is a pack or a parity file, which may be cut short or have sectors that cannot be read.
type file struct {
	backend backend.Backend
	name    string
}

// salvage fills p from offset, with zeros for what is cut off or cannot be read,
// and reports whether it needed none. Checksums then find those places.
func (f file) salvage(ctx context.Context, p []byte, offset int64) (complete bool, err error) {
	if err := ctx.Err(); err != nil || len(p) == 0 {
		return true, err
	}
	err = f.backend.ReadAt(ctx, f.name, p, offset)
	if !errors.Is(err, io.ErrUnexpectedEOF) && !IsBadSector(err) {
		return err == nil, err
	}
	clear(p)
	end := offset + int64(len(p))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		size, err := f.size(ctx, end-1)
		if err == nil && size > offset {
			_, err = f.salvage(ctx, p[:size-offset], offset)
		}
		return false, err
	}
	first, last := offset/sectorSize, (end-1)/sectorSize
	if first == last {
		return false, nil
	}
	middle := (first + last + 1) / 2 * sectorSize
	if _, err := f.salvage(ctx, p[:middle-offset], offset); err != nil {
		return false, err
	}
	_, err = f.salvage(ctx, p[middle-offset:], middle)
	return false, err
}

// size returns the file's size, or limit if that is less. It bisects, because a
// backend tells sizes only in the listing of a whole folder.
func (f file) size(ctx context.Context, limit int64) (int64, error) {
	low, high := int64(0), limit
	for low < high {
		middle := (low + high) / 2
		exists, err := f.hasByte(ctx, middle)
		if err != nil {
			return 0, err
		}
		if exists {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}

func (f file) hasByte(ctx context.Context, offset int64) (bool, error) {
	err := f.backend.ReadAt(ctx, f.name, make([]byte, 1), offset)
	if err == nil || IsBadSector(err) {
		return true, nil
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return false, nil
	}
	return false, err
}

// IsBadSector reports whether err says that the disk cannot return these bytes.
func IsBadSector(err error) bool {
	const windowsErrorCRC = syscall.Errno(23)
	if runtime.GOOS == "windows" && errors.Is(err, windowsErrorCRC) {
		return true
	}
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG)
}
