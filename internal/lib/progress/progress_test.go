package progress

import (
	"strings"
	"testing"
	"time"
)

func TestLogGetsALineEveryTenSeconds(t *testing.T) {
	var log strings.Builder
	now, d := time.Now(), New(&log)
	d.now = func() time.Time { return now }
	for second := range int64(25) {
		d.Update("adding", second*1e6, 100e6)
		now = now.Add(time.Second)
	}
	const want = "adding: 10 MB of 100 MB (10.0%), 1.0 MB/s, 1m30s left\nadding: 20 MB of 100 MB (20.0%), 1.0 MB/s, 1m20s left\n"
	if log.String() != want {
		t.Errorf("the log is %q", log.String())
	}
}

func TestTerminalGetsABar(t *testing.T) {
	var screen strings.Builder
	d := New(&screen)
	d.terminal = true
	d.Update("adding", 5e6, 100e6)
	if !strings.Contains(screen.String(), "adding   5%") || strings.Contains(screen.String(), "\n") {
		t.Errorf("the screen has %q", screen.String())
	}
}
