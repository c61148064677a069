package index

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/gofrs/flock"
)

// Reset empties the index, whatever state its file is in.
func (x *Index) Reset() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endLease()
	x.memory = nil
	err := os.Remove(x.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if errors.Is(err, fs.ErrPermission) {
		err = x.overwriteWith(os.DevNull)
	}
	return failed(err)
}

// Replace builds a new index beside this one and then swaps it in, so that other
// processes never see it half full.
func (x *Index) Replace(fill func(*Index) error) error {
	fresh := &Index{path: x.path + ".new", scratch: x.scratch}
	defer os.Remove(fresh.queue().Path())
	defer os.Remove(fresh.path)
	if err := fresh.Reset(); err != nil {
		return err
	}
	err := fill(fresh)
	fresh.Close()
	if err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endLease()
	x.memory = fresh.memory // if so, its file is empty
	err = os.Rename(fresh.path, x.path)
	if errors.Is(err, fs.ErrPermission) {
		err = x.overwriteWith(fresh.path)
	}
	return failed(err)
}

// overwriteWith is for a sticky folder, where a member of the group may write another's
// file and may not remove it. A crash leaves the file cut short, which counts as damage.
func (x *Index) overwriteWith(path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := x.openFile(x.path, os.O_WRONLY|os.O_CREATE|noFollow)
	if err != nil {
		return err
	}
	defer to.Close()
	lock := flock.New(x.path, flock.SetFlag(os.O_RDONLY)) // the same that bbolt takes
	defer lock.Close()
	err = x.whenFree(func() (busy bool, err error) {
		locked, err := lock.TryLock()
		return err == nil && !locked, err
	})
	if err != nil {
		return err
	}
	if err := to.Truncate(0); err != nil {
		return err
	}
	if _, err := io.Copy(to, from); err != nil {
		return err
	}
	return to.Sync()
}
