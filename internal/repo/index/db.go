// Package index is a store's bbolt index: where every copy of every object
// lies, the nodes of the Merkle trees, and the sketches.
//
// It is a cache of the packs' tables. Any doubt about it is reported as
// [ErrDamaged], and the cure is to Reset it and add the packs again.
package index

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"mstore/internal/repo/backend"
)

var (
	// ErrFailed is wrapped by every error of an Index.
	ErrFailed = errors.New("index")
	// ErrDamaged means that the index must be rebuilt. After any other error,
	// such as a full disk, one in another place may still work.
	ErrDamaged = errors.New("the file is damaged")
)

func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrFailed, err)
}

const (
	// A writer shuts out every other process, and readers shut out a writer.
	// So a reader holds the file for one lease at a time, which it renews only if nobody waits.
	lease = 30 * time.Millisecond
	// After this long, whoever holds the file is taken to be stuck.
	lockTimeout = time.Minute
)

// An Index is safe for concurrent use, also beside other processes.
type Index struct {
	path    string
	scratch bool

	mu     sync.RWMutex
	reader *bolt.DB    // open for reading until the lease ends, or nil
	leased *tx         // its buckets, which every look-up shares: nothing changes during a lease
	used   atomic.Bool // during this lease
}

// New returns the index in the file at path, which need not exist yet.
func New(path string) *Index { return &Index{path: path} }

// NewScratch is [New] for a file that need not outlive the process, and so is never synced.
func NewScratch(path string) *Index { return &Index{path: path, scratch: true} }

// Close lets go of the file. The index stays usable.
func (x *Index) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endLease()
}

func (x *Index) endLease() {
	if x.reader != nil {
		_ = x.reader.Close() // nothing was written
		x.reader, x.leased = nil, nil
	}
}

// Size returns the size of the file, or 0 if there is none.
func (x *Index) Size() int64 {
	info, err := os.Stat(x.path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Reset empties the index, whatever state its file is in.
func (x *Index) Reset() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endLease()
	if err := os.Remove(x.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return failed(err)
	}
	return nil
}

// Replace builds a new index beside this one and then swaps it in, so that other
// processes never see it half full.
func (x *Index) Replace(fill func(*Index) error) error {
	fresh := New(x.path + ".new")
	defer os.Remove(fresh.path + ".lock")
	defer os.Remove(fresh.path)
	if err := fresh.Reset(); err != nil {
		return err
	}
	err := fill(fresh)
	if fresh.Close(); err != nil {
		return err
	}
	x.Close()
	return failed(os.Rename(fresh.path, x.path))
}

func (x *Index) view(fn func(*tx) error) error {
	for {
		x.mu.RLock()
		if x.reader != nil {
			defer x.mu.RUnlock()
			x.used.Store(true)
			return failed(guard(func() error { return fn(x.leased) }))
		}
		x.mu.RUnlock()
		if err := x.startLease(); err != nil {
			return failed(err)
		}
	}
}

func (x *Index) startLease() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reader != nil {
		return nil
	}
	if info, err := os.Stat(x.path); err != nil || info.Size() == 0 {
		if err := x.write(func(*tx) error { return nil }); err != nil {
			return err
		}
	}
	db, file, err := x.open(true)
	if err != nil {
		return err
	}
	// A reader never maps the file again, so the buckets outlive the transaction.
	err = transact(db.View, file.Size(), func(inner *bolt.Tx, m mapping) (err error) {
		x.leased, err = begin(inner, m)
		return err
	})
	if err != nil {
		return errors.Join(err, db.Close())
	}
	x.reader = db
	go x.renew(db, file)
	return nil
}

// renew keeps db open while it is in use, which spares mapping its pages again.
func (x *Index) renew(db *bolt.DB, opened fs.FileInfo) {
	turnstile := flock.New(x.path+".lock", flock.SetFlag(os.O_RDONLY))
	for keep := true; keep; {
		time.Sleep(lease)
		free, _ := turnstile.TryRLock()
		_ = turnstile.Close()
		now, _ := os.Stat(x.path)
		x.mu.RLock()
		keep = x.reader == db && x.used.Swap(false) && free && os.SameFile(opened, now)
		x.mu.RUnlock()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.reader == db {
		x.endLease()
	}
}

func (x *Index) update(fn func(*tx) error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endLease()
	return failed(x.write(fn))
}

// write runs fn in a transaction, and in another for as long as it sets unfinished.
// It holds the one file throughout, so that no Reset can come between them.
func (x *Index) write(fn func(*tx) error) error {
	if err := os.MkdirAll(filepath.Dir(x.path), 0o700); err != nil {
		return err
	}
	if err := x.checkFreelist(); err != nil {
		return err
	}
	db, file, err := x.open(false)
	if err != nil {
		return err
	}
	db.AllocSize = int(min(64<<10+file.Size()/16, 16<<20)) // a small store gets a small file
	// Only the first transaction has a size to hold the file to: bbolt grows it to fit.
	for size, more := file.Size(), true; more && err == nil; size = math.MaxInt64 {
		err = transact(db.Update, size, func(inner *bolt.Tx, m mapping) error {
			t, err := begin(inner, m)
			if err != nil {
				return err
			}
			err = fn(t)
			more = t.unfinished
			return err
		})
	}
	return errors.Join(err, guard(db.Close))
}

// checkFreelist opens the file as a reader, for which bbolt leaves the list alone.
func (x *Index) checkFreelist() error {
	if x.Size() == 0 {
		return nil
	}
	db, file, err := x.open(true)
	if err != nil {
		return err
	}
	defer db.Close()
	return transact(db.View, file.Size(), func(inner *bolt.Tx, m mapping) error {
		m.checkFreelist(inner.ID())
		return nil
	})
}

// transact runs fn in a transaction of the given kind, [bolt.DB.View] or [bolt.DB.Update].
func transact(kind func(func(*bolt.Tx) error) error, fileSize int64, fn func(*bolt.Tx, mapping) error) error {
	return guard(func() error {
		return kind(func(inner *bolt.Tx) error { return fn(inner, mappingOf(inner, fileSize)) })
	})
}

// open takes bbolt's lock. That has no queue, so a waiting process holds a
// second lock, which keeps newcomers from passing it.
func (x *Index) open(readOnly bool) (db *bolt.DB, opened fs.FileInfo, err error) {
	turnstile := flock.New(x.path + ".lock")
	defer turnstile.Close()
	if file, err := x.openFile(turnstile.Path(), os.O_RDONLY|os.O_CREATE); err == nil {
		_ = file.Close()
	}
	for deadline := time.Now().Add(lockTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if locked, err := turnstile.TryLock(); err == nil && !locked {
			continue
		}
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
		case err == nil:
			if opened, err = file.Stat(); err != nil {
				return nil, nil, errors.Join(err, db.Close())
			}
			return db, opened, nil
		case errors.Is(openErr, fs.ErrNotExist):
			return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err) // another process has reset it
		case openErr != nil || isSystemError(err):
			return nil, nil, err
		case !errors.Is(err, bolterrors.ErrTimeout):
			unlock(file) // a panic inside Open leaves it locked
			return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return nil, nil, fmt.Errorf("%s: another process has held the index for %v", x.path, lockTimeout)
}

// openFile gives a new file the permissions of its folder, whatever the umask.
func (x *Index) openFile(path string, flag int) (*os.File, error) {
	file, err := os.OpenFile(path, flag&^os.O_CREATE, 0)
	if flag&os.O_CREATE == 0 || !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	dir, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if file, err = os.OpenFile(path, flag, 0o666); err == nil {
		backend.Share(path, dir, 0o666)
	}
	return file, err
}

// isSystemError tells a full disk or a refused call from a file that bbolt cannot read.
func isSystemError(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno)
}
