package scope

import (
	"encoding/binary"
	"errors"
	"testing"

	"mstore/internal/lib/budget"
	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

type scene struct {
	*testing.T
	store *store.Store
	seed  uint64
}

func newScene(t *testing.T) *scene {
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return &scene{T: t, store: s}
}

func (s *scene) add(ref string, layers int) merkle.ID {
	s.seed++
	added, err := s.store.Add(s.Context(), modeltest.New(s.seed, layers, 1).Dir(s), ref, store.AddOptions{})
	if err != nil {
		s.Fatal(err)
	}
	return added.Root
}

func (s *scene) open(g *Registry, glob string) (*Scope, func()) {
	ctx, done := g.Open(tokens.With(s.Context(), &tokens.Grant{Scopes: tokens.Scopes{Read: []string{glob}}, Hash: merkle.Sum([]byte(glob))}))
	return From(ctx), done
}

// check is one request about a root.
func (s *scene) check(g *Registry, glob string, root merkle.ID, want error) {
	s.Helper()
	scope, done := s.open(g, glob)
	defer done()
	if err := scope.check(merkle.KindVersion, root); !errors.Is(err, want) {
		s.Errorf("for %s the answer is %v, not %v", glob, err, want)
	}
}

func TestEachRequestSeesTheLogsAsTheyAre(t *testing.T) {
	s := newScene(t)
	g := NewRegistry(repo.Of(s.store), 16<<20)
	first, other := s.add("a/m:1", 1), s.add("b/m", 1)
	s.check(g, "a/*", first, nil)
	s.check(g, "a/*", other, errHidden)
	second := s.add("a/m:2", 1)
	s.check(g, "a/*", second, nil)
	if _, err := s.store.Remove(t.Context(), []string{"a/m:1"}, store.RemoveOptions{}); err != nil {
		t.Fatal(err)
	}
	s.check(g, "a/*", first, errHidden)
	s.check(g, "a/*", second, nil)
	if scope, _ := s.open(g, "*"); scope != nil || len(g.reaches) != 1 {
		t.Error("a token for all models has a scope")
	}
}

func TestScopesShareTheirMemory(t *testing.T) {
	s := newScene(t)
	g := NewRegistry(repo.Of(s.store), 0)
	g.limit = emptySetBytes + 2000 // one small scope
	a, b := s.add("a/m", 1), s.add("b/m", 1)
	s.check(g, "a/*", a, nil)
	s.check(g, "b/*", b, nil) // the idle one has made room
	busy, done := s.open(g, "b/*")
	s.check(g, "a/*", a, nil) // so has one whose request has asked nothing
	if seen, err := busy.Sees(merkle.KindVersion, b); !seen {
		t.Fatal(err)
	}
	s.check(g, "a/*", a, budget.ErrBusy)
	done()
	s.check(g, "a/*", a, nil)

	// Of a scope that can never fit, the newest versions do.
	old, newest := s.add("c/m:old", 100), s.add("c/m:new", 1)
	s.check(g, "c/*", newest, nil)
	s.check(g, "c/*", old, errTooLarge)
	s.check(g, "c/*", b, errTooLarge)
	s.check(g, "a/*", a, nil)
	if g.used > g.limit || g.used != g.reaches["a/*"].paid {
		t.Errorf("%d of %d bytes are in use", g.used, g.limit)
	}
}

func idOf(i int) merkle.ID { return merkle.Sum(binary.AppendUvarint(nil, uint64(i))) }

func TestUploadsAreEachTokensOwnAndBounded(t *testing.T) {
	const limit = 1 << 20
	u, ana, bob := newUploads(limit), idOf(-1), idOf(-2)
	for i := range 100_000 {
		u.add(ana, idOf(i))
		if i%1000 == 0 && !u.has(ana, idOf(0)) {
			t.Fatalf("a chunk that is in use is forgotten after %d", i)
		}
	}
	if !u.has(ana, idOf(99_999)) || u.has(bob, idOf(99_999)) || u.has(ana, idOf(1)) || u.newer.bytes+u.older.bytes > limit+1024 {
		t.Errorf("the sets are wrong, with %d and %d bytes", u.newer.bytes, u.older.bytes)
	}
}

func TestChunkDoesNotStandForANode(t *testing.T) {
	s := newSet()
	s.add(keyOf(merkle.KindChunk, idOf(1)))
	if !s.has(keyOf(merkle.KindChunk, idOf(1))) || s.has(keyOf(merkle.KindTensor, idOf(1))) {
		t.Error("the kinds are mixed up")
	}
}

// BenchmarkSet reports the time and the memory for each of two million objects.
func BenchmarkSet(b *testing.B) {
	const n = 2_000_000
	for b.Loop() {
		s := newSet()
		for i := range n {
			s.add(keyOf(merkle.KindChunk, idOf(i)))
		}
		b.ReportMetric(float64(s.bytes)/n, "B/object")
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/object")
}
