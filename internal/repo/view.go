package repo

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A View reads a store for the length of one operation. It is a source.Source.
type View struct {
	ctx      context.Context
	repo     *Repo
	nodes    sync.Map // merkle.ID → *merkle.Node
	promised sync.Map // merkle.ID → the Repo's refreshes when Holds found that node

	nearby source.Source // or nil

	rebuild  sync.Once
	vanished atomic.Int64 // packs that it has found missing

	mu      sync.RWMutex
	avoided map[place]error // why each is of no use
}

// A place is one copy in a pack or, with offset 0, all of the pack.
type place struct {
	pack   pack.Name
	offset int64
}

// View starts reading. ctx governs all that the View does.
func (r *Repo) View(ctx context.Context) *View {
	return &View{ctx: ctx, repo: r, avoided: map[place]error{}}
}

// Repo returns the store that is being read.
func (v *View) Repo() *Repo { return v.repo }

// avoid makes the View do without a place. A copy that has proved damaged is
// marked in the store too, so that the next writer with good bytes replaces it.
func (v *View) avoid(p place, why error) {
	if !v.shun(p, why) {
		return
	} else if p.offset == 0 {
		v.vanished.Add(1)
	} else {
		_ = v.repo.mark(v.ctx, p)
	}
}

// shun is avoid for this View alone. It reports whether the place is new to it.
func (v *View) shun(p place, why error) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	known := v.avoided[p] != nil
	v.avoided[p] = why
	return !known
}

// shunned returns the places that the View does without, and why.
func (v *View) shunned() map[place]error {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return maps.Clone(v.avoided)
}

// usable removes the avoided copies, and gives the reason for one of them.
func (v *View) usable(copies []index.Copy) (_ []index.Copy, why error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	copies = slices.DeleteFunc(copies, func(c index.Copy) bool {
		reason := cmp.Or(v.avoided[place{c.Pack, c.Offset}], v.avoided[place{pack: c.Pack}])
		why = cmp.Or(why, reason)
		return reason != nil
	})
	return copies, why
}

// copies returns an object's usable copies, shallowest first. If there are
// none, the error is ErrCorrupt.
func (v *View) copies(key pack.Key) ([]index.Copy, error) {
	copies, err := v.allCopies(key)
	if err != nil {
		return nil, err
	}
	copies, why := v.usable(copies)
	if len(copies) == 0 {
		return nil, cmp.Or(why, error(missing(key)))
	}
	return copies, nil
}

func (v *View) allCopies(key pack.Key) (copies []index.Copy, err error) {
	err = v.repo.indexed(v.ctx, func(x *index.Index) (err error) {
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

// persist runs read until it finds no damage. The index may be behind, or gc may
// have moved the data, so it tries ever more thorough ways to bring it up to date.
func (v *View) persist(read func() error) error {
	err := read()
	rebuild := func(ctx context.Context) (err error) {
		v.rebuild.Do(func() { err = v.repo.Rebuild(ctx) })
		return err
	}
	reloads := []func(context.Context) error{v.repo.learnHinted, v.repo.Refresh, v.repo.Refresh, rebuild}
	if v.repo.uncached {
		reloads = reloads[:len(reloads)-1]
	}
	for len(reloads) > 0 && errors.Is(err, fault.ErrCorrupt) {
		if err := reloads[0](v.ctx); err != nil {
			return err
		}
		before := v.vanished.Load()
		if again := read(); again == nil || !errors.As(again, new(missing)) {
			err = again // otherwise the first error says more
		}
		// A try that met yet another deleted pack lost a race with gc, and does not count.
		if reloads = reloads[1:]; v.vanished.Load() != before {
			reloads = slices.Insert(reloads, 0, v.repo.Refresh)
		}
	}
	return err
}

// Node implements [merkle.Nodes]. The node has been checked against its ID.
func (v *View) Node(id merkle.ID) (n *merkle.Node, err error) {
	if cached, ok := v.nodes.Load(id); ok {
		return cached.(*merkle.Node), nil
	}
	err = v.persist(func() (err error) {
		n, err = v.indexedNode(id)
		return err
	})
	return n, err
}

// indexedNode takes a node from any pack, avoided or not: the index has its
// bytes, and a commit stores it again if it must.
func (v *View) indexedNode(id merkle.ID) (*merkle.Node, error) {
	key := pack.Key{Kind: pack.Node, ID: id}
	copies, err := v.allCopies(key)
	if err != nil {
		return nil, err
	}
	err = missing(key)
	for _, c := range copies {
		if n, err := merkle.DecodeNode(c.Data); err == nil && n.ID() == id {
			v.nodes.Store(id, n)
			return n, nil
		}
		err = fault.Errorf(fault.ErrCorrupt, "pack %s has a wrong copy of node %s", c.Pack, id.Short())
		v.avoid(place{c.Pack, c.Offset}, err)
	}
	return nil, err
}

// Holds implements source.Source. A chunk counts only with all that decoding it
// needs. A node stays held until the next Refresh, whatever gc does meanwhile, so
// that one negotiation sees one tree.
func (v *View) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		_, err := v.chain(id)
		return present(err)
	}
	now := v.repo.refreshes.Load()
	if since, ok := v.promised.Load(id); ok && since.(int64) == now {
		return true, nil
	}
	_, err := v.indexedNode(id)
	if err == nil {
		v.promised.Store(id, now)
	}
	return present(err)
}

// present turns the error of a look-up into its answer.
func present(err error) (bool, error) {
	if errors.Is(err, fault.ErrCorrupt) {
		return false, nil
	}
	return err == nil, err
}

// HoldsFile reports whether a file with this SHA-256 can be restored from the store.
func (v *View) HoldsFile(sum merkle.ID) (bool, error) {
	id, err := v.fileNode(sum)
	if err != nil || id.IsZero() {
		return false, err
	}
	return v.holdsAll(merkle.KindFile, id)
}

func (v *View) holdsAll(kind merkle.Kind, id merkle.ID) (bool, error) {
	if ok, err := v.Holds(kind, id); !ok || kind == merkle.KindChunk {
		return ok, err
	}
	n, err := v.Node(id)
	if err != nil {
		return present(err)
	}
	for _, e := range n.Entries {
		if ok, err := v.holdsAll(e.Kind, e.ID); !ok {
			return false, err
		}
	}
	return true, nil
}

// Sketch implements source.Source.
func (v *View) Sketch(tensor merkle.ID) (*sketch.Sketch, error) {
	copies, err := v.copies(pack.Key{Kind: pack.Sketch, ID: tensor})
	if ok, err := present(err); !ok {
		return nil, err
	}
	s := new(sketch.Sketch)
	if s.Decode(copies[0].Data) != nil {
		return nil, nil
	}
	return s, nil
}

// Similar implements source.Source. A relative pays for its depth, since every
// link in a chain slows each restore.
func (v *View) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	var matches []sketch.Match
	err = v.repo.indexed(v.ctx, func(x *index.Index) (err error) {
		matches, err = x.Similar(q, 2*limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, m := range matches {
		chain, err := v.firstChain(m.Tensor)
		if ok, err := present(err); err != nil {
			return nil, err
		} else if ok {
			m.Cost += depthCharge(m.Cost, chain)
			best = sketch.Keep(best, m, limit)
		}
	}
	return best, nil
}

// firstChain returns the chain of a tensor's first chunk.
func (v *View) firstChain(id merkle.ID) ([]index.Copy, error) {
	for {
		copies, err := v.copies(pack.Key{Kind: pack.Node, ID: id})
		if err != nil {
			return nil, err
		}
		n, err := merkle.DecodeNode(copies[0].Data)
		if err != nil || n.Kind != merkle.KindTensor || len(n.Entries) == 0 {
			return nil, missing{pack.Node, id}
		}
		if id = n.Entries[0].ID; n.Height == 0 {
			return v.chain(id)
		}
	}
}
