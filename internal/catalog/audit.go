package catalog

import (
	"context"
	"errors"

	"mstore/internal/backend"
	"mstore/internal/fault"
	"mstore/internal/work"
	"mstore/merkle"
)

// A Gap is an entry of a log that is missing or damaged.
type Gap struct {
	Number int
	Err    error
}

// Audit reads a whole log past every cache. It returns the model that the
// readable entries make, and the others.
func (c *Catalog) Audit(ctx context.Context, name string) (m *Model, gaps []Gap, err error) {
	last, err := c.length(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	entries, errs := make([]Entry, last), make([]error, last)
	err = work.EachOn(ctx, parallelReads, last, func(_ *struct{}, i int) error {
		if entries[i], errs[i] = c.entry(ctx, name, i+1); errors.Is(errs[i], fault.ErrCorrupt) {
			entries[i] = Entry{Op: OpLost}
			return nil
		}
		return errs[i]
	})
	m = &Model{Name: name, Tags: map[string]merkle.ID{}}
	for i := 0; i < last && err == nil; i++ {
		if err = m.apply(entries[i]); errs[i] != nil {
			gaps = append(gaps, Gap{i + 1, errs[i]})
		}
	}
	return m, gaps, err
}

// RecoverEntry fills a gap with its own content, if only a bit of that has flipped, and reports whether it did.
func (c *Catalog) RecoverEntry(ctx context.Context, name string, number int) (bool, error) {
	e, ok, err := backend.Recover[Entry](ctx, c.backend, entryPath(name, number))
	if !ok {
		return false, err
	}
	return true, c.MendEntry(ctx, name, number, e)
}

// MendEntry fills a gap with e.
func (c *Catalog) MendEntry(ctx context.Context, name string, number int, e Entry) error {
	return backend.Mend(ctx, c.backend, entryPath(name, number), e)
}
