package repo

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A View reads a store for the length of one operation. It is a source.Source.
type View struct {
	ctx      context.Context
	repo     *Repo
	promised *cache.Cache[merkle.ID, int64] // the Repo's count of refreshes when Holds found each node
	nearby   source.Source                  // or nil
	vanished atomic.Int64                   // packs that it has found missing

	mu      sync.RWMutex
	skipped map[pack.Place]error // why each is of no use
	healed  map[pack.Place]error // what is wrong with each copy that parity has stood in for
}

// View starts reading. ctx governs all that the View does.
func (r *Repo) View(ctx context.Context) *View {
	const maxPromised = 1 << 14
	v := &View{ctx: ctx, repo: r, promised: cache.New[merkle.ID, int64](maxPromised)}
	v.skipped, v.healed = map[pack.Place]error{}, map[pack.Place]error{}
	return v
}

// Repo returns the store that is being read.
func (v *View) Repo() *Repo { return v.repo }

// NoteDamage makes the View do without a copy, or a pack that has gone. A copy is
// marked in the store too, so that the next writer with good bytes replaces it.
func (v *View) NoteDamage(p pack.Place, why error) {
	switch isNew := v.skip(p, why); {
	case isNew && p.WholePack():
		v.vanished.Add(1)
	case isNew:
		_ = v.repo.Mark(v.ctx, p)
	}
}

// noteHealed marks a damaged copy that the View goes on reading through parity.
func (v *View) noteHealed(p pack.Place, damage error) {
	v.mu.Lock()
	known := v.healed[p] != nil
	v.healed[p] = damage
	v.mu.Unlock()
	if !known {
		_ = v.repo.Mark(v.ctx, p)
	}
}

// skip makes this View do without a place. It reports whether that is new.
func (v *View) skip(p pack.Place, why error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	known := v.skipped[p] != nil
	v.skipped[p] = why
	return !known
}

// SkipUnsafePacks takes what gc is deleting, and what is marked as damaged, to be gone from now on.
func (v *View) SkipUnsafePacks() error {
	// If a list has gone, its gc has finished, and the packs that it deleted will be found missing.
	lists, err := claim.ReadDeleteLists(v.ctx, v.repo.backend)
	if err != nil {
		return err
	}
	for _, list := range lists {
		for _, name := range list.Packs {
			v.skip(pack.Place{Pack: name}, fault.Errorf(fault.ErrCorrupt, "gc is deleting pack %s", name))
		}
	}
	marks, err := v.repo.Marks(v.ctx)
	for p := range marks {
		v.skip(p, fault.Errorf(fault.ErrCorrupt, "pack %s is known to be damaged", p.Pack))
	}
	return err
}

// Skipped returns the places that the View does without, and why.
func (v *View) Skipped() map[pack.Place]error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return maps.Clone(v.skipped)
}

// whySkipped returns nil for a place that the View may use.
func (v *View) whySkipped(p pack.Place) error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return cmp.Or(v.skipped[p], v.skipped[pack.Place{Pack: p.Pack}])
}

// Damage returns what the View has found wrong with the copies that it has passed over or healed.
func (v *View) Damage() (errs []error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	errs = slices.Collect(maps.Values(v.healed))
	for p, err := range v.skipped {
		if !p.WholePack() {
			errs = append(errs, err)
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return errs
}

// HasCopy reports whether an object has a copy that the View does not skip.
func (v *View) HasCopy(key pack.Key) bool {
	_, err := v.copies(key)
	return err == nil
}

// copies returns an object's usable copies, shallowest first. If there are none, the error is ErrCorrupt.
func (v *View) copies(key pack.Key) ([]index.Copy, error) {
	copies, err := v.allCopies(key)
	if err != nil {
		return nil, err
	}
	var why error
	copies = slices.DeleteFunc(copies, func(c index.Copy) bool {
		reason := v.whySkipped(c.Place())
		why = cmp.Or(why, reason)
		return reason != nil
	})
	if len(copies) == 0 {
		return nil, cmp.Or(why, error(missing(key)))
	}
	return copies, nil
}

func (v *View) allCopies(key pack.Key) (copies []index.Copy, err error) {
	err = v.repo.withIndex(v.ctx, func(x *index.Index) (err error) {
		copies, err = x.Copies(key)
		return err
	})
	return copies, err
}

// missing is an error. Looking for what is absent is common, so it costs no formatting.
type missing pack.Key

func (m missing) Error() string {
	return m.Kind.String() + " " + m.ID.Short() + " is in no readable pack"
}

func (missing) Is(target error) bool { return target == fault.ErrCorrupt }

// isUnusable tells data that is missing, damaged or too new from a failure to reach it.
func isUnusable(err error) bool {
	return errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew)
}

// present turns the error of a look-up into its answer.
func present(err error) (bool, error) {
	if isUnusable(err) {
		return false, nil
	}
	return err == nil, err
}

// Node implements [merkle.Nodes]. The node has been checked against its ID.
func (v *View) Node(id merkle.ID) (n *merkle.Node, err error) {
	if cached, ok := v.repo.nodes.Get(id); ok {
		return cached, nil
	}
	err = v.retryAfterReload(func() (err error) {
		n, err = v.indexedNode(id)
		return err
	})
	return n, err
}

// indexedNode takes a node from any pack, skipped or not: the index has its
// bytes, and a commit stores it again if it must.
func (v *View) indexedNode(id merkle.ID) (*merkle.Node, error) {
	copies, err := v.allCopies(pack.NodeKey(id))
	if err != nil {
		return nil, err
	}
	err = missing(pack.NodeKey(id))
	for _, c := range copies {
		if n, err := merkle.DecodeNode(c.Data); err == nil && n.ID() == id {
			v.repo.nodes.Add(id, n, memoryOf(n, len(c.Data)))
			return n, nil
		}
		err = fault.Errorf(fault.ErrCorrupt, "pack %s has a wrong copy of node %s", c.Pack, id.Short())
		v.NoteDamage(c.Place(), err)
	}
	return nil, err
}

// memoryOf returns about what a decoded node takes in the cache.
func memoryOf(n *merkle.Node, encoded int) int { return 256 + encoded + 40*len(n.Entries) }

// Holds implements source.Source. A chunk counts only with all that decoding it
// needs. A node stays held until the next Refresh, whatever gc does meanwhile, so
// that one negotiation sees one tree.
func (v *View) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		_, err := v.chain(id)
		return present(err)
	}
	now := v.repo.refreshes.Load()
	if since, ok := v.promised.Get(id); ok && since == now {
		return true, nil
	}
	_, err := v.indexedNode(id)
	if err == nil {
		v.promised.Add(id, now, 1)
	}
	return present(err)
}
