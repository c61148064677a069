package backend

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"github.com/gofrs/flock"
)

// renameIfAbsent renames a file unless the new name is taken, in the safest way that the disk offers.
func (f *Folder) renameIfAbsent(from, to string) error {
	err := renameNoReplace(from, to)
	if mayBeUnsupported(err) {
		err = linkIfAbsent(from, to)
	}
	if mayBeUnsupported(err) {
		err = f.checkThenRename(from, to)
	}
	return err
}

// mayBeUnsupported knows the many ways in which file systems and sandboxes refuse a
// kind of call. If permission is really lacking, the next kind of call fails too.
func mayBeUnsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) ||
		errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EMLINK)
}

// linkIfAbsent renames through a hard link, which is atomic on NFS too.
func linkIfAbsent(from, to string) error {
	if err := os.Link(from, to); err != nil {
		// NFS repeats a call whose reply was lost, and then finds its own link in the way.
		a, errFrom := os.Stat(from)
		b, errTo := os.Stat(to)
		if errFrom != nil || errTo != nil || !os.SameFile(a, b) {
			return err
		}
	}
	_ = os.Remove(from) // the file is published, and gc clears what stays behind
	return nil
}

// checkThenRename is not atomic. Locks keep out this process's other writers and,
// where flock works, this host's. Nothing keeps out another host.
func (f *Folder) checkThenRename(from, to string) error {
	f.renaming.Lock()
	defer f.renaming.Unlock()
	turn := flock.New(f.path(TempDir), flock.SetFlag(os.O_RDONLY))
	_ = turn.Lock()
	defer turn.Close()

	_, err := os.Lstat(to)
	if err == nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: fs.ErrExist}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return err
	}
	f.usedPlainRename.Store(true)
	return nil
}
