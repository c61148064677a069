package backend

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/windows"
)

// renameNoReplace works on every kind of disk, exFAT included.
func renameNoReplace(from, to string) error {
	wideFrom, errFrom := windows.UTF16PtrFromString(from)
	wideTo, errTo := windows.UTF16PtrFromString(to)
	err := errors.Join(errFrom, errTo)
	if err == nil {
		err = windows.MoveFileEx(wideFrom, wideTo, windows.MOVEFILE_WRITE_THROUGH)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// isNetworked knows a share by its UNC path, or by the drive letter that it is mapped to.
func isNetworked(dir string) (bool, error) {
	volume := strings.TrimPrefix(filepath.VolumeName(dir), `\\?\`)
	if !strings.HasSuffix(volume, ":") {
		return volume != "", nil
	}
	root, err := windows.UTF16PtrFromString(volume + `\`)
	return err == nil && windows.GetDriveType(root) == windows.DRIVE_REMOTE, err
}
