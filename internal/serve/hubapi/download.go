package hubapi

import (
	"fmt"

	"mstore/internal/net/hub"
)

func (c *request) download() error {
	record, view, err := c.open()
	if err != nil {
		return err
	}
	f, ok, err := view.FileAt(record.Root, c.path)
	if err != nil {
		return err
	} else if !ok {
		return notFound(hub.EntryNotFound, "this version of %s has no file %.200s", c.model.Name, c.path)
	}
	if err := c.sender.File(c.w, c.r, view, f); err != nil {
		return fmt.Errorf("%s@%s: %w", c.model.Name, record.Root.Short(), err)
	}
	return nil
}
