package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// This file changes what a model lists, and keeps its ledger in step.

// errPushed stops a fetch that a push has overtaken.
var errPushed = errors.New("a version has been pushed under this name")

// list enters a version in the ledger, and has commit list it with no tags. If it is of a
// hub's commit, it takes the place of the version that had fewer of that commit's files.
func (c *Cache) list(ctx context.Context, a *access, name string, root merkle.ID, size int64, hubCommit string, commit func() error) error {
	h, err := c.ledgers.holding(ctx, name)
	if err != nil {
		return err
	} else if h.pushed() {
		return errPushed
	}
	if !h.holds(root) {
		err := c.ledgers.update(ctx, name, func(l *ledger) error {
			if old := l.Versions[root].Record; old != "" && !slices.Contains(l.Removed, old) {
				l.Removed = append(l.Removed, old)
			}
			l.Versions[root] = fetched{Size: size, Used: time.Now(), Private: a.private}
			return nil
		})
		if err != nil {
			return err
		}
		if err := commit(); err != nil {
			return err
		}
	}
	defer c.evictor.wake()
	return c.ledgers.update(ctx, name, func(l *ledger) error {
		m, err := c.repo.Catalog().Model(ctx, name)
		if err != nil {
			return err
		}
		if v := m.Version(root); v != nil && l.has(v) {
			f := l.Versions[root]
			f.Record, f.Used = v.Record, time.Now()
			l.Versions[root] = f
		}
		if hubCommit != "" {
			l.Commits[hubCommit] = root
		}
		return nil
	})
}

// tag points tags at a fetched version. It passes over those that somebody else has set or protected.
func (c *Cache) tag(ctx context.Context, name string, root merkle.ID, tags []string) error {
	due := func(h *holding) []string {
		if h.pushed() || !h.holds(root) {
			return nil
		}
		return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return h.model.Tags[tag] == root || !h.isOwnTag(tag) })
	}
	h, err := c.ledgers.holding(ctx, name)
	if err != nil {
		return err
	}
	if tags = due(h); len(tags) == 0 {
		return nil
	}
	if !slices.Equal(tags, []string{catalog.Latest}) {
		err := c.ledgers.update(ctx, name, func(l *ledger) error {
			if f, ok := l.Versions[root]; ok {
				f.Tags = slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.Tags, tags))))
				l.Versions[root] = f
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return c.repo.Append(catalog.WithWho(ctx, who), name, func(m *catalog.Model) (*catalog.Entry, error) {
		h, err := c.ledgers.beside(ctx, m)
		if err != nil || len(due(h)) == 0 {
			return nil, err
		}
		return &catalog.Entry{Op: catalog.OpTag, Root: root, Tags: due(h)}, m.CheckTags(root, due(h), true)
	})
}

// remove removes those of a model's removable versions that goes chooses.
func (c *Cache) remove(ctx context.Context, name string, goes func(*holding, merkle.ID) bool) (removed []merkle.ID, err error) {
	var records []string
	err = c.repo.Append(ctx, name, func(m *catalog.Model) (*catalog.Entry, error) {
		h, err := c.ledgers.beside(ctx, m)
		if err != nil {
			return nil, err
		}
		removed = slices.DeleteFunc(h.removable(), func(root merkle.ID) bool { return !goes(h, root) })
		if len(removed) == 0 {
			return nil, nil
		}
		records = nil
		for _, root := range removed {
			records = append(records, m.Version(root).Record)
		}
		return &catalog.Entry{Op: catalog.OpRemove, Roots: removed}, nil
	})
	if err != nil || len(removed) == 0 {
		return nil, err
	}
	return removed, c.strikeOut(ctx, name, records)
}

// strikeOut takes from a ledger what its model no longer lists, and deletes the listings that go with that.
// After a crash, the ledger may not know the records of the versions that have just been removed.
func (c *Cache) strikeOut(ctx context.Context, name string, records []string) error {
	var commits []string
	err := c.ledgers.update(ctx, name, func(l *ledger) error {
		m, err := c.repo.Catalog().Model(ctx, name)
		if err != nil {
			return err
		}
		listed := m.ByRoot()
		for root, f := range l.Versions {
			if f.Record != "" && f.Record != listed[root].Record {
				delete(l.Versions, root)
				l.Removed = append(l.Removed, f.Record)
			}
		}
		l.Removed = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Removed, records))))
		commits = nil
		for commit, root := range l.Commits {
			if _, ok := l.Versions[root]; !ok {
				delete(l.Commits, commit)
				commits = append(commits, commit)
			}
		}
		return nil
	})
	for _, commit := range commits {
		if err == nil {
			err = c.repo.Backend().Delete(ctx, listingFile(name, commit))
		}
	}
	return err
}

// withdraw removes what was fetched of a model that the upstream no longer shows to everybody.
func (c *Cache) withdraw(ctx context.Context, h *holding) {
	if len(h.removable()) == 0 {
		return
	}
	removed, err := c.remove(ctx, h.Name, func(h *holding, root merkle.ID) bool { return !h.Versions[root].Private })
	c.report(err, h.Name)
	if len(removed) > 0 {
		c.host.Log.Warn("upstream no longer offers a model, so it is removed", "model", h.Name, "versions", len(removed))
	}
}

// Pushed is told of each version that a client has pushed. If it had been fetched, it counts as pushed from now on.
func (c *Cache) Pushed(ctx context.Context, name string, root merkle.ID) error {
	if c == nil {
		return nil
	}
	l, _, err := c.ledgers.read(ctx, dirOf(name))
	if err != nil {
		return err
	} else if _, ok := l.Versions[root]; !ok {
		return nil
	}
	return c.ledgers.update(ctx, name, func(l *ledger) error {
		delete(l.Versions, root)
		return nil
	})
}
