//go:build unix

package backend

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// joinGroup gives path the group of top, if that group has rights that others lack.
func joinGroup(path string, top fs.FileInfo) {
	if stat, ok := top.Sys().(*syscall.Stat_t); ok && top.Mode()>>3&7&^top.Mode() != 0 && top.Mode()&fs.ModeSetgid == 0 {
		_ = os.Chown(path, -1, int(stat.Gid))
	}
}

// IsFull reports whether a write failed for lack of space or quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
