package catalog

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"mstore/internal/repo/backend"
)

// A server of the first release never notices that its store has been upgraded, and would take
// what it cannot read for damage. But it reads every log before it collects or scrubs, and stops
// at an entry of an unknown kind, with the advice to upgrade mstore. So an upgrade writes one,
// in a log that belongs to no model.
const (
	upgradeLog    = "mstore-format-2/restart-old-servers"
	opUpgrade  Op = "upgrade"
)

// WriteUpgradeLog writes that log, unless it is there.
func (c *Catalog) WriteUpgradeLog(ctx context.Context) error {
	err := backend.PutSealed(ctx, c.backend, entryPath(upgradeLog, 1), Entry{Op: opUpgrade, Time: time.Now().UTC()})
	if errors.Is(err, fs.ErrExist) {
		return c.backend.Settle(logPath(upgradeLog))
	}
	return err
}

// HasUpgradeLog reports whether the store has that log.
func (c *Catalog) HasUpgradeLog(ctx context.Context) (bool, error) {
	length, err := c.length(ctx, upgradeLog, 0)
	return length > 0, err
}
