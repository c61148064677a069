package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// An Audit is a whole log, read past every cache.
type Audit struct {
	*Model               // that the readable entries make
	Log    []Entry       // with OpLost in the gaps
	Gaps   map[int]error // the entries that are missing or damaged, by number
}

// GapNumbers returns the numbers of the gaps, rising.
func (a *Audit) GapNumbers() []int { return slices.Sorted(maps.Keys(a.Gaps)) }

// Audit reads the log of a name, and goes on past damage.
func (c *Catalog) Audit(ctx context.Context, name string) (*Audit, error) {
	last, err := c.length(ctx, name)
	if err != nil {
		return nil, err
	}
	a, errs := &Audit{Log: make([]Entry, last), Gaps: map[int]error{}}, make([]error, last)
	err = work.Requests(ctx, last, func(i int) error {
		if a.Log[i], errs[i] = c.entry(ctx, name, i+1); errors.Is(errs[i], fault.ErrCorrupt) {
			a.Log[i] = Entry{Op: OpLost}
			return nil
		}
		return errs[i]
	})
	if err != nil {
		return nil, err
	}
	for i, err := range errs {
		if err != nil {
			a.Gaps[i+1] = err
		}
	}
	a.Model, err = emptyModel(name).after(a.Log)
	return a, err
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
