package upstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"mstore/internal/lib/cache"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/hub"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// A Peer is an mstore server upstream. Package sync provides it.
type Peer interface {
	Resolve(ctx context.Context, ref string) (store.Info, error)
	// Wait answers once ref names a version other than have, or after a while with a zero Root.
	Wait(ctx context.Context, ref string, have merkle.ID) (store.Info, error)
	// PullUntagged lists a version in the cache's store, and sets no tag.
	PullUntagged(ctx context.Context, ref string) error
	Models(ctx context.Context) ([]store.Model, error)
	Versions(ctx context.Context, name string) ([]store.Info, error)
	Close() error
}

const (
	pullsAtOnce = 4
	maxPulls    = 1024 // that run or wait
)

// pulls are the versions on their way from an mstore server. Those of one model
// come one after the other, so that each can travel as a delta against the last.
type pulls struct {
	slots *semaphore.Weighted

	mu       sync.Mutex
	running  map[catalog.Ref]*pull
	last     map[string]*pull          // of each model
	followed map[catalog.Ref]time.Time // when a follower last asked

	tagging sync.Mutex
	// tagged has, for NAME:TAG, the time of the answer that set it. An older answer must not move it back.
	tagged *cache.Cache[catalog.Ref, time.Time]
}

type pull struct {
	done chan struct{}
	err  error
}

func (ps *pulls) init() {
	ps.slots, ps.tagged = semaphore.NewWeighted(pullsAtOnce), cache.New[catalog.Ref, time.Time](8192)
	ps.running, ps.last, ps.followed = map[catalog.Ref]*pull{}, map[string]*pull{}, map[catalog.Ref]time.Time{}
}

func (ps *pulls) taggedAfter(name, tag string, asOf time.Time) bool {
	set, _ := ps.tagged.Get(catalog.Ref{Name: name, Tag: tag})
	return set.After(asOf)
}

// An answer is a version as the upstream has described it.
type answer struct {
	store.Info
	asOf time.Time
}

// version returns the root that the first of refs to exist names upstream, once the store has that version.
func (c *Cache) version(ctx context.Context, a *access, h *holding, refs ...catalog.Ref) (root merkle.ID, err error) {
	heldAs := func(ref catalog.Ref) merkle.ID {
		if v, err := h.model.Resolve(ref); err == nil {
			return v.Root
		}
		return merkle.ID{}
	}
	holdsAny := slices.ContainsFunc(refs, func(ref catalog.Ref) bool { return !heldAs(ref).IsZero() })
	var failed error
	for _, ref := range refs {
		held := heldAs(ref)
		if !held.IsZero() && (ref.Root != "" || failed != nil) {
			return held, nil
		} else if failed != nil {
			continue
		}
		root, err = c.pullRef(ctx, a, h, ref, held, holdsAny)
		switch {
		case isFailure(err) && !held.IsZero():
			return held, nil
		case isFailure(err):
			failed = err
		case !errors.Is(err, fault.ErrNotFound):
			return root, err
		}
	}
	return root, cmp.Or(failed, err)
}

// pullRef brings one ref up to date. held is what it names in the store, or zero.
func (c *Cache) pullRef(ctx context.Context, a *access, h *holding, ref catalog.Ref, held merkle.ID, canDoWithout bool) (merkle.ID, error) {
	info, asOf, err := c.refs.get(ctx, a.key(ref.String()), canDoWithout, func(ctx context.Context) (store.Info, error) {
		info, err := a.peer.Resolve(ctx, ref.String())
		return info, c.peerError(ctx, a, h, ref, err)
	})
	overtaken := ref.Root == "" && !asOf.IsZero() && c.pulls.taggedAfter(ref.Name, cmp.Or(ref.Tag, catalog.Latest), asOf)
	switch {
	case !held.IsZero() && (overtaken || err == nil && info.Root == held):
		return held, nil
	case err != nil:
		return merkle.ID{}, err
	}
	return info.Root, c.take(ctx, a, ref.Name, answer{info, asOf})
}

// peerError explains an mstore server's error about a ref.
func (c *Cache) peerError(ctx context.Context, a *access, h *holding, ref catalog.Ref, err error) error {
	switch denied := errors.Is(err, fault.ErrDenied); {
	case denied && !a.private:
		c.withdraw(ctx, h)
	case denied && len(h.model.Versions) > 0:
		return failure(err) // the token may have expired
	case errors.Is(err, fault.ErrNotFound) && ref.Tag+ref.Root != "":
		return noRevision(ref.Name, ref.Tag+ref.Root)
	}
	return errorOf(err, ref.Name, "")
}

// take pulls a version unless the store has it, and gives it the upstream's tags. The pull goes on if ctx ends.
func (c *Cache) take(ctx context.Context, a *access, name string, v answer) error {
	h, err := c.ledgers.holding(ctx, name)
	if err != nil {
		return err
	}
	if !h.holds(v.Root) {
		p := c.startPull(a, name, v)
		if p == nil {
			return failure(errBusy)
		}
		if _, err := work.Receive(ctx, p.done); err != nil || p.err != nil {
			return cmp.Or(err, p.err)
		}
	}
	return c.copyTags(ctx, name, v)
}

func (c *Cache) copyTags(ctx context.Context, name string, v answer) error {
	c.pulls.tagging.Lock()
	defer c.pulls.tagging.Unlock()
	tags := slices.DeleteFunc(slices.Clone(v.Tags), func(tag string) bool { return c.pulls.taggedAfter(name, tag, v.asOf) })
	if err := c.tag(ctx, name, v.Root, tags); err != nil {
		return err
	}
	for _, tag := range tags {
		c.pulls.tagged.Add(catalog.Ref{Name: name, Tag: tag}, v.asOf, 1)
	}
	return nil
}

// startPull returns the version's pull, or nil if there is no room for a new one.
func (c *Cache) startPull(a *access, name string, v answer) *pull {
	ps, ref := &c.pulls, catalog.Ref{Name: name, Root: v.Root.String()}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.running[ref]; p != nil || len(ps.running) >= maxPulls {
		return p
	}
	p, before := &pull{done: make(chan struct{})}, ps.last[name]
	ps.running[ref], ps.last[name] = p, p
	c.workers.Go(func() {
		defer close(p.done)
		if before != nil {
			<-before.done
		}
		if p.err = c.pull(c.ctx, a, ref, v); !errors.Is(p.err, errPushed) && c.ctx.Err() == nil {
			c.report(p.err, name)
		}
		ps.mu.Lock()
		defer ps.mu.Unlock()
		delete(ps.running, ref)
		if ps.last[name] == p {
			delete(ps.last, name)
		}
	})
	return p
}

func (c *Cache) pull(ctx context.Context, a *access, ref catalog.Ref, v answer) error {
	if err := c.pulls.slots.Acquire(ctx, 1); err != nil {
		return errorOf(err, ref.Name, "")
	}
	defer c.pulls.slots.Release(1)
	err := c.list(ctx, a, ref.Name, v.Root, v.LogicalBytes, "", func() error {
		err := a.peer.PullUntagged(ctx, ref.String())
		if err != nil && fault.KindName(err) != "" {
			return failure(err) // any other is the server's own, and may name its paths
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.copyTags(ctx, ref.Name, v)
}

// refsOf returns the refs that a revision of the Hub API may stand for, in the order in which that tries them.
func refsOf(name, revision string) (refs []catalog.Ref) {
	add := func(text string) {
		if ref, err := catalog.ParseRef(text); err == nil {
			refs = append(refs, ref)
		}
	}
	tag := hub.ShortRevision(revision)
	if !hub.IsCommit(revision) {
		add(name + ":" + tag)
	}
	add(name + "@" + revision)
	if tag == hub.DefaultRevision {
		add(name)
	}
	return refs
}

// revisionOnServer is version for a revision of the Hub API. That may also be the commit that a version was imported from.
func (c *Cache) revisionOnServer(ctx context.Context, a *access, h *holding, revision string) (merkle.ID, error) {
	refs := refsOf(h.Name, revision)
	if len(refs) == 0 {
		return merkle.ID{}, noRevision(h.Name, revision)
	}
	root, err := c.version(ctx, a, h, refs...)
	if !hub.IsCommit(revision) || !errors.Is(err, fault.ErrNotFound) {
		return root, err
	}
	infos, err := c.versionsOnServer(ctx, a, h)
	if err != nil {
		return root, err
	}
	for _, info := range infos {
		if info.Labels[hub.CommitLabel] == revision {
			return c.version(ctx, a, h, catalog.Ref{Name: h.Name, Root: info.Root.String()})
		}
	}
	return root, noRevision(h.Name, revision)
}
