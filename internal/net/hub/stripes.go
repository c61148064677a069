package hub

import (
	"context"
	"io"
)

// One connection seldom fills the link to a CDN, so a large file comes in stripes, several at once.
const (
	stripeSize   = 8 << 20
	stripesAhead = 3 // of the one that is being read
	stripeBudget = 8 // the buffers that all of a Client's files share
)

// Open returns the file's bytes from offset to its end. A broken download goes on where it stopped.
func (f *File) Open(ctx context.Context, offset int64) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	return &striped{ctx: ctx, cancel: cancel, file: f, next: offset}
}

type striped struct {
	ctx     context.Context
	cancel  func()
	file    *File
	stripes []io.ReadCloser // the one that is being read, and those after it
	next    int64           // the first byte that is in no stripe yet
}

func (s *striped) Read(p []byte) (int, error) {
	for s.extend(); len(s.stripes) > 0; s.extend() {
		if n, err := s.stripes[0].Read(p); err != io.EOF { //nolint:errorlint // only a bare EOF ends a stripe
			return n, err
		}
		_ = s.stripes[0].Close()
		s.stripes = s.stripes[1:]
	}
	return 0, io.EOF
}

// extend starts more stripes. It never waits for a buffer: the one at the front needs none.
func (s *striped) extend() {
	for s.next < s.file.Size && len(s.stripes) <= stripesAhead {
		part := &stream{ctx: s.ctx, file: s.file, offset: s.next, end: min(s.next+s.file.client.stripe, s.file.Size)}
		switch ranges := s.file.ranges.Load(); {
		case len(s.stripes) == 0:
			if ranges == rangesIgnored {
				part.end = s.file.Size
			}
			s.stripes = append(s.stripes, part)
		case ranges != rangesWork:
			return
		default:
			select {
			case buf := <-s.file.client.buffers:
				s.stripes = append(s.stripes, prefetch(part, buf))
			default:
				return
			}
		}
		s.next = part.end
	}
}

func (s *striped) Close() error {
	s.cancel()
	for _, stripe := range s.stripes {
		_ = stripe.Close()
	}
	s.stripes, s.next = nil, s.file.Size
	return nil
}

// A fetched stripe is downloaded into a buffer, ahead of its reader.
type fetched struct {
	home      chan<- []byte
	done      chan struct{}
	buf, rest []byte
	err       error // follows rest
}

func prefetch(part *stream, buf []byte) *fetched {
	if buf == nil {
		buf = make([]byte, part.file.client.stripe)
	}
	f := &fetched{home: part.file.client.buffers, done: make(chan struct{}), buf: buf, err: io.EOF}
	size := part.end - part.offset
	go func() {
		defer close(f.done)
		defer part.Close()
		n, err := io.ReadFull(part, buf[:size])
		if f.rest = buf[:n]; err != nil {
			f.err = err
		}
	}()
	return f
}

func (f *fetched) Read(p []byte) (int, error) {
	if <-f.done; len(f.rest) == 0 {
		return 0, f.err
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func (f *fetched) Close() error {
	<-f.done
	f.home <- f.buf
	return nil
}
