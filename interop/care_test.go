//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"mstore/internal/net/link"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

func TestCareOnS3(t *testing.T) {
	server := startS3(t)
	t.Run("RetentionAndRepair", server.testRetention)
	t.Run("GCBesideWriters", server.testGCBesideWriters)
}

func (s s3Server) testRetention(t *testing.T) {
	location, model := s.newStore(), modeltest.New(1, 2, 600)
	far := func(args ...string) []byte { return runMstore(t, append(args, "--remote", location)...) }
	base, tuned := model.Dir(t), model.Tune(1, 2e-4).Dir(t)
	runMstore(t, "push", location, base, "--as", "m:base")
	runMstore(t, "push", location, tuned, "--as", "m:tuned", "--base", base)
	far("prune", "m", "--keep-last", "1")
	var c store.Collected
	if err := json.Unmarshal(far("gc", "--json"), &c); err != nil || c.RecodedChunks == 0 || c.StoredBytes > int64(len(model.Safetensors("BF16")))*68/100 {
		t.Errorf("gc did %+v (%v)", c, err)
	}
	far("verify")

	// Scribble over the middle of the largest pack.
	b, err := backend.NewS3(t.Context(), location, link.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	packs, err := b.List(t.Context(), "packs")
	if err != nil {
		t.Fatal(err)
	}
	name := "packs/" + slices.MaxFunc(packs, func(a, b backend.Info) int { return int(a.Size - b.Size) }).Name
	data, err := b.ReadAll(t.Context(), name)
	if err == nil {
		copy(data[len(data)/2:], "scribble")
		err = b.Delete(t.Context(), name)
	}
	if err != nil || backend.Put(t.Context(), b, name, data) != nil {
		t.Fatal("the pack could not be replaced: ", err)
	}
	if out := runMstore(t, "--store", location, "repair", "--from", tuned); !bytes.Contains(out, []byte("fetched 1 object, deleted 1 damaged pack")) {
		t.Errorf("repair said %s", out)
	}
	out := filepath.Join(t.TempDir(), "out")
	modeltest.OwnCache(t)
	runMstore(t, "pull", location, "m", "-o", out)
	modeltest.WantSame(t, out, tuned)

	far("rm", "--all", "m")
	far("gc")
	for _, folder := range []string{"packs", "versions", "claims", "deletes", "damaged", "tmp"} {
		if left, err := b.List(t.Context(), folder); len(left) > 0 || err != nil {
			t.Errorf("the emptied store has %v in %s (%v)", left, folder, err)
		}
	}
}

// testGCBesideWriters has writers add, again and again, the very data that gc is freeing.
func (s s3Server) testGCBesideWriters(t *testing.T) {
	location, model := s.newStore(), modeltest.New(2, 1, 32)
	dirs := []string{model.Dir(t), model.Tune(1, 2e-4).Dir(t)}
	client := func(work func(*store.Store) error) func() {
		return func() {
			st, err := store.Open(t.Context(), location)
			if err == nil {
				defer st.Close()
				err = work(st)
			}
			if err != nil {
				t.Error(err)
			}
		}
	}
	var writers, collectors sync.WaitGroup
	for w := range 2 {
		writers.Go(client(func(st *store.Store) error {
			for i := range 12 {
				ref := fmt.Sprintf("w%d:%d", w, i)
				if _, err := st.Add(t.Context(), dirs[(w+i)%2], ref, store.AddOptions{}); err != nil {
					return err
				}
				if v, err := st.Verify(t.Context(), ref, store.VerifyOptions{}); err != nil || !v.OK {
					return fmt.Errorf("%s: %+v (%w)", ref, v, err)
				}
				if _, err := st.Remove(t.Context(), []string{ref}, store.RemoveOptions{}); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	done := make(chan struct{})
	for range 2 {
		collectors.Go(client(func(st *store.Store) error {
			for {
				select {
				case <-done:
					return nil
				default:
				}
				if _, err := st.GC(t.Context(), store.GCOptions{}); err != nil {
					return err
				}
			}
		}))
	}
	writers.Wait()
	close(done)
	collectors.Wait()
}
