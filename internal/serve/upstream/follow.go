package upstream

import (
	"context"
	"errors"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

const (
	// Further refs are looked up as often as the options say, like any others.
	maxFollowed = 256
	// A follower asks about twice a minute, unless it is busy with a pull.
	followedFor = 5 * time.Minute
)

// Follow is [Cache.Fetch] for a client that will wait for ref to move, or to appear. However many do,
// one request waits at an mstore server upstream, and each version that it announces is pulled at once.
func (c *Cache) Follow(ctx context.Context, ref catalog.Ref) error {
	if c == nil {
		return nil
	}
	err := c.Fetch(ctx, ref)
	if err != nil && !isFailure(err) && !errors.Is(err, fault.ErrNotFound) {
		return err
	}
	ps := &c.pulls
	ps.mu.Lock()
	defer ps.mu.Unlock()
	_, watched := ps.followed[ref]
	if watched || len(ps.followed) < maxFollowed && kind(c.kind.Load()) != hubKind {
		ps.followed[ref] = time.Now()
		if !watched {
			c.workers.Go(func() { c.watch(ref) })
		}
	}
	return nil
}

func (c *Cache) watch(ref catalog.Ref) {
	var have merkle.ID
	for failing := false; c.stillFollowed(ref); {
		root, err := c.awaitMove(c.ctx, ref, have)
		if err == nil {
			have, failing = root, false
			continue
		}
		if !failing && !errors.Is(err, errPushed) {
			c.reportUnlessStopped(err)
		}
		failing = true
		_, _ = work.Receive(c.ctx, time.After(retryAfter)) // stillFollowed sees a stop
	}
}

func (c *Cache) stillFollowed(ref catalog.Ref) bool {
	c.pulls.mu.Lock()
	defer c.pulls.mu.Unlock()
	if c.ctx.Err() == nil && kind(c.kind.Load()) != hubKind && time.Since(c.pulls.followed[ref]) < followedFor {
		return true
	}
	delete(c.pulls.followed, ref)
	return false
}

// awaitMove makes one request, and returns the root that the store then has for ref.
func (c *Cache) awaitMove(ctx context.Context, ref catalog.Ref, have merkle.ID) (merkle.ID, error) {
	src, err := c.sourceOf(ctx, ref.Name)
	if err != nil || src.kind != serverKind {
		return have, err
	}
	info, err := src.access.peer.Wait(ctx, ref.String(), have)
	if err != nil || info.Root.IsZero() {
		return have, err
	}
	return info.Root, c.take(ctx, src.access, ref.Name, answer{info, time.Now()})
}
