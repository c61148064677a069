package upstream

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// topDir has a folder for each model, with its ledger and the listings of its commits.
const (
	topDir       = "upstream"
	ledgerPrefix = "ledger."
)

func dirOf(name string) string { return topDir + "/" + merkle.Sum([]byte(name)).String()[:32] }

// A ledger says what has been fetched of one model. A version is entered before the model's log lists it, and
// struck out after that has removed it. So a crash never leaves a fetched version that passes for a pushed one.
type ledger struct {
	Name      string                `json:"name"`
	Versions  map[merkle.ID]fetched `json:"versions"`
	Commits   map[string]merkle.ID  `json:"commits"`           // a hub's, each with the version that has its fetched files
	Revisions map[string][]string   `json:"revisions"`         // the commits that a hub's branch or tag has named, the newest first
	Removed   []string              `json:"removed,omitempty"` // the records of fetched versions that gc has yet to free
}

type fetched struct {
	Record  string    `json:"record,omitempty"` // empty until the log has listed it
	Size    int64     `json:"size"`
	Used    time.Time `json:"used"`
	Tags    []string  `json:"tags,omitempty"`    // all that the cache has given it
	Private bool      `json:"private,omitempty"` // it was fetched with the token
}

// has reports whether a listed version was fetched. One that somebody has added again has another record.
func (l *ledger) has(v *catalog.Version) bool {
	f, ok := l.Versions[v.Root]
	return ok && (f.Record == "" || f.Record == v.Record)
}

// A holding is a model, and a ledger that is no older.
type holding struct {
	*ledger
	model *catalog.Model
}

// pushed reports whether the model has a version that was not fetched.
func (h *holding) pushed() bool {
	return slices.ContainsFunc(h.model.Versions, func(v catalog.Version) bool { return !h.has(&v) })
}

func (h *holding) holds(root merkle.ID) bool { return h.model.Version(root) != nil }

func (h *holding) holdsPrivate() bool {
	return slices.ContainsFunc(h.model.Versions, func(v catalog.Version) bool { return h.has(&v) && h.Versions[v.Root].Private })
}

func (h *holding) kind() kind {
	switch {
	case len(h.Commits) > 0:
		return hubKind
	case len(h.Versions) > 0:
		return serverKind
	}
	return unknownKind
}

// isOwnTag reports whether the cache may move a tag, or remove it with its version.
func (h *holding) isOwnTag(tag string) bool {
	root, taken := h.model.Tags[tag]
	return !taken || tag == catalog.Latest || slices.Contains(h.Versions[root].Tags, tag) && !h.model.Protected[tag]
}

// removable returns the fetched versions that nobody has tagged or protected.
func (h *holding) removable() (roots []merkle.ID) {
	tags := h.model.TagsByRoot()
	for _, v := range h.model.Versions {
		if h.has(&v) && !slices.ContainsFunc(tags[v.Root], func(tag string) bool { return !h.isOwnTag(tag) }) {
			roots = append(roots, v.Root)
		}
	}
	return roots
}

// ledgers keeps them in the store. A change publishes a file with the next number, so servers that share a store lose none of each other's.
type ledgers struct {
	repo    *repo.Repo
	parsed  *cache.Cache[string, *ledger] // by file; they never change
	writing sync.Mutex
}

func (ls *ledgers) init(r *repo.Repo) { ls.repo, ls.parsed = r, cache.New[string, *ledger](8<<20) }

func ledgerFile(dir string, number int) string {
	return dir + "/" + ledgerPrefix + strconv.Itoa(number)
}

// numbers returns those of a folder's ledgers, rising. The last one counts.
func (ls *ledgers) numbers(ctx context.Context, dir string) (numbers []int, err error) {
	files, err := ls.repo.Backend().List(ctx, dir)
	for _, f := range files {
		digits, isLedger := strings.CutPrefix(f.Name, ledgerPrefix)
		if n, err := strconv.Atoi(digits); isLedger && err == nil && n > 0 {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// read returns a folder's ledger, which must not be changed, and its number. That is 0 if there is none.
func (ls *ledgers) read(ctx context.Context, dir string) (*ledger, int, error) {
	for gone := 0; ; {
		numbers, err := ls.numbers(ctx, dir)
		if err != nil || len(numbers) == 0 {
			return &ledger{}, 0, err
		}
		number := numbers[len(numbers)-1]
		file := ledgerFile(dir, number)
		if l, ok := ls.parsed.Get(file); ok {
			return l, number, nil
		}
		l, err := backend.ReadSealed[ledger](ctx, ls.repo.Backend(), file)
		switch {
		case errors.Is(err, fs.ErrNotExist) && number != gone:
			gone = number // a newer one has replaced it
			continue
		case errors.Is(err, fault.ErrCorrupt):
			err = fault.Errorf(fault.ErrCorrupt, "the store's file %s, which says what has been fetched of a model, is damaged", file)
			return nil, 0, fault.WithHint(err, "delete its folder, and `mstore rm` the model's fetched versions so that they are fetched again")
		case err != nil:
			return nil, 0, err
		}
		ls.parsed.Add(file, &l, 512+256*(len(l.Versions)+len(l.Commits)+len(l.Revisions)+len(l.Removed)))
		return &l, number, nil
	}
}

// beside returns the holding of a model that has just been read.
func (ls *ledgers) beside(ctx context.Context, m *catalog.Model) (*holding, error) {
	l, number, err := ls.read(ctx, dirOf(m.Name))
	if err == nil && number == 0 {
		l.Name = m.Name
	}
	return &holding{l, m}, err
}

func (ls *ledgers) holding(ctx context.Context, name string) (*holding, error) {
	var h *holding
	for {
		m, err := ls.repo.Catalog().Model(ctx, name)
		if err != nil {
			return nil, err
		}
		// A version also looks pushed if it was removed and struck out after the log was read.
		if h != nil && m.Entries == h.model.Entries {
			return h, nil
		}
		if h, err = ls.beside(ctx, m); err != nil || !h.pushed() || len(h.Versions)+len(h.Removed) == 0 {
			return h, err
		}
	}
}

// all returns the holding of every model that has a ledger.
func (ls *ledgers) all(ctx context.Context) ([]*holding, error) {
	dirs, err := ls.repo.Backend().List(ctx, topDir)
	if err != nil {
		return nil, err
	}
	holdings := make([]*holding, len(dirs))
	err = work.Requests(ctx, len(dirs), func(i int) error {
		if !dirs[i].Dir {
			return nil
		}
		l, number, err := ls.read(ctx, topDir+"/"+dirs[i].Name)
		if err == nil && number > 0 {
			holdings[i], err = ls.holding(ctx, l.Name)
		}
		return err
	})
	return slices.DeleteFunc(holdings, func(h *holding) bool { return h == nil || err != nil }), err
}

// update lets change work on a copy of a model's ledger, perhaps several times. It must replace a slice, not write to one.
func (ls *ledgers) update(ctx context.Context, name string, change func(*ledger) error) error {
	ls.writing.Lock()
	defer ls.writing.Unlock()
	if err := ls.repo.Create(ctx); err != nil {
		return err
	}
	for {
		done, err := ls.tryUpdate(ctx, name, change)
		if err != nil {
			return fmt.Errorf("note what has been fetched of %s: %w", name, err)
		} else if done {
			return nil
		}
	}
}

func (ls *ledgers) tryUpdate(ctx context.Context, name string, change func(*ledger) error) (done bool, err error) {
	dir := dirOf(name)
	old, number, err := ls.read(ctx, dir)
	if err != nil {
		return false, err
	}
	l := &ledger{name, cloneMap(old.Versions), cloneMap(old.Commits), cloneMap(old.Revisions), slices.Clone(old.Removed)}
	if err := change(l); err != nil {
		return false, err
	}
	err = ls.repo.MakingRoom(ctx, func() error { return backend.PutSealed(ctx, ls.repo.Backend(), ledgerFile(dir, number+1), l) })
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	numbers, err := ls.numbers(ctx, dir)
	if err != nil || len(numbers) == 0 {
		return true, err
	}
	for _, n := range numbers[:len(numbers)-1] {
		_ = ls.repo.Backend().Delete(ctx, ledgerFile(dir, n)) // the next change tries again
	}
	// If there is a later one, this number may have been free only because another server had used and deleted it.
	return numbers[len(numbers)-1] == number+1, nil
}

func cloneMap[K comparable, V any](m map[K]V) map[K]V {
	clone := make(map[K]V, len(m))
	maps.Copy(clone, m)
	return clone
}
