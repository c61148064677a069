//go:build unix

package backend

import (
	"errors"
	"syscall"
)

// IsFull reports whether a write failed for lack of space or quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
