package scan

import (
	"context"
	"io"
	"slices"
	"sort"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan/container"
	"mstore/internal/source"
	"mstore/merkle"
)

// InputsOf returns a version's files as Inputs that read its chunks from src.
// Only the order of the chunks is taken from the tree, so scanning them puts the
// rest of it to the test.
func InputsOf(src source.Source, v *merkle.Version, executables []string) []Input {
	pool := chunk.NewPool()
	inputs := make([]Input, len(v.Files))
	for i := range v.Files {
		f := &v.Files[i]
		inputs[i] = Input{
			Name: f.Path, Size: f.Size, Executable: slices.Contains(executables, f.Path),
			OpenAt: func(context.Context) (container.ReaderAtCloser, error) { return openChunked(src, pool, f) },
			Open: func(ctx context.Context) (io.ReadCloser, error) {
				c, err := openChunked(src, pool, f)
				if err != nil {
					return nil, err
				}
				return c.stream(ctx), nil
			},
		}
	}
	return inputs
}

// A chunked is a file whose bytes are in a Source.
type chunked struct {
	src    source.Source
	pool   chunk.Pool
	chunks []merkle.Chunk
	ends   []int64 // of each chunk, in the file

	mu   sync.Mutex
	held int // which chunk data is, or -1
	data []byte
}

func openChunked(src source.Source, pool chunk.Pool, f *merkle.File) (*chunked, error) {
	c := &chunked{src: src, pool: pool, held: -1}
	var end int64
	for _, chunk := range f.Chunks() {
		end += int64(chunk.Size)
		if end > f.Size {
			break
		}
		c.chunks, c.ends = append(c.chunks, chunk), append(c.ends, end)
	}
	if end != f.Size {
		return nil, fault.Errorf(fault.ErrCorrupt, "its chunks do not add up to its size of %d bytes", f.Size)
	}
	return c, nil
}

func (c *chunked) read(i int, buf []byte) (data []byte, err error) {
	err = c.pool.With(func(s *chunk.Scratch) error {
		chunk, err := c.src.Read(s, c.chunks[i].ID, buf)
		data = chunk.Data
		return err
	})
	if err == nil && len(data) != c.chunks[i].Size {
		err = fault.Errorf(fault.ErrCorrupt, "chunk %s has %d bytes, not %d", c.chunks[i].ID.Short(), len(data), c.chunks[i].Size)
	}
	return data, err
}

func (c *chunked) ReadAt(p []byte, offset int64) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := sort.Search(len(c.ends), func(i int) bool { return c.ends[i] > offset }); n < len(p); i++ {
		if i == len(c.ends) || offset < 0 {
			return n, io.EOF
		}
		if c.held != i {
			c.held = -1
			if c.data, err = c.read(i, c.data); err != nil {
				return n, err
			}
			c.held = i
		}
		n += copy(p[n:], c.data[int64(len(c.data))-(c.ends[i]-offset-int64(n)):])
	}
	return n, nil
}

func (c *chunked) Close() error { return nil }

// stream decodes a few chunks ahead of its reader, on every core.
func (c *chunked) stream(ctx context.Context) io.ReadCloser {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(work.Ordered(ctx, len(c.chunks), func(_ *struct{}, i int, buf []byte) ([]byte, error) {
			return c.read(i, buf[:0])
		}, func(_ int, data []byte) error {
			_, err := w.Write(data)
			return err
		}))
	}()
	return pipe{r, done}
}

// A pipe's Close returns only when its Source is no longer in use.
type pipe struct {
	*io.PipeReader
	done <-chan struct{}
}

func (p pipe) Close() error {
	err := p.PipeReader.Close()
	<-p.done
	return err
}
