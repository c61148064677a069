package repo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// FormatVersion is the format of a new store, and the newest that this release reads.
const FormatVersion = chunk.Format

const (
	formatFile = "format"
	// nextFormatFile stands in for the format file while an upgrade replaces that. In a bucket it stays.
	nextFormatFile = "format.next"
)

type format struct {
	Version int    `json:"mstore"`
	ID      string `json:"id"` // tells the indexes of different stores apart
	// Upgraded means that the store had format 1, so a server of the first release may still be running on it.
	Upgraded bool `json:"upgraded,omitempty"`
}

// readFormat reads the format file as it is now. A store whose upgrade has not finished keeps format 1.
func (r *Repo) readFormat(ctx context.Context) (format, error) {
	f, err := backend.ReadSealed[format](ctx, r.backend, formatFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	next, err := backend.ReadSealed[format](ctx, r.backend, nextFormatFile)
	switch {
	case errors.Is(err, fs.ErrNotExist): // an upgrade may just have finished
		return backend.ReadSealed[format](ctx, r.backend, formatFile)
	case next.Version != FormatVersion:
		return next, err
	case r.Distant(): // an upgrade may have finished, and then the deletion of an earlier one has landed
		if logged, err := r.catalog.HasUpgradeLog(ctx); logged || err != nil {
			return next, err
		}
	}
	return format{Version: 1, ID: next.ID}, nil
}

// Exists reports whether the store has been created. It refuses a newer format.
func (r *Repo) Exists(ctx context.Context) (bool, error) {
	if r.index.Load() != nil {
		return true, nil
	}
	return r.loadFormat(ctx)
}

// CheckFormat reads the format file again, as all that changes a store does first. A process
// that runs for long thus starts to use an upgrade, and never writes into a format that it does not know.
func (r *Repo) CheckFormat(ctx context.Context) error {
	_, err := r.loadFormat(ctx)
	return err
}

func (r *Repo) loadFormat(ctx context.Context) (exists bool, err error) {
	f, err := r.readFormat(ctx)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, fault.ErrCorrupt):
		return false, fmt.Errorf("%s is a damaged store, or no store at all: %w", r.location, err)
	case err != nil:
		return false, fmt.Errorf("store %s: %w", r.location, err)
	case f.Version < 1 || f.Version > FormatVersion:
		return false, fault.TooNew("the store in %s has format %d, and this mstore reads formats up to %d", r.location, f.Version, FormatVersion)
	}
	if known := r.format.Load(); known != nil && *known == f && r.index.Load() != nil {
		return true, nil
	}
	return true, r.useFormat(f)
}

// Format returns the store's format when it was last read, or that of a new store.
func (r *Repo) Format() int {
	if f := r.format.Load(); f != nil {
		return f.Version
	}
	return FormatVersion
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
	if slices.ContainsFunc(infos, func(i backend.Info) bool { return strings.EqualFold(i.Name, pack.Dir) }) {
		return fault.Repairable("the store in %s has lost its file %q", r.location, formatFile)
	}
	for _, info := range infos {
		if !isLitter(info.Name) && !strings.EqualFold(info.Name, backend.TempDir) {
			err := fmt.Errorf("%s is not a store, and holds other files, such as %q", r.location, info.Name)
			return fault.WithHint(err, "name a store, or a new or empty folder")
		}
	}
	return nil
}

// isLitter reports whether file systems, file managers or NAS boxes put a file of this name into folders that are empty.
func isLitter(name string) bool {
	return strings.HasPrefix(name, ".") || slices.Contains([]string{
		"lost+found", "@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot", "~snapshot",
		"$recycle.bin", "system volume information", "thumbs.db", "desktop.ini", "icon\r",
	}, strings.ToLower(name))
}

// ExistsOrIsEmpty is [Repo.Exists], with an error for a place that has something other than a store.
func (r *Repo) ExistsOrIsEmpty(ctx context.Context) (bool, error) {
	if err := r.CheckIsStore(ctx); err != nil {
		return false, err
	}
	return r.Exists(ctx)
}

// Create makes the store if there is none, and otherwise checks its format.
func (r *Repo) Create(ctx context.Context) error {
	if r.index.Load() != nil {
		return r.CheckFormat(ctx)
	}
	if err := r.CheckIsStore(ctx); err != nil || r.index.Load() != nil {
		return err
	}
	err := backend.PutSealed(ctx, r.backend, formatFile, format{Version: FormatVersion, ID: rand.Text()})
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create a store in %s: %w", r.location, err)
	}
	return r.CheckFormat(ctx)
}

// MendFormat writes a lost or damaged format file again, where the rest looks like a store. It reports whether it did.
func (r *Repo) MendFormat(ctx context.Context) (bool, error) {
	if _, err := r.readFormat(ctx); !IsLoss(err) {
		return false, err
	}
	f, recovered, err := backend.Recover[format](ctx, r.backend, formatFile)
	if err != nil {
		return false, err
	}
	if !recovered {
		f, err = r.guessFormat(ctx)
		if err != nil || f.Version == 0 {
			return false, err
		}
	}
	if f.Version > FormatVersion {
		return false, fault.TooNew("the damaged format file in %s is that of format %d", r.location, f.Version)
	}
	return true, backend.Mend(ctx, r.backend, formatFile, f)
}

// guessFormat returns the oldest format that fits the store, so that no release is shut out,
// or the zero format if there is no store.
func (r *Repo) guessFormat(ctx context.Context) (format, error) {
	packs, errPacks := r.ListPacks(ctx)
	names, errNames := r.catalog.Names(ctx)
	upgraded, errUpgraded := r.catalog.HasUpgradeLog(ctx)
	if err := errors.Join(errPacks, errNames, errUpgraded); err != nil || len(packs)+len(names) == 0 {
		return format{}, err
	}
	f := format{Version: 1, ID: rand.Text(), Upgraded: upgraded}
	if upgraded {
		f.Version = FormatVersion
	}
	for name, size := range packs {
		table, err := pack.ReadTable(ctx, r.backend, name, size)
		if err != nil && !IsLoss(err) {
			return format{}, err
		}
		f.Version = max(f.Version, int(table.Version))
	}
	for i := 0; i < len(names) && f.Version == 1; i++ {
		audit, err := r.catalog.Audit(ctx, names[i])
		if err != nil && !IsLoss(err) {
			return format{}, err
		}
		if err == nil && slices.ContainsFunc(audit.Log, func(e catalog.Entry) bool { return e.Op.IsEdit() }) {
			f.Version = 2
		}
	}
	return f, nil
}
