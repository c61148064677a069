package catalog

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"mstore/internal/backend"
)

// CacheIn keeps what has been read of the logs in a local folder, for later processes.
func (c *Catalog) CacheIn(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cacheDir = dir
}

// recall returns the model as it was last read, or an empty one.
func (c *Catalog) recall(ctx context.Context, name string) (*Model, error) {
	c.mu.Lock()
	m, dir := c.seen[name], c.cacheDir
	c.mu.Unlock()
	if m == nil && dir != "" {
		m, _ = backend.ReadSealed[*Model](ctx, backend.NewFolder(dir), escape(name))
	}
	if m != nil {
		// The store may have been put back from a backup, with a shorter log or another one.
		last, err := backend.ReadSealed[Entry](ctx, c.backend, entryPath(name, m.Entries))
		if err == nil && last.Time.Equal(m.Changed) {
			return m, nil
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return emptyModel(name), nil
}

func (c *Catalog) remember(m *Model) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen[m.Name] = m; c.cacheDir != "" && os.MkdirAll(c.cacheDir, 0o700) == nil {
		_ = os.Remove(filepath.Join(c.cacheDir, escape(m.Name)))
		_ = backend.PutSealed(context.Background(), backend.NewFolder(c.cacheDir), escape(m.Name), m) // only speed is at stake
	}
}
