package repo

import (
	"context"
	"errors"
	"sync"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/segment"
)

var errPreview = errors.New("nothing may be changed on the word of a cache")

// Preview runs look on the same store, where tables, nodes, records and the starts of logs come from the shared
// index and the snapshots. Listings are the store's own. Every write and every delete fails there.
// It reports whether look succeeded. If not, or if the store keeps no such caches, the caller asks r itself.
func (r *Repo) Preview(ctx context.Context, look func(*Repo) error) bool {
	if ok, _ := r.Exists(ctx); !ok || r.shared.Load() == nil {
		return false
	}
	shared := r.shared.Load()
	set, err := shared.segments.Load(ctx)
	if err != nil {
		return false
	}
	p := newRepo(r.location, &previewBackend{Backend: r.backend, set: set, excerpts: set.Over(r.backend)})
	p.unmarked, p.preview = true, true
	defer p.Close()
	return p.useFormat(*r.format.Load()) == nil && look(p) == nil
}

// NewCatalog returns a catalog that remembers nothing. It reads every log from its start, unless r is a preview.
func (r *Repo) NewCatalog() *catalog.Catalog {
	c := catalog.New(r.backend)
	c.ShareSnapshots(r.preview)
	return c
}

// A previewBackend takes an excerpt's word only for a file that it has listed.
type previewBackend struct {
	backend.Backend
	set      *segment.Set
	excerpts *segment.Reader
	listed   sync.Map // paths
}

func (b *previewBackend) Create(context.Context, string) (backend.Upload, error) {
	return nil, errPreview
}
func (b *previewBackend) Delete(context.Context, string) error { return errPreview }
func (b *previewBackend) Tail(name string) int64               { return b.excerpts.Tail(name) }

func (b *previewBackend) List(ctx context.Context, dir string) ([]backend.Info, error) {
	infos, err := b.Backend.List(ctx, dir)
	for _, info := range infos {
		if path := dir + "/" + info.Name; b.set.Has(path, info.Size) {
			b.listed.Store(path, true)
		}
	}
	return infos, err
}

func (b *previewBackend) sourceOf(name string) backend.Backend {
	if _, ok := b.listed.Load(name); ok {
		return b.excerpts
	}
	return b.Backend
}

func (b *previewBackend) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return b.sourceOf(name).ReadAt(ctx, name, p, offset)
}

func (b *previewBackend) ReadAll(ctx context.Context, name string) ([]byte, error) {
	return b.sourceOf(name).ReadAll(ctx, name)
}
