//go:build unix

package main

import (
	"path/filepath"
	"strings"
	"syscall"
)

// onSystemDiskUnder reports whether dir lies beneath mounts with no mount point on the way to it.
func onSystemDiskUnder(mounts, dir string) bool {
	var above, own syscall.Stat_t
	if syscall.Stat(filepath.Dir(mounts), &above) != nil || syscall.Stat(dir, &own) != nil {
		return false
	}
	return strings.HasPrefix(dir, mounts+"/") && own.Dev == above.Dev
}
