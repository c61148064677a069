package crashtest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"mstore/store"
)

// With a late base, optimize turns a base into a delta and a delta into a base.
// Half done, that leaves two chunks that each have a copy resting on the other.
func TestCrashesWhileRebasing(t *testing.T) {
	t.Parallel()
	before := from(add("late-a", "late-b", "late-base"))
	start := before()
	best := start.then(optimize).size("packs")
	if best >= start.size("packs") {
		t.Fatal("optimize found nothing to do")
	}
	// Whenever it does finish, it must end as small as it does undisturbed.
	run := inTurn(optimize, func(ctx context.Context, s *store.Store) error {
		c, err := s.GC(ctx, store.GCOptions{})
		if err == nil && len(c.Notes) == 0 && c.StoredBytes > best*101/100 {
			err = fmt.Errorf("%d bytes are left, not %d", c.StoredBytes, best)
		}
		return err
	})
	tr := newTrial(t, operation{name: "rebase", before: before, run: run})
	if err := errors.Join(tr.powerCuts(true), tr.failEverywhere(true)); err != nil {
		t.Fatal(err)
	}
}
