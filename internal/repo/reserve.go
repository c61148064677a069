package repo

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
)

// Freeing space starts with writing a little: a log entry, or a delete list. On
// a full disk the reserve file gives up its room for that.
const (
	reserveFile = "reserve"
	reserveSize = 128 << 10
)

// KeepReserve puts the reserve in place if it can.
func (r *Repo) KeepReserve(ctx context.Context) {
	if !r.Distant() && errors.Is(r.backend.ReadAt(ctx, reserveFile, make([]byte, 1), 0), fs.ErrNotExist) {
		filler := make([]byte, reserveSize)
		_, _ = rand.Read(filler) // so that no file system compresses it
		_ = backend.Put(ctx, r.backend, reserveFile, filler)
	}
}

// DropCaches deletes the reserve and the index, of a store that has no packs left.
func (r *Repo) DropCaches(ctx context.Context) error {
	return errors.Join(r.index.Load().Reset(), r.backend.Delete(ctx, reserveFile))
}

// MakingRoom runs write. While the disk is full it gives up the reserve, and then the index.
func (r *Repo) MakingRoom(ctx context.Context, write func() error) error {
	err := write()
	if backend.IsFull(err) && r.backend.Delete(ctx, reserveFile) == nil {
		err = write()
	}
	if x := r.index.Load(); backend.IsFull(err) && x != nil && x.Reset() == nil {
		err = write()
	}
	return err
}

// Append is [catalog.Catalog.Append] for an entry that must get through on a full disk.
func (r *Repo) Append(ctx context.Context, name string, decide func(*catalog.Model) (*catalog.Entry, error)) error {
	if err := r.CheckFormat(ctx); err != nil {
		return err
	}
	return r.MakingRoom(ctx, func() error { return r.catalog.Append(ctx, name, decide) })
}
