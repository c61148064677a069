package repo

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/pack"
	"mstore/internal/repo/stamp"
	"mstore/merkle"
)

const (
	// renewAfter is far below claim.ReadLife, so that clocks may differ and renewals may fail.
	renewAfter = 10 * time.Minute
	// retryAfter spares a store that cannot be written to an attempt for every file.
	retryAfter = time.Minute
)

// A ReadClaim keeps chunks readable after their version has been removed. It is one claim
// on all their packs, which is replaced as they change. It is safe for concurrent use.
type ReadClaim struct {
	ctx    context.Context
	repo   *Repo
	owner  pack.Owner
	failed func(error)

	mu      sync.Mutex
	users   map[pack.Name]int
	safe    map[pack.Name]bool // seen to exist, and in no delete list, since they were claimed
	files   []readClaimFile    // that may be in the store, the oldest first
	written int                // how many there have been
	tried   time.Time          // when it was last published, or failed to be
	broken  bool               // that was a failure
}

type readClaimFile struct {
	name  string
	packs map[pack.Name]int
}

// NewReadClaim writes nothing yet. failed is told when the claim starts to fail, as in a
// store that is read-only. Reading works all the same, for as long as gc leaves the data.
func (r *Repo) NewReadClaim(ctx context.Context, failed func(error)) *ReadClaim {
	c := &ReadClaim{ctx: ctx, repo: r, failed: failed, users: map[pack.Name]int{}, safe: map[pack.Name]bool{}}
	_, _ = rand.Read(c.owner[:])
	return c
}

// Cover claims what it takes to decode chunks, until release is called and [ReadClaim.Tidy] has run.
// whole is false if the store lacks some of them, or gc may be deleting them. The others are covered even so.
func (c *ReadClaim) Cover(chunks []merkle.Chunk) (release func(), whole bool, err error) {
	view := c.repo.View(c.ctx) // it comes to skip the packs that a claim is too late for
	for {
		packs := map[pack.Name]bool{}
		rest, err := view.addPacksOf(chunks, packs)
		if err != nil {
			return nil, false, err
		}
		// The rest may be in any pack: a gc that was killed may have listed the only copy. The next one respects the claim.
		if rest, err = c.repo.View(c.ctx).findPacks(rest, packs); err != nil {
			return nil, false, err
		}
		chosen := slices.DeleteFunc(slices.Collect(maps.Keys(packs)), view.skipsPack)
		release, safe := c.use(view, packs, chosen)
		if safe {
			return release, len(rest) == 0 && len(chosen) == len(packs), nil
		}
		release()
		// Whatever gc kept of those packs now lies in others.
		if err := c.repo.Refresh(c.ctx); err != nil {
			return nil, false, err
		}
	}
}

// findPacks is addPacksOf with an index that may be behind.
func (v *View) findPacks(chunks []merkle.Chunk, packs map[pack.Name]bool) (lacking []merkle.Chunk, err error) {
	err = v.retryAfterReload(func() (err error) {
		if chunks, err = v.addPacksOf(chunks, packs); err == nil && len(chunks) > 0 {
			return fault.ErrCorrupt
		}
		return err
	})
	_, err = present(err)
	return chunks, err
}

// addPacksOf adds the packs that restoring chunks reads, and returns those that cannot be restored.
func (v *View) addPacksOf(chunks []merkle.Chunk, packs map[pack.Name]bool) (lacking []merkle.Chunk, _ error) {
	for _, c := range chunks {
		copies, err := v.copiesBelow(c.ID, chunk.AnyDepth)
		if ok, err := present(err); err != nil {
			return nil, err
		} else if !ok {
			lacking = append(lacking, c)
		}
		for _, needed := range copies {
			packs[needed.Pack] = true
		}
	}
	return lacking, nil
}

// use claims packs. It reports false if that came too late for some of chosen, which view then skips.
func (c *ReadClaim) use(view *View, packs map[pack.Name]bool, chosen []pack.Name) (release func(), safe bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	covered := true
	for name := range packs {
		c.users[name]++
		covered = covered && c.safe[name]
	}
	release = sync.OnceFunc(func() { c.release(packs) })
	if covered || c.resting() {
		return release, true
	}
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(name pack.Name) bool { return c.safe[name] })
	err := c.publish(view)
	if err == nil {
		err = view.skipMissing(chosen)
	}
	c.note(err)
	if err != nil {
		return release, true
	}
	for _, name := range chosen {
		c.safe[name] = !view.skipsPack(name)
	}
	return release, !slices.ContainsFunc(chosen, view.skipsPack)
}

func (c *ReadClaim) release(packs map[pack.Name]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range packs {
		if c.users[name]--; c.users[name] == 0 {
			delete(c.users, name)
		}
	}
}

// skipMissing makes the View do without those of some packs that have gone.
func (v *View) skipMissing(names []pack.Name) error {
	return work.Requests(v.ctx, len(names), func(i int) error {
		err := v.repo.backend.ReadAt(v.ctx, names[i].Path(), make([]byte, 1), 0)
		if IsLoss(err) || errors.Is(err, io.ErrUnexpectedEOF) {
			v.skip(pack.Place{Pack: names[i]}, fault.Errorf(fault.ErrCorrupt, "pack %s is missing", names[i]))
			return nil
		}
		return err
	})
}

// publish replaces the claim with one on the packs that are in use. view then skips those that gc is deleting.
func (c *ReadClaim) publish(view *View) error {
	maps.DeleteFunc(c.safe, func(name pack.Name, _ bool) bool { return c.users[name] == 0 })
	if len(c.users) == 0 {
		return c.deleteFiles(nil)
	}
	if err := c.repo.CheckFormat(c.ctx); err != nil {
		return err
	}
	file := readClaimFile{name: claim.Dir + "/" + c.owner.String() + "." + strconv.Itoa(c.written)}
	c.written++
	err := backend.PutSealed(c.ctx, c.repo.backend, file.name, claim.Claim{Stamp: stamp.Now(), Packs: slices.Collect(maps.Keys(c.users))})
	if err != nil {
		_ = c.repo.backend.Delete(context.WithoutCancel(c.ctx), file.name) // it may have landed
		return err
	}
	file.packs = maps.Clone(c.users)
	c.files = append(c.files, file)
	if err := view.SkipUnsafePacks(); err != nil {
		return err
	}
	// A gc lists the claims and then reads them, so it could miss both the old one and the new.
	// That matters only to a gc whose delete list is out already, and for it the old one stays.
	keep := map[string]bool{file.name: true}
	for name := range c.users {
		if view.skipsPack(name) {
			oldest := slices.IndexFunc(c.files, func(f readClaimFile) bool { return f.packs[name] > 0 })
			keep[c.files[oldest].name] = true
		}
	}
	return c.deleteFiles(keep)
}

func (c *ReadClaim) deleteFiles(keep map[string]bool) (err error) {
	c.files = slices.DeleteFunc(c.files, func(f readClaimFile) bool {
		if keep[f.name] || err != nil {
			return false
		}
		err = c.repo.backend.Delete(context.WithoutCancel(c.ctx), f.name)
		return err == nil
	})
	return err
}

func (c *ReadClaim) resting() bool { return c.broken && time.Since(c.tried) < retryAfter }

// note takes the outcome of an attempt to publish.
func (c *ReadClaim) note(err error) {
	if err != nil && !c.broken && c.ctx.Err() == nil {
		c.failed(err)
	}
	// Without its monotonic reading, the time also counts a machine's sleep, as gc does.
	c.broken, c.tried = err != nil, time.Now().Round(0)
}

// Tidy gives up the packs that have been released, and renews the claim before gc takes
// it for abandoned. It should be called every few seconds, and mostly does nothing.
func (c *ReadClaim) Tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resting() || len(c.users)+len(c.files) == 0 {
		return
	}
	if c.broken || len(c.files[len(c.files)-1].packs) != len(c.users) || time.Since(c.tried) > renewAfter {
		c.note(c.publish(c.repo.View(c.ctx)))
	}
}

// Close drops the claim. One that stays behind only delays gc.
func (c *ReadClaim) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.deleteFiles(nil)
}
