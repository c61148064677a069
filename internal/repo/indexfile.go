package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/segment"
	"mstore/merkle"
)

// This file decides where the index lives, and moves it when a place fails.

// inTempDir is the index's last resort: a folder of this Repo's own.
const inTempDir = ""

// useFormat opens the caches that go with a format file.
func (r *Repo) useFormat(f format) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catalog.SetFormat(f.Version)
	known := r.format.Load()
	if known != nil && (*known == f || r.uncached) {
		return nil
	}
	if r.uncached {
		r.places = []string{inTempDir}
		x, err := r.indexAtFirstPlace()
		if err != nil {
			return err
		}
		r.format.Store(&f)
		r.index.Store(x)
		return nil
	}
	r.format.Store(&f)
	r.places = r.indexPlaces(f)
	if old := r.index.Swap(index.New(r.places[0])); old != nil {
		old.Close()
	}
	lag := 8 // entries that are quicker read than a snapshot is written
	if r.Distant() {
		lag = 1
	}
	r.catalog.CacheIn(userdir.Cache("logs", r.cacheName(f.ID)), lag)
	shares := r.Distant() && f.Version >= 2
	r.catalog.ShareSnapshots(shares)
	r.shared.Store(nil)
	if shares && !r.preview {
		r.shared.Store(&sharedIndex{segments: segment.NewCache(r.backend, r.segmentFolder(f))})
	}
	return nil
}

// indexPlaces lists where the index may live. bbolt is unsafe on network file
// systems, and a store may be read-only or full.
func (r *Repo) indexPlaces(f format) (places []string) {
	ending := ".db"
	if f.Upgraded {
		ending = "-2.db" // which a server of the first release does not open
	}
	if dir := r.backend.LocalDir(); dir != "" {
		places = append(places, filepath.Join(dir, "index"+ending))
	}
	cached := userdir.Cache("indexes", r.cacheName(f.ID))
	return append(places, cached+hostSuffix(cached, (*backend.Folder).Networked)+ending, inTempDir)
}

// segmentFolder returns where the segments are kept: in the user's cache, or else in this Repo's own folder.
func (r *Repo) segmentFolder(f format) string {
	dir := userdir.Cache("segments", r.cacheName(f.ID))
	if os.MkdirAll(dir, 0o700) == nil || r.tempDir == "" && r.makeTempDir() != nil {
		return dir
	}
	return filepath.Join(r.tempDir, "segments")
}

// hostSuffix keeps hosts from sharing the file at path, as those of a cluster
// would in a home folder. It is empty on a local disk.
func hostSuffix(path string, networked func(*backend.Folder) bool) string {
	for path != filepath.Dir(path) {
		if _, err := os.Stat(path); err == nil {
			break
		}
		path = filepath.Dir(path)
	}
	if !networked(backend.NewFolder(path)) {
		return ""
	}
	host, _ := os.Hostname()
	return "." + merkle.Sum([]byte(host)).Short()
}

func (r *Repo) cacheName(storeID string) string {
	return merkle.Sum([]byte(storeID + r.location)).String()[:32]
}

// withIndex runs fn on the index. If that fails, it rebuilds or moves the index
// and runs fn again. A store that does not exist has none, and fn is skipped.
func (r *Repo) withIndex(ctx context.Context, fn func(*index.Index) error) error {
	for attempt := 0; ; attempt++ {
		x := r.index.Load()
		if x == nil {
			return nil
		}
		err := fn(x)
		if !errors.Is(err, index.ErrFailed) || attempt == 3 {
			return err
		}
		if err := r.replaceIndex(ctx, x, err); err != nil {
			return err
		}
	}
}

// replaceIndex builds a successor to old, unless another goroutine already has.
func (r *Repo) replaceIndex(ctx context.Context, old *index.Index, cause error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index.Load() != old {
		return nil
	}
	const maxResets = 2
	for x, resets := old, 0; ; {
		if errors.Is(cause, index.ErrDamaged) && resets < maxResets && x.Reset() == nil {
			resets++
		} else if len(r.places) == 1 {
			return cause
		} else {
			x.Close()
			r.places, resets = r.places[1:], 0
		}
		var err error
		x, err = r.indexAtFirstPlace()
		if err != nil {
			return err
		}
		cause = r.fill(ctx, x, r.shared.Load())
		if !errors.Is(cause, index.ErrFailed) {
			r.index.Store(x)
			return cause
		}
	}
}

func (r *Repo) indexAtFirstPlace() (*index.Index, error) {
	if r.places[0] != inTempDir {
		return index.New(r.places[0]), nil
	}
	if r.tempDir == "" {
		if err := r.makeTempDir(); err != nil {
			return nil, err
		}
	}
	return index.NewScratch(filepath.Join(r.tempDir, "index.db")), nil
}

// makeTempDir tries the system's temporary folder, the user's cache, and then the store's own.
func (r *Repo) makeTempDir() error {
	dir, first := os.MkdirTemp("", "mstore-index-")
	if first == nil {
		r.tempDir = dir
		return nil
	}
	parents := []string{userdir.Cache("indexes", "temporary")}
	if store := r.backend.LocalDir(); store != "" && !r.unmarked {
		parents = append(parents, filepath.Join(store, backend.TempDir))
	}
	for _, parent := range parents {
		_ = os.MkdirAll(parent, 0o700)
		if dir, err := os.MkdirTemp(parent, "mstore-index-"); err == nil {
			r.tempDir = dir
			return nil
		}
	}
	return fault.WithHint(fmt.Errorf("there is no place for a temporary index: %w", first), "set TMPDIR to a folder that you may write to")
}

func (r *Repo) removeTempDir() error {
	if r.tempDir == "" {
		return nil
	}
	return os.RemoveAll(r.tempDir)
}

// FitIndex brings the index up to date. It builds it anew if it is far larger than
// the size that is due, since it never shrinks by itself.
func (r *Repo) FitIndex(ctx context.Context, due int64) error {
	if r.index.Load().Size() > 4*due {
		return r.Rebuild(ctx)
	}
	return r.Refresh(ctx)
}

// Remembered returns the copies that the index knows a pack to have, in order. Nothing else does once its table is lost.
func (r *Repo) Remembered(name pack.Name) []index.Copy {
	remembered, err := r.index.Load().Remembered([]pack.Name{name})
	if err != nil || len(remembered) == 0 {
		return nil
	}
	return slices.SortedFunc(slices.Values(remembered[0].Copies), func(a, b index.Copy) int { return cmp.Compare(a.Offset, b.Offset) })
}
