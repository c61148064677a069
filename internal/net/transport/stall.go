package transport

import (
	"io"
	"slices"
	"sync"
	"time"
)

// A stallTimer expires when a read has waited for its limit and no write has got
// through in that time. Time that the caller spends elsewhere does not count,
// so a slow disk or a low --bwlimit is no stall.
type stallTimer struct {
	limit   time.Duration
	expired func()

	mu    sync.Mutex
	timer *time.Timer // running while a read waits
}

func (s *stallTimer) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timer = time.AfterFunc(s.limit, s.expired)
}

func (s *stallTimer) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Reset(s.limit)
	}
}

func (s *stallTimer) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (s *stallTimer) reader(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		s.start()
		defer s.stop()
		return r.Read(p)
	})
}

// writer passes a long write on in pieces, each of which counts as progress.
func (s *stallTimer) writer(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (written int, err error) {
		for piece := range slices.Chunk(p, 64<<10) {
			n, err := w.Write(piece)
			written += n
			if err != nil {
				return written, err
			}
			s.restart()
		}
		return written, nil
	})
}
