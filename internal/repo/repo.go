// Package repo is the engine of a store: objects in packs, found through the
// index, named in the catalog, all over one backend.
//
// Its invariants:
//   - Packs, records and logs are the truth, and never change. The index is a cache.
//   - A log entry is written only after everything that its version needs has been
//     seen in a pack that exists, under a claim that gc respects.
//   - A delta decodes only through strictly shallower copies, so chains end.
package repo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/userdir"
	"mstore/internal/net/link"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// FormatVersion numbers the layout of a store.
const FormatVersion = 1

const formatFile = "format"

type format struct {
	Version int    `json:"mstore"`
	ID      string `json:"id"` // tells the indexes of different stores apart
}

// A Repo is safe for concurrent use, also beside other processes.
type Repo struct {
	location string
	backend  backend.Backend
	catalog  *catalog.Catalog
	blocks   *blockCache // nil unless the backend is distant
	uncached bool        // the index is new, and this Repo's own
	unmarked bool        // damage that is found is not marked in the store

	learning          sync.Mutex // makes a second miss wait for what the first is learning
	probed            sync.Once
	ignoresConditions atomic.Bool
	refreshes         atomic.Int64

	index atomic.Pointer[index.Index] // nil until the store is known to exist

	mu      sync.Mutex // guards the rest, and is held while the index is filled
	places  []string   // where the index is, then where it may move to
	tempDir string
	hinted  map[pack.Name]int64 // base packs of resolved versions, not yet looked at
}

// Open returns the store in a folder or at an s3:// URL. It need not exist, and nothing is written.
func Open(ctx context.Context, location string, via link.Dialer) (*Repo, error) {
	if strings.HasPrefix(location, "s3://") {
		b, err := backend.NewS3(ctx, location, via)
		if err != nil {
			return nil, err
		}
		return OpenBackend(ctx, strings.TrimSuffix(location, "/"), b)
	}
	if strings.Contains(location, "://") {
		return nil, fault.Errorf(fault.ErrUsage, "a store is a folder or an s3:// URL; other URLs are remotes, for push and pull")
	}
	dir, err := filepath.Abs(location)
	if err != nil {
		return nil, err
	}
	return OpenBackend(ctx, dir, backend.NewFolder(dir))
}

// OpenBackend is [Open] for a given backend, which messages call location. If
// that is a URL, the backend is taken to be distant.
func OpenBackend(ctx context.Context, location string, b backend.Backend) (*Repo, error) {
	r := &Repo{location: location, backend: b, catalog: catalog.New(b), hinted: map[pack.Name]int64{}}
	if strings.Contains(location, "://") {
		r.blocks = newBlockCache(b)
	}
	// Every use but a repair meets a damaged format file again.
	if _, err := r.Exists(ctx); err != nil && !errors.Is(err, fault.ErrCorrupt) {
		return nil, err
	}
	return r, nil
}

// Unmarked returns the same store for one who must not write to it. Damage that it
// meets is reported, and is not marked. The caller closes it.
func (r *Repo) Unmarked(ctx context.Context) (*Repo, error) {
	u, err := OpenBackend(ctx, r.location, r.backend)
	if err != nil {
		return nil, err
	}
	u.unmarked = true
	return u, nil
}

// Uncached returns the same store with nothing remembered, and an index of its
// own in a temporary folder. Unless mark is set it writes nothing to the store.
func (r *Repo) Uncached(ctx context.Context, mark bool) (*Repo, error) {
	u, err := OpenBackend(ctx, r.location, r.backend)
	if err != nil {
		return nil, err
	}
	u.uncached, u.unmarked, u.catalog = true, !mark, catalog.New(r.backend)
	if u.index.Load() != nil {
		if u.tempDir, err = os.MkdirTemp("", "mstore-index-"); err != nil {
			return nil, err
		}
		u.places = []string{filepath.Join(u.tempDir, "index.db")}
		u.index.Store(index.NewScratch(u.places[0]))
	}
	return u, nil
}

// Close lets go of the index.
func (r *Repo) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if x := r.index.Load(); x != nil {
		x.Close()
	}
	if r.tempDir != "" {
		return os.RemoveAll(r.tempDir)
	}
	return nil
}

// Location returns where the store is, for messages.
func (r *Repo) Location() string { return r.location }

// Distant reports whether every read and request costs enough to plan around, as on S3.
func (r *Repo) Distant() bool { return r.blocks != nil }

// Warnings returns what the user should know about the store after writing to it.
func (r *Repo) Warnings() []string {
	warnings := r.backend.Warnings()
	if r.ignoresConditions.Load() {
		warnings = append(warnings, r.location+" ignores conditional writes: two writers at once may lose a name or a tag, so write to it one at a time")
	}
	return warnings
}

// probeConditions writes one name twice. The second write must be refused.
func (r *Repo) probeConditions(ctx context.Context) {
	name := backend.TempName()
	if backend.Put(ctx, r.backend, name, []byte("1")) == nil {
		r.ignoresConditions.Store(backend.Put(ctx, r.backend, name, []byte("2")) == nil)
		_ = r.backend.Delete(ctx, name)
	}
}

// Catalog returns the store's names and records.
func (r *Repo) Catalog() *catalog.Catalog { return r.catalog }

// Exists reports whether the store has been created. It refuses a newer format.
func (r *Repo) Exists(ctx context.Context) (bool, error) {
	if r.index.Load() != nil {
		return true, nil
	}
	f, err := backend.ReadSealed[format](ctx, r.backend, formatFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if errors.Is(err, fault.ErrCorrupt) {
		return false, fmt.Errorf("%s is a damaged store, or no store at all: %w", r.location, err)
	} else if err != nil {
		return false, fmt.Errorf("store %s: %w", r.location, err)
	}
	if f.Version != FormatVersion {
		return false, fault.WithHint(fmt.Errorf("the store in %s has format %d, and this mstore reads format %d", r.location, f.Version, FormatVersion), "upgrade mstore")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.index.Load() == nil {
		r.places = r.indexPlaces(f.ID)
		r.index.Store(index.New(r.places[0]))
		lag := 8 // entries that are quicker read than a snapshot is written
		if r.Distant() {
			lag = 1
		}
		r.catalog.CacheIn(userdir.Cache("logs", r.cacheName(f.ID)), lag)
	}
	return true, nil
}

// CheckIsStore accepts a store, or a place where one could be made. It refuses
// a folder of someone's other files.
func (r *Repo) CheckIsStore(ctx context.Context) error {
	if ok, err := r.Exists(ctx); ok || err != nil {
		return err
	}
	infos, err := r.backend.List(ctx, "")
	if err != nil {
		return err
	}
	// Another writer may have created the store since the first look.
	if ok, err := r.Exists(ctx); ok || err != nil {
		return err
	}
	if slices.ContainsFunc(infos, func(i backend.Info) bool { return i.Name == pack.Dir }) {
		return fault.Repairable("the store in %s has lost its file %q", r.location, formatFile)
	}
	for _, info := range infos {
		if info.Name != backend.TempDir && info.Name != "lost+found" && !strings.HasPrefix(info.Name, ".") {
			err := fmt.Errorf("%s is not a store, and holds other files, such as %q", r.location, info.Name)
			return fault.WithHint(err, "name a store, or a new or empty folder")
		}
	}
	return nil
}

// ExistsOrIsEmpty is [Repo.Exists], with an error for a place that has something other than a store.
func (r *Repo) ExistsOrIsEmpty(ctx context.Context) (bool, error) {
	if err := r.CheckIsStore(ctx); err != nil {
		return false, err
	}
	return r.Exists(ctx)
}

// create makes the store if there is none.
func (r *Repo) create(ctx context.Context) error {
	if err := r.CheckIsStore(ctx); err != nil || r.index.Load() != nil {
		return err
	}
	err := backend.PutSealed(ctx, r.backend, formatFile, format{FormatVersion, rand.Text()})
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create a store in %s: %w", r.location, err)
	}
	_, err = r.Exists(ctx)
	return err
}
