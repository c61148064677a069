// Package index is a store's bbolt index: where every copy of every object
// lies, the nodes of the Merkle trees, and the sketches.
//
// It is a cache of the packs' tables. Any doubt about it is reported as
// [ErrDamaged], and the cure is to Reset it and add the packs again.
package index

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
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
	memory *tx         // the whole of a scratch index whose file cannot be locked, or nil
}

// New returns the index in the file at path, which need not exist yet.
func New(path string) *Index { return &Index{path: path} }

// NewScratch is [New] for a file that no other process opens and that need not outlive this one.
// It is never synced. Where the disk has no file locks, the index is kept in memory instead.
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

func (x *Index) view(fn func(*tx) error) error {
	for {
		x.mu.RLock()
		if t := cmp.Or(x.memory, x.leased); t != nil {
			defer x.mu.RUnlock()
			x.used.Store(true)
			return failed(guard(func() error { return fn(t) }))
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
	if x.Size() == 0 {
		if err := x.write(func(*tx) error { return nil }); err != nil {
			return err
		}
	}
	if x.memory != nil {
		return nil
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
		x.leased = nil
		return errors.Join(err, db.Close())
	}
	x.reader = db
	go x.renewLease(db, file)
	return nil
}

// renewLease keeps db open while it is in use, which spares mapping its pages again.
func (x *Index) renewLease(db *bolt.DB, opened fs.FileInfo) {
	queue := x.queue()
	for keep := true; keep; {
		time.Sleep(lease)
		nobodyWaits, _ := queue.TryRLock()
		_ = queue.Close()
		now, _ := os.Stat(x.path)
		x.mu.RLock()
		keep = x.reader == db && x.used.Swap(false) && nobodyWaits && os.SameFile(opened, now)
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
func (x *Index) write(fn func(*tx) error) error {
	if x.memory == nil {
		err := x.writeFile(fn)
		if !x.scratch || !errors.Is(err, errNoLocks) || x.Size() > 0 {
			return err
		}
		x.memory = newMemoryTx()
	}
	return x.memory.writeInMemory(fn)
}

// writeFile holds the one file throughout, so that no Reset can come between its transactions.
func (x *Index) writeFile(fn func(*tx) error) error {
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
			if more {
				unload(m.data) // or one large addition ends with all of the file resident
			}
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
