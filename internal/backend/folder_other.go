//go:build !linux && !darwin

package backend

import (
	"path/filepath"
	"strings"
)

func renameIfAbsent(from, to string) error { return linkIfAbsent(from, to) }

// Networked reports whether the folder may be mounted on other hosts too.
func (f *Folder) Networked() bool { return strings.HasPrefix(filepath.VolumeName(f.dir), `\\`) }
