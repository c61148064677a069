package stamp

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func gone(pid int) bool {
	p, err := os.FindProcess(pid)
	if err == nil {
		_ = p.Release()
	}
	return errors.Is(err, windows.ERROR_INVALID_PARAMETER)
}
