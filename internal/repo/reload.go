package repo

import (
	"context"
	"errors"
	"slices"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/pack"
)

// rebuildPause is how long a process goes on trusting an index that it has just built.
const rebuildPause = 10 * time.Minute

// retryAfterReload runs read until it finds no damage. The index may be behind, or gc may
// have moved the data, so it tries ever more thorough ways to bring the index up to date.
func (v *View) retryAfterReload(read func() error) error {
	err := read()
	if !errors.Is(err, fault.ErrCorrupt) {
		return err
	}
	rebuild := func(ctx context.Context) error { return v.rebuildIfSuspect(ctx, err) }
	reloads := []func(context.Context) error{v.repo.learnHinted, v.repo.Refresh, v.repo.Refresh, rebuild}
	for len(reloads) > 0 && errors.Is(err, fault.ErrCorrupt) {
		if err := reloads[0](v.ctx); err != nil {
			return err
		}
		reloads = reloads[1:]
		before := v.vanished.Load()
		if again := read(); again == nil || !errors.As(again, new(missing)) {
			err = again // otherwise the first error says more
		}
		// A try that met yet another deleted pack lost a race with gc, and does not count.
		if v.vanished.Load() != before {
			reloads = slices.Insert(reloads, 0, v.repo.Refresh)
		}
	}
	// What cannot be found may be in a pack that cannot be read.
	if tooNew := v.repo.tooNewPack.Load(); tooNew != nil && errors.As(err, new(missing)) {
		return *tooNew
	}
	return err
}

// rebuildIfSuspect builds the index anew, in case the damage is really the index's. That is
// costly, so it is left out where the index is new, or the store had the damage marked already.
func (v *View) rebuildIfSuspect(ctx context.Context, damage error) error {
	r := v.repo
	if r.uncached || !errors.As(damage, new(missing)) && v.onlyKnownDamage() {
		return nil
	}
	r.rebuilding.Lock()
	defer r.rebuilding.Unlock()
	if !r.rebuilt.IsZero() && time.Since(r.rebuilt) < rebuildPause {
		return nil
	}
	if err := r.Rebuild(ctx); err != nil {
		return err
	}
	r.rebuilt = time.Now()
	return nil
}

// onlyKnownDamage reports whether others had marked all that the View skips.
func (v *View) onlyKnownDamage() bool {
	marks, _ := v.repo.Marks(v.ctx)
	for p := range v.Skipped() {
		_, markedHere := v.repo.marked.Load(p)
		if markedHere || !marks[p] && !marks[pack.Place{Pack: p.Pack}] {
			return false
		}
	}
	return true
}
