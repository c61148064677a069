package sync

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// trusting returns a remote that, like the first release, holds any file without reading it.
func (s *scene) trusting(far *store.Store) *Remote {
	return s.serving(far, opHolds.name, func(_ *storePeer, _ context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := receiveOnly[holdsRequest](r)
		if err != nil {
			return err
		}
		return wire.Send(w, holdsReply{Held: slices.Repeat([]bool{true}, len(req.Files))})
	})
}

// rotPacks changes a byte in the middle of each pack.
func rotPacks(t *testing.T, s *store.Store) {
	packs, _ := filepath.Glob(filepath.Join(repo.Of(s).Location(), "packs", "*"))
	for _, pack := range packs {
		data, err := os.ReadFile(pack)
		if err != nil {
			t.Fatal(err)
		}
		data[len(data)/2] ^= 0xFF
		if err := errors.Join(os.Chmod(pack, 0o666), os.WriteFile(pack, data, 0o666)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPullChecksForAServerThatDoesNot(t *testing.T) {
	first, second := modeltest.New(1, 1, 16).Dir(t), modeltest.New(2, 1, 16).Dir(t)
	for _, c := range []struct {
		name, next, refusal, note string
		rot, remove, own, moved   bool
	}{
		{name: "sound", next: "other"},
		{name: "damaged", next: "m:2", rot: true, refusal: "damaged"},
		{name: "removed", next: "other", remove: true, refusal: "only a removed version"},
		{name: "pruned", next: "m:2", remove: true, note: "has been removed"},
		{name: "from another remote", next: "m:2", remove: true, moved: true, refusal: "too old"},
		{name: "of unknown origin", next: "m:2", own: true, refusal: "too old"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &scene{T: t, sender: newStore(t), dir: t.TempDir()}
			remote := s.trusting(s.sender)
			add(t, s.sender, first, "m:1")
			var err error
			if c.own {
				err = os.CopyFS(s.dir, os.DirFS(first))
			} else {
				_, err = remote.PullInto(t.Context(), "m:1", s.dir, FolderOptions{})
			}
			if c.rot {
				rotPacks(t, s.sender)
			}
			add(t, s.sender, second, c.next)
			if c.remove && err == nil {
				_, err = s.sender.Remove(t.Context(), []string{"m:1"}, store.RemoveOptions{})
			}
			if err != nil {
				t.Fatal(err)
			}
			if c.moved {
				remote.name = "elsewhere"
			}
			report, err := remote.PullInto(t.Context(), c.next, s.dir, FolderOptions{})
			if c.refusal != "" {
				if !errors.Is(err, store.ErrConflict) || !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %v, want a conflict that says %q", err, c.refusal)
				}
				modeltest.WantSame(t, s.dir, first)
				return
			}
			if err != nil || !strings.Contains(strings.Join(report.Notes, "\n"), c.note) {
				t.Fatalf("got %+v and %v, want a note that says %q", report, err, c.note)
			}
			modeltest.WantSame(t, s.dir, second)
		})
	}
}

// A client of the first release sends only the sums, and reads only Held.
func TestHoldsReadsFilesBackForAnyClient(t *testing.T) {
	s := newStore(t)
	var sums []merkle.ID
	for i, name := range []string{"damaged", "removed", "sound"} {
		model := modeltest.New(uint64(i), 1, 16)
		add(t, s, model.Dir(t), name)
		sums = append(sums, merkle.Sum(model.Safetensors("BF16")))
		if name == "damaged" {
			rotPacks(t, s)
		}
	}
	if _, err := s.Remove(t.Context(), []string{"removed"}, store.RemoveOptions{All: true}); err != nil {
		t.Fatal(err)
	}
	reply, err := peerOf(t.Context(), s).holds(t.Context(), holdsRequest{Files: append(sums, merkle.ID{1})})
	statuses := []repo.FileStatus{repo.FileDamaged, repo.FileRemoved, repo.FileSound, repo.FileUnknown}
	if err != nil || !slices.Equal(reply.Held, []bool{false, false, true, false}) || !slices.Equal(reply.Statuses, statuses) {
		t.Fatalf("got %+v and %v", reply, err)
	}
	_, err = peerOf(t.Context(), s).holds(t.Context(), holdsRequest{Files: sums, Origins: make([]fileOrigin, 4)})
	if !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("more origins than files give %v", err)
	}
}
