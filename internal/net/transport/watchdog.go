package transport

import (
	"io"
	"sync"
	"time"
)

// A watchdog barks when a read has waited for stall and no write has got
// through in that time. Time that the caller spends elsewhere does not count,
// so a slow disk or a low --bwlimit is no stall.
type watchdog struct {
	stall time.Duration
	bark  func()

	mu    sync.Mutex
	timer *time.Timer // running while a read waits
}

func (d *watchdog) watch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer = time.AfterFunc(d.stall, d.bark)
}

func (d *watchdog) feed() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Reset(d.stall)
	}
}

func (d *watchdog) rest() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (d *watchdog) reader(r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		d.watch()
		defer d.rest()
		return r.Read(p)
	})
}

func (d *watchdog) writer(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		defer d.feed()
		return w.Write(p)
	})
}
