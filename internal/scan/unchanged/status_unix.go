//go:build linux || darwin

package unchanged

import (
	"os"

	"golang.org/x/sys/unix"
)

// statusOf returns the zero status unless the file is on a disk that keeps true times.
// It opens the file, which makes a network's client ask its server.
func statusOf(path string) status {
	file, err := os.Open(path)
	if err != nil {
		return status{}
	}
	defer file.Close()
	var disk unix.Statfs_t
	var s unix.Stat_t
	if unix.Fstatfs(int(file.Fd()), &disk) != nil || !keepsTrueTimes(&disk) || unix.Fstat(int(file.Fd()), &s) != nil {
		return status{}
	}
	return status{Device: uint64(s.Dev), Inode: s.Ino, Size: s.Size, Modified: s.Mtim.Nano(), Changed: s.Ctim.Nano()} //nolint:unconvert // Dev is narrower on macOS
}
