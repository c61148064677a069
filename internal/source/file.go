package source

import (
	"context"
	"io"
	"slices"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A File is a file of a version, read from its chunks.
type File struct {
	reader Reader
	chunks []merkle.Chunk
	ends   []int64 // of each chunk, in the file

	mu      sync.Mutex
	scratch chunk.Scratch
	held    int // which chunk data is, or -1
	data    []byte
}

// Open returns a File. It reads nothing yet.
func (r Reader) Open(f *merkle.File) (*File, error) {
	file := &File{reader: r, held: -1}
	var end int64
	for _, c := range f.Chunks() {
		end += int64(c.Size)
		if end > f.Size {
			break
		}
		file.chunks, file.ends = append(file.chunks, c), append(file.ends, end)
	}
	if end != f.Size {
		return nil, fault.Errorf(fault.ErrCorrupt, "its chunks do not add up to its size of %d bytes", f.Size)
	}
	return file, nil
}

// Chunks returns the file's chunks in order. The caller must not change the list.
func (f *File) Chunks() []merkle.Chunk { return f.chunks }

// Stream reads the whole file. The caller must close the Stream.
func (f *File) Stream(ctx context.Context) *Stream {
	return f.reader.Stream(ctx, f.chunks)
}

// ReadAt implements [io.ReaderAt]. It keeps the last chunk, so that small reads of neighbouring bytes are cheap.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i, _ := slices.BinarySearch(f.ends, offset+1)
	for ; n < len(p); i++ {
		if i == len(f.ends) || offset < 0 || offset >= f.ends[len(f.ends)-1] {
			return n, io.EOF
		}
		if err := f.hold(i); err != nil {
			return n, err
		}
		start := f.ends[i] - int64(len(f.data))
		n += copy(p[n:], f.data[offset+int64(n)-start:])
	}
	return n, nil
}

func (f *File) hold(i int) (err error) {
	if f.held == i {
		return nil
	}
	f.held = -1
	f.data, err = f.reader.Chunk(&f.scratch, f.chunks[i], f.data)
	if err == nil {
		f.held = i
	}
	return err
}

// Close implements [io.Closer]. A File holds nothing but memory.
func (f *File) Close() error { return nil }
