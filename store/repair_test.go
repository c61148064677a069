package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"mstore/store"
)

// Otherwise gc in one process would delete a version that the others list.
func TestRepairOfALogReachesThoseWhoHaveItCached(t *testing.T) {
	b, ctx := newAddBench(t), t.Context()
	_, err := b.Add(ctx, b.model, "m:new", store.AddOptions{})
	b.check(err)
	_, err = b.Remove(ctx, []string{"m:old"}, store.RemoveOptions{})
	b.check(err)
	_, err = b.Tag(ctx, "m:new", "m:best", store.TagOptions{})
	b.check(err)
	wantVersions := func(n int) {
		t.Helper()
		if versions, err := b.Versions(ctx, "m"); err != nil || len(versions) != n {
			t.Fatalf("%d versions in place of %d: %v", len(versions), n, err)
		}
	}
	wantVersions(1)

	b.check(os.Remove(filepath.Join(b.dir, "names", "@m@", "00000003"))) // the removal
	other, err := store.Open(ctx, b.dir)
	b.check(err)
	defer other.Close()
	_, err = other.Repair(ctx, store.RepairOptions{})
	b.check(err)

	wantVersions(2)
	_, err = b.GC(ctx, store.GCOptions{})
	b.check(err)
	if verdict, err := b.Verify(ctx, "", store.VerifyOptions{}); err != nil || !verdict.OK {
		t.Errorf("verifying gives %v, %v", verdict, err)
	}
}
