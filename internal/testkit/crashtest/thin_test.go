package crashtest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"mstore/internal/repo"
	"mstore/store"
)

// thinned is a series that has lost some steps. Without them, a skip delta and those on top of it get deeper.
func thinned() image {
	var refs []string
	for i := range 11 {
		refs = append(refs, fmt.Sprint("m:dense", i))
	}
	return from(add(refs...), rm("m:dense0", "m:dense2", "m:dense3", "m:dense4", "m:dense5"))()
}

func (img image) depthOf(ref string) (depth uint8) {
	img.then(func(ctx context.Context, s *store.Store) error {
		v, err := s.Version(ctx, ref)
		must(err)
		tree, err := v.Tree()
		must(err)
		top, err := repo.Unwrap(v).View.Shallowest(tree.Sets[0].Tensors[0].Chunks[0].ID)
		must(err)
		depth = top.Depth
		return nil
	})
	return depth
}

// Half done, thinning leaves chunks whose new copies are deeper than the old copies that rest on them.
func TestCrashesWhileThinning(t *testing.T) {
	t.Parallel()
	before := thinned()
	if was, is := before.depthOf("m:dense10"), before.then(gc(false)).depthOf("m:dense10"); is <= was {
		t.Fatalf("gc took the last step from depth %d to %d", was, is)
	}
	purge := func(ctx context.Context, s *store.Store) error {
		_, err := s.GC(ctx, store.GCOptions{Purge: true})
		return err
	}
	tr := newTrial(t, operation{name: "purge", before: func() image { return before }, run: purge})
	if err := errors.Join(tr.powerCuts(false), tr.failEverywhere(false)); err != nil {
		t.Fatal(err)
	}
	// A writer may rest its delta on the old copy of the last step, or on the new.
	for _, s := range []schedule{{first: add("m:dense11"), second: gc(false)}, {first: purge, second: add("m:dense11")}} {
		s.before = before
		if _, err := s.run(newRand(t), false); err != nil {
			t.Error(err)
		}
	}
}
