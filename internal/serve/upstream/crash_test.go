package upstream_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/store"
	"mstore/sync"
)

// A dyingBackend changes nothing any more once it has made so many changes, as if its process had been killed.
type dyingBackend struct {
	backend.Backend
	left *atomic.Int64
}

var errKilled = errors.New("killed")

func (b dyingBackend) step(do func() error) error {
	if b.left.Add(-1) < 0 {
		return errKilled
	}
	return do()
}

func (b dyingBackend) Delete(ctx context.Context, name string) error {
	return b.step(func() error { return b.Backend.Delete(ctx, name) })
}

func (b dyingBackend) Create(ctx context.Context, name string) (backend.Upload, error) {
	u, err := b.Backend.Create(ctx, name)
	return dyingUpload{u, b}, err
}

type dyingUpload struct {
	backend.Upload
	backend dyingBackend
}

func (u dyingUpload) Publish() error { return u.backend.step(u.Upload.Publish) }

// Whatever was under way, the next server must serve every file, and take nothing fetched for pushed.
func TestAKillAtAnyStepLosesOnlyDownloads(t *testing.T) {
	t.Parallel()
	fs := files{"a": []byte("first"), "b": []byte("second"), "c": []byte("third")}
	hub := newHub(t)
	hub.publish("org/m", fs)
	hub.publish("org/next", noise(1))
	opts := sync.ServerOptions{Upstream: &sync.UpstreamOptions{URL: hub.api.URL, MaxBytes: noiseSize}}
	for steps := int64(0); ; steps++ {
		dir := t.TempDir()
		sound := must(store.Open(t.Context(), dir))
		must(0, repo.Of(sound).Create(t.Context()))
		dying := dyingBackend{repo.Of(sound).Backend(), new(atomic.Int64)}
		dying.left.Store(steps)
		doomed := repo.As[store.Store](must(repo.OpenBackend(t.Context(), dir, dying)))
		for _, path := range []string{"a", "b"} {
			cache := serve(t, doomed, opts)
			cache.wantFile("org/m", "main", path, fs[path])
			cache.stop()
		}
		must(0, doomed.Close())

		cache := serve(t, sound, opts)
		for path, data := range fs {
			cache.wantFile("org/m", "main", path, data)
		}
		cache = cache.restart()
		cache.wantFile("org/next", "main", "data", noise(1)["data"])
		eventually(t, "all of it was evicted", func() bool { return slices.Equal(cache.models(), []string{"org/next"}) })
		cache.stop()
		cache.wantSound()
		must(0, sound.Close())
		if t.Failed() || dying.left.Load() >= 0 {
			t.Logf("killed after up to %d steps", steps)
			return
		}
	}
}
