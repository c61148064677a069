package upstream_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mstore/store"
	"mstore/sync"
)

const noiseSize = 200_000

func noise(seed byte) files {
	data := make([]byte, noiseSize)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return files{"data": data}
}

func TestTheLeastUsedFetchedVersionsAreEvicted(t *testing.T) {
	t.Parallel()
	hub := newHub(t)
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, MaxBytes: 2 * noiseSize})
	add(t, cache.store, "org/pushed", noise('p'))
	add(t, cache.store, "org/removed", noise('r'))
	must(cache.store.Remove(t.Context(), []string{"org/removed"}, store.RemoveOptions{All: true}))
	for _, letter := range "abctx" {
		hub.publish("org/"+string(letter), noise(byte(letter)))
	}
	var log string // of the servers so far
	use := func(letter byte) {
		cache.wantFile("org/"+string(letter), "main", "data", noise(letter)["data"])
		cache.stop()
		log += cache.log.String()
		cache = cache.restart()
	}
	use('t')
	must(cache.store.Tag(t.Context(), "org/t", "org/t:keep", store.TagOptions{}))
	use('x')
	same := must(store.Hash(t.Context(), "x", inMemory(noise('x'))))
	must(cache.remote("").Push(t.Context(), same, sync.PushOptions{As: "org/x"}))
	for _, letter := range "abac" {
		use(byte(letter))
	}
	eventually(t, "b was evicted", func() bool { return !slices.Contains(cache.models(), "org/b") })
	if got := cache.models(); !slices.Equal(got, []string{"org/a", "org/c", "org/pushed", "org/t", "org/x"}) {
		t.Errorf("the store has %v", got)
	}
	eventually(t, "gc ran", func() bool { return strings.Contains(log+cache.log.String(), `"freed"`) })
	if freed := must(cache.store.GC(t.Context(), store.GCOptions{DryRun: true})); freed.FreedBytes > noiseSize*3/2 || len(freed.Final) != 1 {
		t.Errorf("what was evicted is still on disk, or a user's removal is final: %+v", freed)
	}
	must(cache.store.Undo(t.Context(), "org/removed", store.UndoOptions{}))
	use('b')
	cache.wantSound()
}

func TestAVersionAboveTheLimitIsStillServed(t *testing.T) {
	t.Parallel()
	hub := newHub(t)
	hub.publish("org/m", noise(1))
	cache := cacheOf(t, sync.UpstreamOptions{URL: hub.api.URL, MaxBytes: 1})
	for range 2 {
		cache.wantFile("org/m", "main", "data", noise(1)["data"])
		cache = cache.restart()
	}
	if got := hub.downloads("data"); got != 1 {
		t.Errorf("%d downloads", got)
	}
}
