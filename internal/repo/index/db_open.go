package index

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"mstore/internal/repo/backend"
)

// errNoLocks means that the file system has no flock, without which bbolt opens no file.
var errNoLocks = errors.New("the file system has no file locks")

// queue returns a second lock. bbolt's own has no queue, so a process that
// waits for it holds this one, which keeps newcomers from passing.
func (x *Index) queue() *flock.Flock { return flock.New(x.path+".lock", flock.SetFlag(os.O_RDONLY)) }

// whenFree calls try until the file is no longer busy.
func (x *Index) whenFree(try func() (busy bool, err error)) error {
	queue := x.queue()
	defer queue.Close()
	if file, err := x.openFile(queue.Path(), os.O_RDONLY|os.O_CREATE); err == nil {
		_ = file.Close()
	}
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		first, err := queue.TryLock()
		if err == nil && !first {
			continue
		}
		if busy, err := try(); !busy {
			return err
		}
	}
	return fmt.Errorf("%s: another process has held the index for %v", x.path, lockTimeout)
}

// open waits for bbolt's lock.
func (x *Index) open(readOnly bool) (db *bolt.DB, opened fs.FileInfo, err error) {
	err = x.whenFree(func() (busy bool, err error) {
		db, opened, err = x.tryOpen(readOnly)
		return errors.Is(err, bolterrors.ErrTimeout), err
	})
	return db, opened, err
}

func (x *Index) tryOpen(readOnly bool) (db *bolt.DB, opened fs.FileInfo, err error) {
	var file *os.File
	var openErr error
	err = guard(func() (err error) {
		db, err = bolt.Open(x.path, 0o666, &bolt.Options{
			ReadOnly: readOnly, Timeout: time.Nanosecond, InitialMmapSize: initialMap, NoSync: x.scratch, NoGrowSync: x.scratch,
			OpenFile: func(path string, flag int, _ fs.FileMode) (*os.File, error) {
				file, openErr = x.openFile(path, flag)
				return file, openErr
			},
		})
		return err
	})
	switch {
	case errors.Is(openErr, fs.ErrNotExist):
		return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err) // another process has reset it
	case openErr != nil || errors.Is(err, bolterrors.ErrTimeout):
		return nil, nil, err
	case errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK):
		return nil, nil, fmt.Errorf("%s: %w: %w", x.path, errNoLocks, err)
	case isSystemError(err):
		return nil, nil, err
	case err != nil:
		unlock(file) // a panic inside Open leaves it locked
		return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	opened, err = file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, db.Close())
	}
	return db, opened, nil
}

// openFile shares a new file as its folder is shared.
func (x *Index) openFile(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag&^os.O_CREATE, 0)
	if flag&os.O_CREATE == 0 || !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	dir, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	file, err = os.OpenFile(path, flag, 0o666)
	if err == nil {
		backend.Share(path, dir, 0o666)
	}
	return file, err
}

// isSystemError tells a full disk or a refused call from a file that bbolt cannot read.
func isSystemError(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno)
}
