package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sync/semaphore"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo/backend"
)

const (
	// So many files are on disk at once, from the start of their download until they are stored.
	// Small ones have places of their own, so that a config.json never waits for weights.
	largeFilesAtOnce, smallFilesAtOnce = 32, 128
	smallFile                          = 1 << 20
	maxDownloads                       = 1024 // that run or wait
)

type downloads struct {
	large, small *semaphore.Weighted
	// spoilt has the hashes of files for which wrong bytes may have reached a client.
	spoilt *cache.Cache[string, bool]

	mu    sync.Mutex
	byKey map[string]*Download
}

func (ds *downloads) init() {
	ds.large, ds.small = semaphore.NewWeighted(largeFilesAtOnce), semaphore.NewWeighted(smallFilesAtOnce)
	ds.spoilt, ds.byKey = cache.New[string, bool](4096), map[string]*Download{}
}

// A Download is a file on its way from a hub into the store. It passes through a temporary
// file, from which any number of clients read at their own pace. It goes on when they have left.
type Download struct {
	snapshot *Snapshot
	entry    hub.Entry
	key      string
	users    int                 // the Cache and each reader; downloads.mu guards it
	file     *os.File            // set before anything has arrived
	slots    *semaphore.Weighted // where it holds a place, or nil
	ended    chan struct{}       // closed once the file is stored, or will not be
	stored   error               // why it is not

	mu      sync.Mutex
	arrived int64
	checked bool
	err     error
	changed chan struct{} // closed at the next change, if anybody waits for one
}

// join returns a file's Download. If there is none, it starts one or returns nil. The caller must close the result.
func (s *Snapshot) join(e hub.Entry, start bool) (*Download, error) {
	ds, key := &s.cache.downloads, s.access.key(s.Name, s.Commit, e.Path)
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.byKey[key]
	switch {
	case d == nil && !start:
		return nil, nil
	case d == nil && len(ds.byKey) >= maxDownloads:
		return nil, failure(errBusy)
	case d == nil:
		d = &Download{snapshot: s, entry: e, key: key, users: 1, ended: make(chan struct{})}
		ds.byKey[key] = d
		s.cache.workers.Go(d.run)
	}
	d.users++
	return d, nil
}

func (d *Download) run() {
	s, c := d.snapshot, d.snapshot.cache
	err := d.fetch(c.ctx)
	if err == nil {
		d.change(func() { d.checked = true })
		c.keeper.add(s, d)
		return
	}
	if errors.Is(err, fault.ErrCorrupt) {
		_, hash := d.entry.Content()
		c.downloads.spoilt.Add(hash, true, 1)
	}
	if c.ctx.Err() == nil && !errors.Is(err, errUnwanted) {
		c.report(fmt.Errorf("%q: %w", d.entry.Path, err), s.Name)
	}
	switch {
	case errors.As(err, new(*os.PathError)): // the server's own disk
	case errors.Is(err, fault.ErrDenied):
		err = notAllowed(s.Name)
	default:
		err = failure(fmt.Errorf("%q: %w", d.entry.Path, err))
	}
	d.end(err) // first, so that a client which hears of it and asks again starts another
	d.change(func() { d.err = err })
}

var errUnwanted = errors.New("its clients left before its turn came")

func (d *Download) fetch(ctx context.Context) (err error) {
	s, ds := d.snapshot, &d.snapshot.cache.downloads
	slots := ds.large
	if size, _ := d.entry.Content(); size <= smallFile {
		slots = ds.small
	}
	waited := !slots.TryAcquire(1)
	if waited {
		if err := slots.Acquire(ctx, 1); err != nil {
			return err
		}
	}
	d.slots = slots
	ds.mu.Lock()
	unwanted := waited && d.users == 1
	ds.mu.Unlock()
	if unwanted {
		return errUnwanted
	}
	if d.file, err = s.cache.createTemp(ctx); err != nil {
		return err
	}
	return s.access.hub.Download(ctx, s.Name, s.Commit, d.entry, arrival{d})
}

// createTemp makes a file on the store's disk if that is local, since the system's folder may be in memory.
func (c *Cache) createTemp(ctx context.Context) (*os.File, error) {
	dir := c.repo.Backend().LocalDir()
	name := filepath.Join(dir, filepath.FromSlash(backend.TempName()))
	if dir == "" {
		name = filepath.Join(os.TempDir(), "mstore-"+filepath.Base(name))
	} else if err := c.repo.Create(ctx); err != nil {
		return nil, &os.PathError{Op: "create", Path: dir, Err: err}
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = os.Remove(name) // so that a crash leaves nothing. Windows refuses until the file is closed.
	}
	return file, err
}

// arrival is where a Download's bytes are written.
type arrival struct{ *Download }

func (a arrival) Write(p []byte) (int, error) {
	n, err := a.file.Write(p)
	a.change(func() { a.arrived += int64(n) })
	return n, err
}

func (d *Download) change(apply func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	apply()
	if d.changed != nil {
		close(d.changed)
		d.changed = nil
	}
}

// Progress returns how many bytes can be read, and whether the whole file has passed its check.
// Until it has, or has failed, the channel is closed at the next change.
func (d *Download) Progress() (arrived int64, checked bool, changed <-chan struct{}, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.changed == nil {
		d.changed = make(chan struct{})
	}
	return d.arrived, d.checked, d.changed, d.err
}

// ReadAt reads bytes that have arrived.
func (d *Download) ReadAt(p []byte, offset int64) (int, error) { return d.file.ReadAt(p, offset) }

// end turns later requests to the store, or to a new Download.
func (d *Download) end(err error) {
	ds := &d.snapshot.cache.downloads
	ds.mu.Lock()
	delete(ds.byKey, d.key)
	ds.mu.Unlock()
	if d.slots != nil {
		d.slots.Release(1)
	}
	d.stored = err
	close(d.ended)
	d.Close()
}

// Close ends one use. The temporary file goes with the last.
func (d *Download) Close() {
	ds := &d.snapshot.cache.downloads
	ds.mu.Lock()
	d.users--
	last := d.users == 0
	ds.mu.Unlock()
	if last && d.file != nil {
		_ = d.file.Close() // nothing is read from it again
		_ = os.Remove(d.file.Name())
	}
}

// MayResume reports whether a client may add to a start of the file that it got earlier. After a failed check,
// that start may be wrong. Hugging Face's clients would not notice, since they check only a file's size.
func (s *Snapshot) MayResume(e hub.Entry) bool {
	_, hash := e.Content()
	_, spoilt := s.cache.downloads.spoilt.Get(hash)
	return !spoilt
}
