//go:build !linux

package bridge

import (
	"errors"
	"os"
)

func mapShared(*os.File, int64) ([]byte, error) { return nil, errors.ErrUnsupported }

func unmapShared([]byte) error { return errors.ErrUnsupported }
