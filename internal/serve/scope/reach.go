package scope

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
)

// A reach is the nodes and chunks of the versions that some globs may read. It follows
// trees only, never what a chunk is stored against. Tokens with the same globs share one.
type reach struct {
	registry *Registry
	name     string // in the Registry
	scopes   tokens.Scopes

	// The Registry's lock guards these.
	users    int
	lastUsed time.Time
	paid     int64

	updating  sync.Mutex // guards the next two
	checkedAt time.Time  // when the last update that succeeded began
	// roots has each version that may have objects in the set, and whether its tree was found damaged.
	roots map[merkle.ID]bool

	mu      sync.RWMutex
	objects *set  // a node is in it only with all that is beneath it
	failure error // why objects is incomplete
}

// has returns an error with false if the object may only have been left out.
func (r *reach) has(k key) (bool, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.objects.has(k) {
		return true, nil
	}
	return false, r.failure
}

// update brings the set up to date with logs that are read after the given time.
func (r *reach) update(ctx context.Context, after time.Time) error {
	r.updating.Lock()
	defer r.updating.Unlock()
	if r.checkedAt.After(after) {
		return nil
	}
	began := time.Now()
	models, err := readModels(ctx, r.registry.repo, r.scopes, "", math.MaxInt32)
	if err != nil {
		return err
	}
	var versions []catalog.Version
	for _, m := range models {
		versions = append(versions, m.Versions...)
	}
	// If not all fit, the newest do.
	slices.SortStableFunc(versions, func(a, b catalog.Version) int { return b.Added.Compare(a.Added) })

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hasLostAny(versions) {
		r.objects, r.roots = newSet(), map[merkle.ID]bool{}
	}
	// Other requests use the set, so this one's end must not leave it half filled.
	r.failure = r.addVersions(r.registry.repo.View(context.WithoutCancel(ctx)), versions)
	r.registry.settle(r, r.size())
	if r.failure == nil {
		r.checkedAt = began
	}
	return nil
}

func (r *reach) size() int64 {
	const perRoot = 80
	return r.objects.bytes + perRoot*int64(len(r.roots))
}

func (r *reach) hasLostAny(versions []catalog.Version) bool {
	kept := make(map[merkle.ID]bool, len(r.roots))
	for _, v := range versions {
		if _, known := r.roots[v.Root]; known {
			kept[v.Root] = true
		}
	}
	return len(kept) < len(r.roots)
}

func (r *reach) addVersions(view *repo.View, versions []catalog.Version) error {
	for _, v := range versions {
		w := treeWalk{reach: r, view: view, wasDamaged: r.roots[v.Root]}
		r.roots[v.Root] = w.wasDamaged
		whole, err := w.add(v.Root)
		if err != nil {
			return err
		}
		r.roots[v.Root] = !whole
	}
	return nil
}

// A treeWalk adds one version to a reach.
type treeWalk struct {
	*reach
	view       *repo.View
	wasDamaged bool
}

// add reports whether all of the tree under a node could be read.
func (w *treeWalk) add(id merkle.ID) (whole bool, err error) {
	k := keyOf(merkle.KindVersion, id)
	if w.objects.has(k) {
		return true, nil
	}
	if err := w.registry.charge(w.reach, w.size()); err != nil {
		return false, err
	}
	n, err := w.node(id)
	if n == nil {
		return false, err
	}
	whole = true
	for _, e := range n.Entries {
		if e.Kind == merkle.KindChunk {
			w.objects.add(keyOf(e.Kind, e.ID))
			continue
		}
		below, err := w.add(e.ID)
		if err != nil {
			return false, err
		}
		whole = whole && below
	}
	if whole {
		w.objects.add(k)
	}
	return whole, nil
}

// node returns nil for a node that is missing or damaged.
func (w *treeWalk) node(id merkle.ID) (*merkle.Node, error) {
	// A View answers a missing node by reloading the index, which is worth trying once.
	if w.wasDamaged {
		if held, err := w.view.Holds(merkle.KindVersion, id); !held {
			return nil, err
		}
	}
	n, err := w.view.Node(id)
	if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew) {
		w.wasDamaged = true
		return nil, nil
	}
	return n, err
}
