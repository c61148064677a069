package backend

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func renameIfAbsent(from, to string) error {
	err := unix.RenamexNp(from, to, unix.RENAME_EXCL)
	if errors.Is(err, errors.ErrUnsupported) {
		return linkIfAbsent(from, to)
	} else if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// Networked reports whether the folder may be mounted on other hosts too.
func (f *Folder) Networked() bool {
	var fs unix.Statfs_t
	return unix.Statfs(f.dir, &fs) == nil && fs.Flags&unix.MNT_LOCAL == 0
}
