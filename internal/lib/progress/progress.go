// Package progress shows how far a command has got: a bar on a terminal, and a
// plain line now and then in a log.
package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"mstore/internal/lib/text"
)

const logInterval = 10 * time.Second

// A Display shows one phase at a time. It is safe for concurrent use.
type Display struct {
	out      io.Writer
	terminal bool
	now      func() time.Time

	mu           sync.Mutex
	phase        string
	bar          *progressbar.ProgressBar
	began, shown time.Time
}

// New returns a Display on out.
func New(out io.Writer) *Display {
	file, ok := out.(*os.File)
	return &Display{out: out, terminal: ok && term.IsTerminal(int(file.Fd())), now: time.Now}
}

// Update is a store.Progress.
func (d *Display) Update(phase string, done, total int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	if phase != d.phase || done == 0 {
		d.clear()
		d.phase, d.began, d.shown = phase, now, now
	}
	switch {
	case total == 0:
	case d.terminal:
		if d.bar == nil {
			d.bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(d.out), progressbar.OptionSetDescription(phase),
				progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		_ = d.bar.Set64(done)
	case now.Sub(d.shown) >= logInterval:
		d.shown = now
		rate := float64(done) / now.Sub(d.began).Seconds()
		left := time.Duration(float64(total-done)/rate) * time.Second
		_, _ = fmt.Fprintf(d.out, "%s: %s of %s (%s), %s/s, %v left\n",
			phase, text.Bytes(done), text.Bytes(total), text.Share(done, total), text.Bytes(int64(rate)), left)
	}
}

// Clear takes the bar off the screen, so that something else can be printed.
func (d *Display) Clear() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clear()
}

func (d *Display) clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
		d.bar = nil
	}
}
