//go:build !linux && !darwin

package backend

import (
	"path/filepath"
	"strings"
)

func renameIfAbsent(from, to string) error { return linkIfAbsent(from, to) }

func isNetworked(dir string) (bool, error) {
	return strings.HasPrefix(filepath.VolumeName(dir), `\\`), nil
}
