package catalog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// logDir is the backend folder that holds a folder of log entries for each name.
const logDir = "names"

// A Catalog reads and appends to the logs in a backend. It is safe for
// concurrent use, and never modifies a Model that it has returned.
type Catalog struct {
	backend        backend.Backend
	format         atomic.Int64 // the store's
	tracksRemovals bool
	shares         atomic.Bool // it keeps snapshots in the store
	readFar        sync.Map    // the names whose logs have shown that they lack a recent snapshot there

	mu       sync.Mutex
	seen     *cache.Cache[string, *Model] // only a repair changes entries, so only newer ones are read again
	cacheDir string
	cacheLag int
}

// New returns the catalog in b.
func New(b backend.Backend) *Catalog {
	return &Catalog{backend: b, seen: cache.New[string, *Model](math.MaxInt)}
}

// SetFormat says what may be appended. Until it is called, that is what format 1 allows.
func (c *Catalog) SetFormat(format int) { c.format.Store(int64(format)) }

// AllowsEdits reports whether the store's format has edits, and says who wrote an entry.
func (c *Catalog) AllowsEdits() bool { return c.format.Load() >= 2 }

// CheckEdits refuses a store that cannot hold what a command is to write.
func (c *Catalog) CheckEdits(command string) error {
	if c.AllowsEdits() {
		return nil
	}
	return fault.WithHint(fmt.Errorf("%s needs a store of format 2, and this one has format 1", command), "run `mstore upgrade` on it")
}

func logPath(name string) string { return logDir + "/" + escape(name) }

func entryName(number int) string { return fmt.Sprintf("%08d", number) }

func entryPath(name string, number int) string { return logPath(name) + "/" + entryName(number) }

// entryNumber reads the result of entryName, and reports whether file is one.
func entryNumber(file string) (int, bool) {
	n, err := strconv.Atoi(file)
	return n, err == nil && n > 0 && entryName(n) == file
}

// Names returns every name that has a log, sorted. Some may have no versions left.
func (c *Catalog) Names(ctx context.Context) (names []string, err error) {
	infos, err := c.backend.List(ctx, logDir)
	for _, info := range infos {
		if name, ok := unescape(strings.ToLower(info.Name)); ok && name != upgradeLog {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// Models returns every model that has versions, by name.
func (c *Catalog) Models(ctx context.Context) ([]*Model, error) {
	names, err := c.Names(ctx)
	if err != nil {
		return nil, err
	}
	return c.read(ctx, names, false)
}

// Sample returns up to limit readable models, the most recently updated first.
// Of more than that it takes those whose names sort around near, which are
// likeliest to be its relatives.
func (c *Catalog) Sample(ctx context.Context, near string, limit int) ([]*Model, error) {
	names, err := c.Names(ctx)
	if err != nil {
		return nil, err
	}
	at, _ := slices.BinarySearch(names, near)
	names = names[max(0, min(at-limit/2, len(names)-limit)):]
	models, err := c.read(ctx, names[:min(limit, len(names))], true)
	slices.SortStableFunc(models, func(a, b *Model) int { return b.Updated().Compare(a.Updated()) })
	return models, err
}

func (c *Catalog) read(ctx context.Context, names []string, skipDamaged bool) ([]*Model, error) {
	models := make([]*Model, len(names))
	err := work.Requests(ctx, len(names), func(i int) (err error) {
		models[i], err = c.Model(ctx, names[i])
		if skipDamaged && errors.Is(err, fault.ErrCorrupt) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(models, func(m *Model) bool { return m == nil || len(m.Versions) == 0 }), nil
}

// Model reads the log of a name as it is now.
func (c *Catalog) Model(ctx context.Context, name string) (*Model, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if name == upgradeLog {
		return nil, fault.Errorf(fault.ErrUsage, "the name %s is the store's own", name)
	}
	m, shared, err := c.recall(ctx, name)
	if err != nil {
		return nil, err
	}
	start, entries, err := c.catchUp(ctx, m)
	// A repair has been at work, and what is known may rest on entries that it replaced.
	if err == nil && start.Entries > 0 && slices.ContainsFunc(entries, func(e Entry) bool { return e.Op == OpLost }) {
		start = c.emptyModel(name)
		entries, err = c.appendRest(ctx, nil, start)
	}
	if err != nil || len(entries)+start.Entries == 0 {
		return start, err
	}
	if len(entries) >= snapshotEvery && c.shares.Load() && (start.Entries == 0 || len(entries) > 2*snapshotEvery) {
		c.readFar.Store(name, true)
	}
	if shared && start == m {
		start, err = m.after(entries)
	} else {
		err = start.replay(entries)
	}
	if err != nil {
		return nil, err
	}
	c.remember(start)
	return start, nil
}

// catchUp returns m or a newer snapshot, and the entries that this has not seen.
func (c *Catalog) catchUp(ctx context.Context, m *Model) (start *Model, entries []Entry, err error) {
	// A known log has usually grown by little, and may be long to list.
	const probes = 12
	for next := m.Entries + 1; m.Entries > 0 && len(entries) < probes; next++ {
		e, err := backend.ReadSealed[Entry](ctx, c.backend, entryPath(m.Name, next))
		if errors.Is(err, fs.ErrNotExist) {
			if _, err := c.backend.ReadAll(ctx, entryPath(m.Name, next+1)); errors.Is(err, fs.ErrNotExist) {
				return m, entries, nil
			}
			break // a gap, or a writer at work: the listing tells
		} else if err != nil {
			return nil, nil, err
		}
		entries = append(entries, e)
	}
	if c.shares.Load() {
		newer, err := c.newerSnapshot(ctx, m.Name, m.Entries+len(entries))
		if err != nil {
			return nil, nil, err
		} else if newer != nil {
			m, entries = newer, nil
		}
	}
	entries, err = c.appendRest(ctx, entries, m)
	return m, entries, err
}

// appendRest adds all later entries to the first that follow m's.
func (c *Catalog) appendRest(ctx context.Context, entries []Entry, m *Model) ([]Entry, error) {
	seen := m.Entries + len(entries)
	last, err := c.length(ctx, m.Name, seen)
	if err != nil {
		return nil, err
	}
	rest := make([]Entry, last-seen)
	err = work.Requests(ctx, len(rest), func(i int) (err error) {
		rest[i], err = c.Entry(ctx, m.Name, seen+1+i)
		return err
	})
	return append(entries, rest...), err
}

// length returns the number of the last entry of a log that is known to have so many.
func (c *Catalog) length(ctx context.Context, name string, known int) (int, error) {
	after := ""
	if known > 0 {
		after = entryName(known)
	}
	infos, err := c.backend.ListFrom(ctx, logPath(name), "", after)
	if err != nil {
		return 0, err
	}
	return lastEntry(name, known, infos)
}

// lastEntry takes a listing of what follows the known entries.
func lastEntry(name string, known int, infos []backend.Info) (int, error) {
	last := known
	for _, info := range infos {
		if n, ok := entryNumber(info.Name); ok {
			last = max(last, n)
		}
	}
	// A listing may miss entries that appear during it, but hardly this many.
	if last > known+len(infos)+1000 {
		return 0, fault.Errorf(fault.ErrCorrupt, "the log of %s ends at entry %d but has only %d", name, last, known+len(infos))
	}
	return last, nil
}

// Entry reads an entry that must exist.
func (c *Catalog) Entry(ctx context.Context, name string, number int) (Entry, error) {
	e, err := backend.ReadSealed[Entry](ctx, c.backend, entryPath(name, number))
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.Repairable("the store's file %s is missing", entryPath(name, number))
	}
	return e, err
}

// Settle makes all of a log that has been read so far durable.
func (c *Catalog) Settle(m *Model) error {
	if m.Entries == 0 {
		return nil
	}
	return c.backend.Settle(logPath(m.Name))
}

// Append adds the entry that decide makes from the model's present state, or
// nothing if it returns nil. When another writer gets in first, decide is asked again.
// An entry that takes what is protected is refused.
func (c *Catalog) Append(ctx context.Context, name string, decide func(*Model) (*Entry, error)) error {
	for ctx.Err() == nil {
		m, err := c.Model(ctx, name)
		if err != nil {
			return err
		}
		// A power cut must neither leave a hole before the new entry, nor undo what made it needless.
		if err := c.Settle(m); err != nil {
			return err
		}
		e, err := decide(m)
		if err != nil || e == nil {
			return err
		}
		if err := c.admit(ctx, m, e); err != nil {
			return err
		}
		err = backend.PutSealed(ctx, c.backend, entryPath(name, m.Entries+1), e)
		if err == nil {
			c.snapshotAfter(ctx, m, e)
		}
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return context.Cause(ctx)
}

// admit checks an entry that is about to follow m's, and says in it when it was written and by whom.
func (c *Catalog) admit(ctx context.Context, m *Model, e *Entry) error {
	e.Time = time.Now().UTC()
	if c.AllowsEdits() {
		e.Who = whoOf(ctx)
	} else if e.Op.IsEdit() {
		return c.CheckEdits(string(e.Op))
	}
	if slices.Contains(e.Records(), "") {
		return fmt.Errorf("an entry for %s lists a version that the store has no record of", m.Name)
	}
	return m.CheckProtected(e)
}
