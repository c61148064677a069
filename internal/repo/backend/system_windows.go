package backend

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"
)

// joinGroup has nothing to do where new files inherit their folder's access list.
func joinGroup(string, fs.FileInfo) {}

// IsFull reports whether a write failed for lack of space or quota.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}
