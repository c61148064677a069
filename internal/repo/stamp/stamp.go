// Package stamp marks unfinished work with the process that does it, so that gc
// can guess when it has been abandoned. A wrong guess makes that work fail, and
// never costs stored data.
package stamp

import (
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"time"
)

// A Stamp says who began something, and when.
type Stamp struct {
	Time time.Time `json:"time"`
	Host string    `json:"host"` // a hash of the host's name and its space of process IDs
	PID  int       `json:"pid"`
}

var host = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	space, _ := os.Readlink("/proc/self/ns/pid") // containers may share a name
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(name+space)))
})

// Now returns this process's stamp.
func Now() Stamp { return Stamp{time.Now().UTC(), host(), os.Getpid()} }

// String returns the stamp in a form that suits a file name.
func (s Stamp) String() string { return fmt.Sprintf("%d-%d-%s", s.Time.Unix(), s.PID, s.Host) }

// Parse reads the result of String, and reports whether it is one.
func Parse(text string) (s Stamp, ok bool) {
	var seconds int64
	_, err := fmt.Sscanf(text, "%d-%d-%s", &seconds, &s.PID, &s.Host)
	s.Time = time.Unix(seconds, 0).UTC()
	return s, err == nil
}

// OlderThan reports whether that much time has passed, by this host's clock.
func (s Stamp) OlderThan(age time.Duration) bool { return age <= 0 || time.Since(s.Time) > age }

// Here reports whether the process was started on this host, so that Ended can tell.
func (s Stamp) Here() bool { return s.Host == host() }

// Ended reports whether the process ran on this host and is gone.
func (s Stamp) Ended() bool { return s.Here() && s.PID > 0 && gone(s.PID) }
