package catalog

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
)

// An Audit is a whole log, read past every cache.
type Audit struct {
	*Model               // that the readable entries make
	Log    []Entry       // with OpLost in the gaps
	Gaps   map[int]error // the entries that are missing or damaged, by number
	Rivals []Rival
}

// A Rival is an entry from another copy of the store, which a sync tool has renamed because its number was taken.
type Rival struct {
	File string
	Entry
}

// GapNumbers returns the numbers of the gaps, rising.
func (a *Audit) GapNumbers() []int { return slices.Sorted(maps.Keys(a.Gaps)) }

// Audit reads the log of a name, and goes on past damage.
func (c *Catalog) Audit(ctx context.Context, name string) (*Audit, error) {
	infos, err := c.backend.List(ctx, logPath(name))
	if err != nil {
		return nil, err
	}
	last, err := lastEntry(name, 0, infos)
	if err != nil {
		return nil, err
	}
	a, errs := &Audit{Log: make([]Entry, last), Gaps: map[int]error{}}, make([]error, last)
	err = work.Requests(ctx, last, func(i int) error {
		a.Log[i], errs[i] = c.Entry(ctx, name, i+1)
		if errors.Is(errs[i], fault.ErrCorrupt) {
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
	if err != nil {
		return nil, err
	}
	return a, c.findRivals(ctx, a, infos)
}

// renamedEntry matches what Syncthing, Dropbox, OneDrive and their like make of an entry's name.
var renamedEntry = regexp.MustCompile(`^([0-9]{8})[^0-9]`)

func (c *Catalog) findRivals(ctx context.Context, a *Audit, infos []backend.Info) error {
	const maxEntry = 1 << 20
	for _, info := range infos {
		match := renamedEntry.FindStringSubmatch(info.Name)
		if match == nil || info.Dir || info.Size > maxEntry {
			continue
		}
		file := logPath(a.Name) + "/" + info.Name
		data, err := c.backend.ReadAll(ctx, file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		number, _ := strconv.Atoi(match[1])
		e, ok := backend.Unseal[Entry](entryPath(a.Name, number), data)
		if ok && number > 0 && number <= len(a.Log) && !reflect.DeepEqual(e, a.Log[number-1]) {
			a.Rivals = append(a.Rivals, Rival{file, e})
		}
	}
	return nil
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
