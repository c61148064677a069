package crashtest

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"mstore/internal/modeltest"
	"mstore/store"
)

// With a late base, optimize turns a base into a delta and a delta into a base.
// Half done, that leaves two chunks that each have a copy resting on the other.
func TestCrashesWhileRebasing(t *testing.T) {
	t.Parallel()
	base := modeltest.New(5, 0, 40)
	var late []*sample
	for _, m := range []modeltest.Model{base.Tune(1, 2e-4), base.Tune(2, 2e-4), base} {
		late = append(late, save(m))
	}
	before := from(func(ctx context.Context, s *store.Store) (err error) {
		for i := 0; i < len(late) && err == nil; i++ {
			_, err = s.Add(ctx, late[i].dir, fmt.Sprint("m", i), store.AddOptions{})
		}
		return err
	})
	start := before()
	best := start.then(optimize).size("packs")
	if best >= start.size("packs") {
		t.Fatal("optimize found nothing to do")
	}
	// Whenever it does finish, it must end as small as it does undisturbed.
	run := inTurn(optimize, func(ctx context.Context, s *store.Store) error {
		c, err := s.GC(ctx, store.GCOptions{})
		if err == nil && len(c.Notes) == 0 && c.StoredBytes > int64(best)*101/100 {
			err = fmt.Errorf("%d bytes are left, not %d", c.StoredBytes, best)
		}
		return err
	})
	tr := newTrial(t, operation{name: "rebase", before: before, run: run})
	if err := errors.Join(tr.powerCuts(true), tr.failEverywhere(true)); err != nil {
		t.Fatal(err)
	}
}
