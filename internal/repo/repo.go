// Package repo is one store: objects in packs, found through the index, named in
// the catalog, all over one backend.
//
// Its invariants:
//   - Packs, records and logs are the truth, and never change. The index is a cache.
//   - A log entry is written only after everything that its version needs has been
//     seen in a pack that exists, under a claim that gc respects.
//   - A delta decodes only through strictly shallower copies, so chains end.
//   - What a later release wrote is neither marked nor deleted.
package repo

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/parity"
	"mstore/merkle"
)

// nodeCacheBytes bounds the decoded nodes that the Views of a Repo share.
const nodeCacheBytes = 64 << 20

// A Repo is safe for concurrent use, also beside other processes.
type Repo struct {
	location string
	backend  backend.Backend
	catalog  *catalog.Catalog
	blocks   *blockCache // nil unless the backend is distant
	nodes    *cache.Cache[merkle.ID, *merkle.Node]
	bases    chunk.BaseCache
	// parityReaders are those of the last damaged packs. Each holds one healed stripe.
	parityReaders *cache.Cache[pack.Name, *parity.Reader]

	uncached bool // the index is new, and this Repo's own
	unmarked bool // damage that is found is not marked in the store
	preview  bool // see Preview

	format     atomic.Pointer[format]      // nil until the store is known to exist
	index      atomic.Pointer[index.Index] // likewise
	shared     atomic.Pointer[sharedIndex] // nil unless the store keeps one, and this Repo may use it
	refreshes  atomic.Int64
	tooNewPack atomic.Pointer[error] // of a pack that the index could not take
	marked     sync.Map              // the pack.Places that this process was first to mark

	earlier atomic.Pointer[[]catalog.Version] // than the one that was last resolved, if the store is distant

	probed            sync.Once
	ignoresConditions atomic.Bool

	learning sync.Mutex // makes a second miss wait for what the first is learning

	rebuilding sync.Mutex
	rebuilt    time.Time // when damage last made this process rebuild the index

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
	return newRepo(location, b).open(ctx)
}

func newRepo(location string, b backend.Backend) *Repo {
	r := &Repo{location: location, backend: b, catalog: catalog.New(b), hinted: map[pack.Name]int64{}}
	r.nodes = cache.New[merkle.ID, *merkle.Node](nodeCacheBytes)
	r.parityReaders = cache.New[pack.Name, *parity.Reader](2)
	if strings.Contains(location, "://") {
		r.blocks = newBlockCache(b)
	}
	return r
}

func (r *Repo) open(ctx context.Context) (*Repo, error) {
	// Every use but a repair meets a damaged format file again.
	if _, err := r.Exists(ctx); err != nil && !errors.Is(err, fault.ErrCorrupt) {
		return nil, err
	}
	return r, nil
}

// Unmarked returns the same store for one who must not write to it. Damage that it
// meets is reported, and is not marked. The caller closes it.
func (r *Repo) Unmarked(ctx context.Context) (*Repo, error) {
	u := newRepo(r.location, r.backend)
	u.unmarked = true
	return u.open(ctx)
}

// Uncached returns the same store with nothing remembered, and an index of its own.
// It marks damage only if mark is set, and r does. The caller closes it.
func (r *Repo) Uncached(ctx context.Context, mark bool) (*Repo, error) {
	u := newRepo(r.location, r.backend)
	u.uncached, u.unmarked = true, r.unmarked || !mark
	return u.open(ctx)
}

// Close lets go of the index.
func (r *Repo) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if x := r.index.Load(); x != nil {
		x.Close()
	}
	return r.removeTempDir()
}

// Location returns where the store is, for messages.
func (r *Repo) Location() string { return r.location }

// Backend returns the store's files.
func (r *Repo) Backend() backend.Backend { return r.backend }

// Catalog returns the store's names and records.
func (r *Repo) Catalog() *catalog.Catalog { return r.catalog }

// Distant reports whether every read and request costs enough to plan around, as on S3.
func (r *Repo) Distant() bool { return r.blocks != nil }

// IsLoss tells missing or damaged data from a failure to reach it.
func IsLoss(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.ErrCorrupt)
}
