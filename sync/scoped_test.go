package sync

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/serve/tokens"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// relativesOf returns the files of versions that a store keeps against base, in each way that it has.
func relativesOf(t *testing.T, base modeltest.Model) map[string]string {
	return map[string]string{
		"a/tuned:v1": base.Tune(1, 2e-4).Dir(t), "a/turned:v1": base.Transposed().Dir(t),
		"a/quantised:v1": base.QuantisedDir(t, modeltest.Q8), "a/merged:v1": base.Merged(1, 2).Dir(t),
	}
}

// withHiddenBase returns a store whose models in a/ are deltas and recipes against b/secret.
func withHiddenBase(t *testing.T, base modeltest.Model) (s *store.Store, files map[string]string) {
	s, files = newStore(t), relativesOf(t, base)
	add(t, s, base.Dir(t), "b/secret:v1")
	for _, ref := range slices.Sorted(maps.Keys(files)) {
		add(t, s, files[ref], ref)
	}
	if _, err := s.Optimize(t.Context(), store.OptimizeOptions{Names: []string{"a/merged"}}); err != nil {
		t.Fatal(err)
	}
	secret, view := know(t, s, "b/secret:v1"), repo.Of(s).View(t.Context())
	for ref := range files {
		restsOnSecret := func(w want) bool {
			copies, _ := view.Predicted(w.ID)
			if delta, err := view.Shallowest(w.ID); err == nil && ref == "a/tuned:v1" {
				copies = append(copies, *delta)
			}
			return len(copies) > 0 && slices.ContainsFunc(secret.wants, func(b want) bool { return b.ID == copies[0].Base() })
		}
		if !slices.ContainsFunc(know(t, s, ref).wants, restsOnSecret) {
			t.Fatalf("%s is not stored against b/secret", ref)
		}
	}
	return s, files
}

func secretModel() modeltest.Model { return modeltest.New(1, 2, 256).Rounded() }

// framesOf returns a version's first chunks as a store sends them to one who has base.
func framesOf(t *testing.T, s *store.Store, k, base known) (frames []dataFrame) {
	p, req := peerOf(t.Context(), s), sendRequest{Wants: slices.Clone(k.wants), Methods: chunk.MethodsOf(chunk.Format)}
	for i, w := range req.Wants {
		if copies, _ := derivedCopies(p.copies, w.ID, req.Methods); len(copies) > 0 {
			req.Wants[i].Copy = keyOf(&copies[0])
		} else {
			req.Wants[i].Base = base.wants[i].ID
		}
	}
	err := p.send(req)(t.Context(), func(c *dataFrame) error {
		frames = append(frames, dataFrame{Encoded: c.Encoded})
		frames[len(frames)-1].Payload = slices.Clone(c.Payload)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(frames, func(c dataFrame) bool { return c.Base.IsZero() })
}

// Whatever the token asks, a store with b/ answers byte for byte as one that has never had it.
func TestScopedTokenCannotTellThatOtherModelsExist(t *testing.T) {
	with, files := withHiddenBase(t, secretModel())
	secret := know(t, with, "b/secret:v1")
	for _, ref := range slices.Sorted(maps.Keys(files)) {
		t.Run(ref, func(t *testing.T) {
			// The token has one model, which is all that the other store has. Its log is copied for its times.
			without, own := newStore(t), know(t, with, ref)
			add(t, without, files[ref], ref)
			without = withNamesOf(t, with, without, own.name())
			teams := []*team{newTeam(t, with), newTeam(t, without)}
			for _, m := range teams {
				globs := []string{own.name(), "a/new"}
				m.create(tokens.Token{Name: "one", Scopes: tokens.Scopes{Write: globs, Delete: globs}})
			}
			all := slices.Concat(probes(secret, own), probes(own, own))
			claim := commitRequest{Offer: offer{Root: secret.root, Name: "a/new"}}
			withTree := commitRequest{Offer: claim.Offer, Nodes: encodeNodes(secret.nodes)}
			part := partName{"claim for " + ref, "a/new", 0, 1}
			for _, p := range []probe{
				{"receive", receiveRequest{own.root}, framesOf(t, with, own, secret)[:1]},
				{"commit", claim, nil}, {"commit", withTree, nil},
				{"part", partRequest{Commit: claim, Part: part}, nil}, {"part", partRequest{Commit: withTree, Part: part}, nil},
				{"models", none{}, nil},
			} {
				all = append(all, ratedProbe{probe: p})
			}
			differ := 0
			for _, p := range all {
				if a, b := teams[0].try("one", p.probe), teams[1].try("one", p.probe); a != b {
					t.Errorf("%s:\nwith b/    %.500s\nwithout it %.500s", p.route, a.text, b.text)
				}
			}
			// The same questions do tell a token that may read everything.
			for _, p := range probes(secret, own) {
				if p.on == "some" && !strings.Contains(p.route, " ") && teams[0].try("--read-token-file", p.probe) != teams[1].try("--read-token-file", p.probe) {
					differ++
				}
			}
			if differ < 12 {
				t.Errorf("only %d questions tell the stores apart", differ)
			}
		})
	}
}

// withNamesOf gives to's model the log and the records that it has in from, and opens to anew.
func withNamesOf(t *testing.T, from, to *store.Store, name string) *store.Store {
	source, target := repo.Of(from).Location(), repo.Of(to).Location()
	log := filepath.Join("names", "@"+strings.ReplaceAll(name, "/", "=")+"@")
	err := errors.Join(to.Close(), os.RemoveAll(filepath.Join(target, log)), os.RemoveAll(filepath.Join(target, "versions")))
	for _, dir := range []string{log, "versions"} {
		err = errors.Join(err, os.CopyFS(filepath.Join(target, dir), os.DirFS(filepath.Join(source, dir))))
	}
	reopened, openErr := store.Open(t.Context(), target)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reopened.Close() })
	return reopened
}

func hash(t *testing.T, dir string) *store.Version {
	v, err := store.Hash(t.Context(), dir, store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestScopedTokenPushesAndPulls(t *testing.T) {
	base := secretModel()
	s, files := withHiddenBase(t, base)
	m, mine := newTeam(t, s), newStore(t)
	r, baseDir := m.remote("a"), base.Dir(t)

	// Though the client has the hidden base, nothing travels against it, and a push of it sends every byte.
	add(t, mine, baseDir, "base")
	m.create(tokens.Token{Name: "tuned", Scopes: tokens.Scopes{Read: []string{"a/tuned"}}})
	wantShare(t, "a pull", 0.6, 1)(m.remote("tuned").Pull(t.Context(), mine, "a/tuned", Options{DryRun: true}))
	wantShare(t, "a pull with no scope", 0, 0.3)(m.remote("--read-token-file").Pull(t.Context(), mine, "a/tuned", Options{DryRun: true}))
	for ref, dir := range files {
		out := filepath.Join(t.TempDir(), "out")
		_, err := r.PullInto(t.Context(), ref, out, FolderOptions{})
		m.must(err)
		modeltest.WantSame(t, out, dir)
	}
	m.create(tokens.Token{Name: "c", Scopes: tokens.Scopes{Write: []string{"c/*"}}})
	before, _ := s.Usage(t.Context(), "")
	wantShare(t, "a push of hidden data", 0.5, 1)(m.remote("c").Push(t.Context(), hash(t, baseDir), PushOptions{As: "c/base"}))
	if after, _ := s.Usage(t.Context(), ""); after.StoredBytes != before.StoredBytes {
		t.Errorf("the store grew from %d to %d bytes", before.StoredBytes, after.StoredBytes)
	}
	wantShare(t, "another token's push", 0.6, 1)(m.remote("tuned").Push(t.Context(), hash(t, baseDir), PushOptions{As: "a/tuned", Options: Options{DryRun: true}}))

	// Within the scope, deltas and derived copies travel as for anyone.
	_, err := s.Tag(t.Context(), "b/secret", "a/base", store.TagOptions{})
	m.must(err)
	wantShare(t, "a push of visible data", 0, 0.01)(r.Push(t.Context(), hash(t, baseDir), PushOptions{As: "a/again"}))
	for ref, most := range map[string]float64{"a/tuned": 0.45, "a/turned": 0.05, "a/quantised": 0.05, "a/merged": 0.6} {
		fresh := newStore(t)
		add(t, fresh, baseDir, "base")
		report, err := r.Pull(t.Context(), fresh, ref, Options{})
		wantShare(t, ref, 0, most)(report, err)
		wantRestores(t, fresh, ref, files[ref+":v1"])
		fresh = newStore(t)
		add(t, fresh, baseDir, "base")
		unscoped, err := m.remote("--read-token-file").Pull(t.Context(), fresh, ref, Options{})
		m.must(err)
		t.Logf("%s: %d bytes, %d with no scope, of %d", ref, report.IncrementalSyncBytes, unscoped.IncrementalSyncBytes, report.FullSyncBytes)
	}
	step := base.Tune(2, 2e-6).Dir(t)
	wantShare(t, "a step", 0, 0.2)(r.Push(t.Context(), add(t, mine, step, "step"), PushOptions{As: "a/step"}))
	wantRestores(t, s, "a/step", step)
}

// A worker remembers recipes by ID. With a hidden one and a visible base, a guessed payload would yield a hidden chunk.
func TestRecipesIDIsNotEnough(t *testing.T) {
	s, base := newStore(t), secretModel()
	add(t, s, base.Dir(t), "a/base:v1")
	add(t, s, base.Transposed().Dir(t), "b/secret:v1")
	m, secret := newTeam(t, s), know(t, s, "b/secret:v1")
	frames := framesOf(t, s, secret, know(t, s, "a/base:v1"))
	honest := frames[slices.IndexFunc(frames, func(c dataFrame) bool { return c.Recipe != nil })]
	guessed := honest
	guessed.Recipe = &chunk.Encoded{Chunk: honest.Recipe.Chunk, Payload: []byte{0}}
	r := m.remote("a")
	held := func() bool {
		held, err := r.endpoint().holds(t.Context(), holdsRequest{Chunks: []merkle.ID{honest.ID}})
		m.must(err)
		return held[0]
	}
	m.try("--token-file", probe{"receive", receiveRequest{secret.root}, slices.Repeat([]dataFrame{honest}, 64)})
	m.try("a", probe{"receive", receiveRequest{secret.root}, slices.Repeat([]dataFrame{guessed}, 64)})
	if held() {
		t.Error("the token has claimed a chunk without its recipe")
	}
	m.try("a", probe{"receive", receiveRequest{secret.root}, []dataFrame{honest}})
	if !held() {
		t.Error("the token's own upload is hidden from it")
	}
}

func TestForceAndGroupsKeepToScopes(t *testing.T) {
	s := newStore(t)
	first := add(t, s, modeltest.New(1, 1, 4).Dir(t), "a/m:v1")
	m, other := newTeam(t, s), hash(t, modeltest.New(2, 1, 4).Dir(t))
	m.create(tokens.Token{Name: "writer", Scopes: tokens.Scopes{Write: onlyA}})
	push := func(token, as string, force bool, part store.Part) error {
		_, err := m.remote(token).Push(t.Context(), other, PushOptions{As: as, Part: part, Options: Options{Force: force}})
		return err
	}
	m.must(push("writer", "a/m:v2", true, store.Part{}))
	_, direct := opCommit.ask(t.Context(), m.remote("writer").endpoint(), commitRequest{Offer: offer{Root: other.Root, Name: "a/m", Tags: []string{"v1"}}, Force: true})
	_, several := m.remote("a").Remove(t.Context(), []string{"a/m:v1", "b/m:v1"}, store.RemoveOptions{})
	for _, err := range []error{direct, several, push("writer", "a/m:v1", true, store.Part{}), push("writer", "a/m:v1", true, store.Part{Group: "g", Count: 1})} {
		if v, _ := s.Version(t.Context(), "a/m:v1"); !errors.Is(err, store.ErrDenied) || v.Root != first.Root {
			t.Errorf("the answer is %v", err)
		}
	}
	m.must(push("a", "a/m:v1", true, store.Part{}))

	m.must(push("--token-file", "b/secret:v1", false, store.Part{Group: "taken", Count: 2}))
	m.must(push("writer", "a/parts:v1", false, store.Part{Group: "mine", Count: 2}))
	_, joined := opJoin.ask(t.Context(), m.remote("writer").endpoint(), partName{"taken", "a/m", 1, 2})
	_, unjoined := opPart.ask(t.Context(), m.remote("writer").endpoint(), partRequest{Commit: commitRequest{Offer: offer{Root: other.Root, Name: "a/m"}}, Part: partName{"taken", "a/m", 1, 2}})
	for _, err := range []error{joined, unjoined} {
		if !errors.Is(err, store.ErrConflict) || strings.Contains(err.Error(), "secret") {
			t.Errorf("another's group gives %v", err)
		}
	}
	if groups, err := m.remote("writer").Groups(t.Context()); err != nil || len(groups) != 1 || groups[0].ID != "mine" {
		t.Errorf("the groups are %v (%v)", groups, err)
	}
	m.must(push("writer", "a/parts:v1", false, store.Part{Group: "mine", Index: 1, Count: 2}))
	_, err := m.remote("writer").Verify(t.Context(), "a/parts:v1", store.VerifyOptions{})
	m.must(err)
}

func TestDamageDoesNotNameAHiddenBase(t *testing.T) {
	s, base := newStore(t), secretModel()
	add(t, s, base.Dir(t), "b/secret:v1")
	packs, _ := filepath.Glob(filepath.Join(repo.Of(s).Location(), "packs", "*"))
	add(t, s, base.Tune(1, 2e-4).Dir(t), "a/m:v1")
	m, secret := newTeam(t, s), know(t, s, "b/secret:v1")
	hidden := []string{"secret", secret.wants[0].ID.Short(), filepath.Base(packs[0])[:12]}
	data, err := os.ReadFile(packs[0])
	m.must(err)
	clear(data[len(data)/8 : len(data)/4]) // inside the first tensor
	m.must(errors.Join(os.Remove(packs[0]), os.WriteFile(packs[0], data, 0o600)))
	entry := filepath.Join(repo.Of(s).Location(), "names", "@b=secret@", "00000002")
	m.must(os.WriteFile(entry, []byte("damaged"), 0o600))
	for token, told := range map[string]bool{"a": false, "--read-token-file": true} {
		r := m.remote(token)
		_, pullErr := r.Pull(t.Context(), newStore(t), "a/m", Options{})
		_, listErr := r.Models(t.Context())
		verdict, err := r.Verify(t.Context(), "a/m", store.VerifyOptions{})
		if err != nil || verdict.OK || !errors.Is(pullErr, store.ErrCorrupt) || !errors.Is(listErr, store.ErrCorrupt) {
			t.Fatalf("%s: %v, %v, %v, %v", token, verdict, err, pullErr, listErr)
		}
		for _, text := range []string{pullErr.Error(), listErr.Error(), fmt.Sprint(verdict)} {
			if slices.ContainsFunc(hidden, func(word string) bool { return strings.Contains(text, word) }) != told {
				t.Errorf("%s hears %s", token, text)
			}
		}
	}
}
