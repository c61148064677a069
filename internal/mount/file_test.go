package mount

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/s3mock"
)

func TestAnyRangeFromManyReaders(t *testing.T) {
	r := newRig(t)
	r.add(base().Dir(t), "m:base")
	r.add(tuned().Dir(t), "m:tuned")
	const limit = 3 << 20 // far less than the file
	r.useRepo(r.tree.repo, limit)
	f, want := r.open("m/tuned/"+weights), tuned().Safetensors("BF16")
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 30 {
				p, offset := make([]byte, rng.IntN(1<<rng.IntN(23))), rng.IntN(len(want)+1000)
				n, err := f.read(p, int64(offset))
				if err != nil || !bytes.Equal(p[:n], want[min(offset, len(want)):min(offset+len(p), len(want))]) {
					t.Errorf("seed %d: %d bytes at %d: got %d wrong ones, %v", seed, len(p), offset, n, err)
				}
			}
		})
	}
	readers.Wait()
	r.wantBytes(f, want)
	r.decoded()
	c, held := r.tree.chunks, int64(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.chunks {
		held += e.memory()
	}
	// Room is made when a chunk is decoded, and those in use stay.
	if held != c.bytes || held > limit+int64(cap(c.pool))*2<<20 || c.idle.Len() != len(c.chunks) {
		t.Errorf("the cache holds %d bytes and counts %d; %d of its %d chunks are idle", held, c.bytes, c.idle.Len(), len(c.chunks))
	}
}

func TestAWholeFileIsDecodedOnceInLittleMemory(t *testing.T) {
	r := newRig(t)
	r.add(base().Dir(t), "m")
	r.tree.chunks.window = 1 << 20
	f := r.open("m/latest/" + weights)
	r.wantBytes(f, base().Safetensors("BF16"))
	kept := func() int64 {
		r.tree.chunks.mu.Lock()
		defer r.tree.chunks.mu.Unlock()
		return r.tree.chunks.bytes
	}
	if r.decoded() != f.size() || kept() > f.size()*3/4 {
		t.Errorf("decoded %d bytes of %d, and kept %d", r.decoded(), f.size(), kept())
	}
	r.tree.chunks.dropRead()
	if kept() != 0 {
		t.Errorf("an idle mount keeps %d bytes", kept())
	}
}

func TestDamageIsAnErrorThatNamesTheFile(t *testing.T) {
	r := newRig(t)
	root := r.add(base().Dir(t), "m:v1").Root
	r.damage()
	f, want, failures := r.open("m/v1/"+weights), base().Safetensors("BF16"), 0
	for i, end := range f.ends {
		start := startOf(f.ends, i)
		got, err := readRange(f, start, end)
		if errors.Is(err, fault.ErrCorrupt) {
			failures++
			if n, err := f.read(make([]byte, 100), start-50); n != 0 || err == nil {
				t.Errorf("a read that runs into the damage gave %d bytes, %v", n, err)
			}
		} else if err != nil || !bytes.Equal(got, want[start:end]) {
			t.Errorf("chunk %d is wrong: %v", i, err)
		}
	}
	if said := r.lines(); failures != 1 || len(said) != 1 || !strings.Contains(said[0], "m/v1/"+weights+" ("+root.Short()+"): bytes ") {
		t.Errorf("%d chunks failed, and the user was told %q", failures, said)
	}
	r.add(base().Dir(t), "m:v1") // which heals the store
	r.wantBytes(f, want)
}

// keepsOpenFiles removes a fine-tune and its base while the fine-tune is open.
func keepsOpenFiles(r *rig) {
	r.add(base().Dir(r), "base")
	r.add(tuned().Dir(r), "m")
	f, closed, folder := r.open("m/latest/"+weights), r.entry("m/latest/config.json"), r.entry("m/latest")
	r.remove("base")
	r.gc()
	r.remove("m")
	r.gc()
	r.wantBytes(f, tuned().Safetensors("BF16"))
	f.close()
	r.tree.claim.Tidy()
	if left := r.gc(); left != 0 {
		r.Errorf("%d bytes are left once the file is closed", left)
	}
	r.check(r.tree.repo.Refresh(r.Context()))
	if _, err := r.tree.open(closed); !errors.Is(err, fault.ErrNotFound) {
		r.Errorf("opening a file whose data is gone: %v", err)
	}
	if _, err := r.tree.lookup(folder, "absent"); !errors.Is(err, fault.ErrNotFound) {
		r.Errorf("a lookup in a folder whose data is gone: %v", err)
	}
}

func TestAnOpenFileOutlivesItsVersion(t *testing.T) {
	r := newRig(t)
	keepsOpenFiles(r)
	if said := r.lines(); len(said) > 0 {
		t.Error(said)
	}
}

func TestABucket(t *testing.T) {
	objects := s3mock.NewObjects(map[string][]byte{}, 1000)
	var readOnly atomic.Bool
	location, _ := s3mock.Start(t).NewBucket(func(q *s3mock.Request) s3mock.Reply {
		if readOnly.Load() && q.Method != http.MethodGet && q.Method != http.MethodHead {
			return s3mock.Refuse(http.StatusForbidden, "AccessDenied")
		}
		return objects.Answer(q)
	})
	r := newRigAt(t, location+"/store")
	keepsOpenFiles(r)

	r.addText("m:v2", "two")
	readOnly.Store(true)
	time.Sleep(logLife)
	r.wantList("m", "latest", "v2")
	r.wantText("m/v2/a", "two")
}

func TestAStoreThatIsReadOnly(t *testing.T) {
	r := newRig(t)
	r.addText("m:v1", "one")
	r.addText("m:v2", "two")
	readOnly, err := repo.OpenBackend(t.Context(), r.location, backend.NewInterceptedFolder(r.location, func(s backend.Step, do func() error) error {
		if s.Kind == backend.StepRead || s.Kind == backend.StepList {
			return do()
		}
		return &fs.PathError{Op: string(s.Kind), Path: s.Name, Err: syscall.EROFS}
	}))
	r.check(err)
	t.Cleanup(func() { _ = readOnly.Close() })
	r.useRepo(readOnly, MinCache)
	r.wantText("m/v1/a", "one")
	r.tree.claim.Tidy()
	r.wantText("m/v2/a", "two")
	if said := r.lines(); len(said) != 1 || !strings.Contains(said[0], "cannot be claimed") {
		t.Errorf("want one note, got %q", said)
	}
}
