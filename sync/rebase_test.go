package sync

import (
	"path/filepath"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func teamWithBase(t *testing.T, base modeltest.Model, ref string) (*team, *merkle.Version) {
	s, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "store"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	_, err = s.Add(t.Context(), modeltest.New(9, 1, 8).Dir(t), "a/other", store.AddOptions{})
	if err != nil {
		t.Fatal(err)
	}
	m := newTeam(t, s)
	added, err := s.Add(t.Context(), base.Dir(t), ref, store.AddOptions{})
	m.must(err)
	tree, err := merkle.Load(repo.Of(s).View(t.Context()), added.Root)
	m.must(err)
	return m, tree
}

// isDelta reports whether the team's store keeps a chunk as a delta.
func (m *team) isDelta(id merkle.ID) bool {
	m.must(repo.Of(m.store).Catchup(m.Context()))
	chain, err := repo.Of(m.store).View(m.Context()).Chain(id)
	m.must(err)
	return len(chain) > 1
}

func TestReceiversBaseKeepsToTheTokensModels(t *testing.T) {
	base := modeltest.New(1, 2, 256)
	tuned := hash(t, base.Tune(1, 2e-5).Dir(t))
	tree, err := merkle.Load(repo.Unwrap(tuned).Source, tuned.Root)
	if err != nil {
		t.Fatal(err)
	}
	for ref, suggested := range map[string]string{"a/base:v1": "a/base:v1", "b/base:v1": ""} {
		m, _ := teamWithBase(t, base, ref)
		report, err := m.remote("a").Push(t.Context(), tuned, PushOptions{As: "a/tuned"})
		m.must(err)
		if delta := m.isDelta(tree.Sets[0].Tensors[0].Chunks[0].ID); report.SuggestedBase != suggested || delta != (suggested != "") {
			t.Errorf("beside %s, the report is %+v, and a delta was kept: %v", ref, report, delta)
		}
	}
}

func TestUnusableRelativeIsIgnored(t *testing.T) {
	base := modeltest.New(1, 1, 256)
	m, tree := teamWithBase(t, base, "b/base")
	embedding := tree.Sets[0].Tensors[0]
	for i, c := range []struct {
		what, token string
		relative    relativeChunk
		delta       bool
	}{
		{"hidden", "a", relativeChunk{embedding.ID, 0}, false},
		{"absent", "--token-file", relativeChunk{merkle.ID{1}, 0}, false},
		{"no tensor", "--token-file", relativeChunk{tree.Root, 0}, false},
		{"too short", "--token-file", relativeChunk{embedding.ID, 1}, false},
		{"sound", "--token-file", relativeChunk{embedding.ID, 0}, true},
	} {
		plain, err := repo.Of(m.store).View(t.Context()).Read(new(chunk.Scratch), embedding.Chunks[0].ID, nil)
		m.must(err)
		plain.Data[2*i]++
		frame := dataFrame{relative: c.relative}
		frame.ID, frame.Size, frame.Type, frame.Payload = merkle.Sum(plain.Data), len(plain.Data), plain.Type, codec.AppendRaw(nil, plain.Data)
		m.try(c.token, probe{opReceive, receiveRequest{merkle.ID{2}}, []dataFrame{frame}})
		if m.isDelta(frame.ID) != c.delta {
			t.Errorf("with a relative that is %s, a delta was kept: %v", c.what, !c.delta)
		}
	}
}
