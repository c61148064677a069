package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
	"mstore/store"
)

// This file has what the routes ask of a Cache. They must have checked that the client may read the model.
// A nil Cache leaves everything to the store.

// A source is where one model comes from.
type source struct {
	*holding
	access *access
	kind   kind
}

// sourceOf returns errPushed for a model that is the store's own.
func (c *Cache) sourceOf(ctx context.Context, name string) (source, error) {
	if c == nil {
		return source{}, errPushed
	}
	h, err := c.ledgers.holding(ctx, name)
	if err != nil {
		return source{}, err
	} else if h.pushed() {
		return source{}, errPushed
	}
	a := c.accessTo(name)
	if !a.private && h.holdsPrivate() {
		return source{}, notAllowed(name)
	}
	k, err := c.kindOf(ctx, h)
	return source{h, a, k}, err
}

func unlessPushed(err error) error {
	if errors.Is(err, errPushed) {
		return nil
	}
	return err
}

// Revision finds a revision of the Hub API. It returns a hub's Snapshot, or the root of a version that it
// has pulled from an mstore server. It returns neither for a model that is the store's own.
func (c *Cache) Revision(ctx context.Context, name, revision string) (s *Snapshot, root merkle.ID, err error) {
	src, err := c.sourceOf(ctx, name)
	switch {
	case err != nil:
	case src.kind == hubKind:
		s, err = c.snapshot(ctx, src.access, src.holding, revision)
	default:
		root, err = c.revisionOnServer(ctx, src.access, src.holding, revision)
	}
	if err != nil {
		return nil, merkle.ID{}, unlessPushed(err)
	} else if s != nil {
		if held := src.Commits[s.Commit]; !held.IsZero() {
			c.evictor.use(name, held)
		}
		return s, root, nil
	}
	c.evictor.use(name, root)
	return nil, root, nil
}

// Fetch makes ref name in the store what it names upstream, with all its files. If the upstream fails, a whole version that is held will do.
func (c *Cache) Fetch(ctx context.Context, ref catalog.Ref) error {
	src, err := c.sourceOf(ctx, ref.Name)
	var root merkle.ID
	switch {
	case err != nil:
	case src.kind == hubKind:
		root, err = c.fetchFromHub(ctx, src, ref)
	default:
		root, err = c.version(ctx, src.access, src.holding, ref)
	}
	if err == nil && !root.IsZero() {
		c.evictor.use(ref.Name, root)
	}
	return unlessPushed(err)
}

// Pull is [Cache.Fetch] for the first of one model's refs that an mstore server upstream has. It takes nothing from a hub.
func (c *Cache) Pull(ctx context.Context, refs ...catalog.Ref) error {
	src, err := c.sourceOf(ctx, refs[0].Name)
	if err != nil || src.kind == hubKind {
		return unlessPushed(err)
	}
	root, err := c.version(ctx, src.access, src.holding, refs...)
	if err == nil {
		c.evictor.use(refs[0].Name, root)
	}
	return unlessPushed(err)
}

// Fetches reports whether a name stands for the upstream's model. It contacts nobody.
func (c *Cache) Fetches(ctx context.Context, name string) (bool, error) {
	if c == nil {
		return false, nil
	}
	h, err := c.ledgers.holding(ctx, name)
	return err == nil && !h.pushed(), err
}

// fetchFromHub takes a tag for a revision, and latest for the main branch. A hub knows no roots.
func (c *Cache) fetchFromHub(ctx context.Context, src source, ref catalog.Ref) (merkle.ID, error) {
	tag := cmp.Or(ref.Tag, catalog.Latest)
	if ref.Root != "" || !src.isOwnTag(tag) {
		return merkle.ID{}, nil
	}
	revision := tag
	if tag == catalog.Latest {
		revision = hub.DefaultRevision
	}
	s, err := c.snapshot(ctx, src.access, src.holding, revision)
	if err != nil {
		return merkle.ID{}, err
	}
	root, err := s.complete(ctx)
	if err != nil {
		return root, err
	}
	return root, c.tag(ctx, ref.Name, root, []string{tag})
}

// Versions returns the versions that an mstore server upstream has of a model. It returns none if the store's own are to be listed.
func (c *Cache) Versions(ctx context.Context, name string) ([]store.Info, error) {
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	src, err := c.sourceOf(ctx, name)
	if err != nil || src.kind == hubKind {
		return nil, unlessPushed(err)
	}
	infos, err := c.versionsOnServer(ctx, src.access, src.holding)
	if isFailure(err) && len(src.model.Versions) > 0 {
		return nil, nil
	}
	return infos, err
}

func (c *Cache) versionsOnServer(ctx context.Context, a *access, h *holding) ([]store.Info, error) {
	infos, _, err := c.versions.get(ctx, a.key(h.Name), len(h.model.Versions) > 0, func(ctx context.Context) ([]store.Info, error) {
		infos, err := a.peer.Versions(ctx, h.Name)
		return infos, c.peerError(ctx, a, h, catalog.Ref{Name: h.Name}, err)
	})
	return infos, err
}

func sizeOfInfos(infos []store.Info) (size int) {
	for _, info := range infos {
		size += 512 + len(info.Message) + 64*len(info.Tags)
		for key, value := range info.Labels {
			size += 32 + len(key) + len(value)
		}
	}
	return size
}

// Models adds the models of an mstore server upstream to the store's. The caller must keep the result to the client's scope.
func (c *Cache) Models(ctx context.Context, held []store.Model) ([]store.Model, error) {
	if c == nil {
		return held, nil
	}
	offered, err := c.offeredModels(ctx)
	if err != nil || len(offered) == 0 {
		return held, err
	}
	for _, m := range held {
		if _, both := offered[m.Name]; both {
			h, err := c.ledgers.holding(ctx, m.Name)
			if err != nil {
				return nil, err
			} else if !h.pushed() {
				continue
			}
		}
		offered[m.Name] = m
	}
	return slices.SortedFunc(maps.Values(offered), func(a, b store.Model) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// offeredModels returns what can be fetched, by name. That is nothing from a hub, or while the upstream fails.
func (c *Cache) offeredModels(ctx context.Context) (map[string]store.Model, error) {
	k := kind(c.kind.Load())
	if k == unknownKind {
		k, _, _ = c.kinds.get(ctx, "", true, c.detect)
	}
	offered := map[string]store.Model{}
	for _, a := range []*access{&c.public, &c.private} {
		if k != serverKind || a.private && c.opts.Token == "" {
			break
		}
		models, _, err := c.models.get(ctx, a.key(), true, func(ctx context.Context) ([]store.Model, error) {
			models, err := a.peer.Models(ctx)
			if err != nil && !errors.Is(err, fault.ErrDenied) {
				return nil, failure(err)
			}
			return models, nil
		})
		if err != nil && !isFailure(err) {
			return nil, err
		}
		for _, m := range models {
			if c.accessTo(m.Name) == a {
				offered[m.Name] = m
			}
		}
	}
	return offered, nil
}
