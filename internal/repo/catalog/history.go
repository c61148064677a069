package catalog

import (
	"context"
	"time"

	"mstore/internal/lib/work"
	"mstore/merkle"
)

// Log returns the entries that made m, from the first.
func (c *Catalog) Log(ctx context.Context, m *Model) ([]Entry, error) {
	log := make([]Entry, m.Entries)
	return log, work.Requests(ctx, len(log), func(i int) (err error) {
		log[i], err = c.Entry(ctx, m.Name, i+1)
		return err
	})
}

// Replay returns the model that the start of a log makes.
func Replay(name string, log []Entry) (*Model, error) { return emptyModel(name).after(log) }

// Walk shows visit each entry of a log, with the model as it was just before. The model changes after each call.
func Walk(name string, log []Entry, visit func(before *Model, e *Entry)) error {
	r := emptyModel(name).newReplay(log)
	for i := range log {
		visit(r.Model, &log[i])
		if err := r.apply(log[i]); err != nil {
			return err
		}
	}
	return nil
}

// A Removal is a version that has been removed and not listed again. One that moved to another model is none.
type Removal struct {
	Version
	Time time.Time
}

// TrackRemovals makes the catalog's models have Removed. It must come before
// any read, and does not go with [Catalog.CacheIn]: snapshots leave removals out.
func (c *Catalog) TrackRemovals() { c.tracksRemovals = true }

func (c *Catalog) emptyModel(name string) *Model {
	m := emptyModel(name)
	if c.tracksRemovals {
		m.Removed = map[merkle.ID]Removal{}
	}
	return m
}
