package buckettest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// Segments repeat the tables of packs, so they too must forget a removed version.
func TestPurgeReachesTheSharedIndex(t *testing.T) {
	b := newBucket(t, pageSize)
	var secret *store.Added
	b.asStore(func(s *store.Store) {
		b.add(s, modeltest.New(1, 1, 4), "kept")
		secret = must(s.Add(t.Context(), modeltest.New(2, 1, 4).Dir(t), "secret", store.AddOptions{}))
	})
	holders := func() (paths []string) {
		for path, data := range b.objects.All() {
			if bytes.Contains(data, secret.Root[:]) && !strings.Contains(path, "names/") {
				paths = append(paths, path)
			}
		}
		return paths
	}
	if !slices.ContainsFunc(holders(), func(path string) bool { return strings.Contains(path, "segments/") }) {
		t.Fatalf("no segment tells of the version, only %q", holders())
	}
	b.asStore(func(s *store.Store) {
		must(s.Remove(t.Context(), []string{"secret"}, store.RemoveOptions{All: true}))
		must(s.GC(t.Context(), store.GCOptions{Purge: true}))
	})
	if left := holders(); len(left) > 0 {
		t.Errorf("these still tell of the version: %q", left)
	}
}
