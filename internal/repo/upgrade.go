package repo

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"mstore/internal/repo/backend"
)

// Upgrade gives a store of format 1 the newest format, and reports whether it had to. It rewrites no pack.
func (r *Repo) Upgrade(ctx context.Context) (upgraded bool, err error) {
	old, err := r.readFormat(ctx)
	if err != nil {
		return false, err
	}
	if old.Version != 1 {
		if err := r.CheckFormat(ctx); err != nil {
			return false, err
		}
		// An upgrade that was killed at its very end may have left its last steps.
		if r.Distant() && old.Upgraded {
			return false, r.putFormat(ctx, formatFile, old)
		}
		return false, errors.Join(r.backend.Settle("."), r.dropNextFormat(ctx))
	}
	next := format{Version: FormatVersion, ID: old.ID, Upgraded: true}
	// A backend cannot replace a file. After a crash between steps the store has format 1 for this
	// release, and the next upgrade finishes. Nothing of format 2 is written until the first release's
	// servers, which never read the format file again, have been stopped from collecting and marking.
	for _, step := range []func() error{
		func() error { return r.putFormat(ctx, nextFormatFile, next) },
		func() error { return r.backend.Delete(ctx, formatFile) },
		func() error { return r.backend.Delete(ctx, formatFile+backend.MendedSuffix) },
		func() error { return r.catalog.WriteUpgradeLog(ctx) },
		func() error { return r.putFormat(ctx, formatFile, next) },
		func() error { return r.dropNextFormat(ctx) },
	} {
		if err := step(); err != nil {
			return false, err
		}
	}
	// The next command builds another index, with all that format 2 looks up.
	for _, ending := range []string{"", ".lock"} {
		_ = os.Remove(r.indexPlaces(old)[0] + ending)
	}
	return true, r.CheckFormat(ctx)
}

func (r *Repo) putFormat(ctx context.Context, name string, f format) error {
	err := backend.PutSealed(ctx, r.backend, name, f)
	if errors.Is(err, fs.ErrExist) {
		return r.backend.Settle(".") // an earlier or another upgrade wrote it
	}
	return err
}

// dropNextFormat leaves the file in a bucket, where a killed upgrade's deletion of the format file may land at any later time.
func (r *Repo) dropNextFormat(ctx context.Context) error {
	if r.Distant() {
		return nil
	}
	return r.backend.Delete(ctx, nextFormatFile)
}
