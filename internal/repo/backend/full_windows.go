package backend

import (
	"errors"

	"golang.org/x/sys/windows"
)

// IsFull reports whether a write failed for lack of space or quota.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}
