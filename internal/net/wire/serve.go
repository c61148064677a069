package wire

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A server that is getting somewhere says so at an interval between these.
const (
	minAliveInterval = time.Second
	maxAliveInterval = 20 * time.Second // proxies have timeouts too
)

type timeoutKey struct{}

// WithTimeout tells [Answer] how long the client waits for a sign of life. It then
// gets no more of them than it needs, and is told when its request waits for room.
func WithTimeout(ctx context.Context, timeout time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, timeout)
}

// TimeoutOf returns what WithTimeout was given, if it was called.
func TimeoutOf(ctx context.Context) (_ time.Duration, stated bool) {
	timeout, stated := ctx.Value(timeoutKey{}).(time.Duration)
	return timeout, stated
}

// A Handler answers one request. It need not end its run of frames.
type Handler func(ctx context.Context, op string, r *Reader, w *Writer) error

// Answer runs h on one request, sends its error if it fails, and returns that error.
func Answer(ctx context.Context, h Handler, op string, in io.Reader, out io.Writer) error {
	return AnswerAndTell(ctx, h, op, in, out, func() {})
}

// AnswerAndTell is [Answer], and calls doneReading as soon as it will read no more from in.
func AnswerAndTell(ctx context.Context, h Handler, op string, in io.Reader, out io.Writer, doneReading func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watched := &watchedReader{Reader: in}
	r, w := NewReader(watched), NewWriter(out)
	r.atEnd = sync.OnceFunc(doneReading)

	timeout, stated := TimeoutOf(ctx)
	interval, busy := min(max(timeout/3, minAliveInterval), maxAliveInterval), make(chan struct{}, 1)
	if stated {
		r.OnBusy(func() {
			select {
			case busy <- struct{}{}:
			default:
			}
		})
	}

	err := func() error {
		defer keepAlive(watched, w, interval, busy, cancel)() // also if h panics
		defer r.atEnd()
		if err := h(ctx, op, r, w); err != nil {
			return err
		}
		return r.Drain()
	}()
	if err != nil {
		_ = w.Fail(err) // the link may be what failed
		return err
	}
	return w.End()
}

// keepAlive writes signs of life until stop is called. While a request stalls
// on its way here, silence lets the client notice.
func keepAlive(request *watchedReader, w *Writer, interval time.Duration, busy <-chan struct{}, failed func(error)) (stop func()) {
	var alive sync.WaitGroup
	ticker, done := time.NewTicker(untilFirstSign(interval)), make(chan struct{})
	alive.Go(func() {
		for {
			var err error
			select {
			case <-done:
				return
			case <-busy:
				err = w.frame(frameBusy, nil, nil)
			case <-ticker.C:
				ticker.Reset(interval)
				if request.moved.Swap(false) || !request.waiting.Load() {
					err = w.frame(frameAlive, nil, nil)
				}
			}
			if err != nil {
				failed(err)
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		alive.Wait()
	}
}

// untilFirstSign lines requests up by the clock, so that a server with many idle ones wakes once for them all.
func untilFirstSign(interval time.Duration) time.Duration {
	return max(minAliveInterval, time.Until(time.Now().Truncate(interval).Add(interval)))
}

type watchedReader struct {
	io.Reader
	waiting, moved atomic.Bool
}

func (r *watchedReader) Read(p []byte) (int, error) {
	r.waiting.Store(true)
	defer r.waiting.Store(false)
	defer r.moved.Store(true)
	return r.Reader.Read(p)
}
