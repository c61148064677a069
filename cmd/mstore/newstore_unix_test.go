//go:build unix

package main

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestUnmountedDisk(t *testing.T) {
	mounts := filepath.Join(t.TempDir(), "mnt")
	dir := filepath.Join(mounts, "usb", "store")
	if err := os.MkdirAll(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	if !onSystemDiskUnder(mounts, dir) {
		t.Error("a plain folder passes for a mounted disk")
	}
	if onSystemDiskUnder(mounts, t.TempDir()) {
		t.Error("a folder elsewhere passes for an unmounted disk")
	}
	if runtime.GOOS == "linux" && onSystemDiskUnder("/proc", "/proc/self") {
		t.Error("a mounted file system passes for an unmounted one")
	}
}
