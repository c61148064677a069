package sync

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// newFirstFormatStore returns an empty store such as the first release makes.
func newFirstFormatStore(t *testing.T) *store.Store {
	dir := filepath.Join(t.TempDir(), "store")
	format := struct {
		Version int    `json:"mstore"`
		ID      string `json:"id"`
	}{firstFormat, merkle.Sum([]byte(dir)).Short()}
	if err := backend.PutSealed(t.Context(), backend.NewFolder(dir), "format", format); err != nil {
		t.Fatal(err)
	}
	s, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func remoteOf(t *testing.T, s *store.Store) *Remote {
	r, err := Open(repo.Of(s).Location(), RemoteOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func wantRestores(t *testing.T, s *store.Store, ref, files string) {
	t.Helper()
	dir := t.TempDir()
	v, err := s.Version(t.Context(), ref)
	if err == nil {
		_, err = v.Checkout(dir, store.CheckoutOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	modeltest.WantSame(t, dir, files)
}

// wantsOf asks for each chunk of a version's tensors, against the same place in base.
func wantsOf(t *testing.T, v, base *store.Version) (wants []want) {
	tree, err := v.Tree()
	baseTree, baseErr := base.Tree()
	if err := errors.Join(err, baseErr); err != nil {
		t.Fatal(err)
	}
	for i, tensor := range tree.Sets[0].Tensors {
		for j, c := range tensor.Chunks {
			wants = append(wants, want{ID: c.ID, Size: c.Size, Type: codec.TypeOf(tensor.DType), Base: baseTree.Sets[0].Tensors[i].Chunks[j].ID})
		}
	}
	return wants
}

func TestSendersKeepToTheListedMethods(t *testing.T) {
	ctx, s, m := t.Context(), newStore(t), modeltest.New(1, 1, 256)
	base, tuned := add(t, s, m.Dir(t), "base"), add(t, s, m.Tune(1, 2e-4).Dir(t), "tuned")
	merged := add(t, s, m.Merged(1, 2).Dir(t), "merged")
	if _, err := s.Optimize(ctx, store.OptimizeOptions{}); err != nil {
		t.Fatal(err)
	}
	held, err := store.Hash(ctx, m.Dir(t), store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	all := chunk.MethodsOf(firstFormat)
	senders := map[string]*storePeer{
		"a store":  peerOf(ctx, s),
		"a bucket": newStorePeer(ctx, repo.Of(s), storeAccess{pool: chunk.NewPool(), clientChunks: repo.Unwrap(held).Source}),
	}
	// The last list has a predictor, but not all the methods that its payloads and recipes may hold.
	for _, listed := range []chunk.Methods{nil, all[:1], all[:3], all[:9], slices.Delete(slices.Clone(all), 2, 3)} {
		req := sendRequest{Wants: slices.Concat(wantsOf(t, tuned, base), wantsOf(t, merged, base)), Methods: listed, Exact: true}
		for name, p := range senders {
			var sent int64
			var recipes int
			var scratch chunk.Scratch
			err := p.send(req)(ctx, func(c *dataFrame) error {
				sent += c.frameSize()
				if c.Recipe != nil {
					recipes++
				}
				if method := codec.MethodOf(c.Payload); listed != nil && !slices.Contains(listed, method) {
					t.Errorf("%s sends %v to one who reads %v", name, method, listed)
				}
				from, err := readBase(repo.Unwrap(held).Source, &scratch, c.Base)
				if err == nil {
					_, err = scratch.Decode(&c.Encoded, from.Data)
				}
				return err
			})
			if err != nil || (recipes > 0) != (listed == nil) {
				t.Errorf("%s sends %d recipes to one who reads %v (%v)", name, recipes, listed, err)
			}
			if name == "a bucket" { // it measures what it reads
				continue
			}
			counts, err := p.measure(ctx, req)
			if measured := counts.DeltaSent + counts.AloneSent; err != nil || measured < sent-200 || measured > sent+200 {
				t.Errorf("with %v, %d bytes are measured as %d (%v)", listed, sent, measured, err)
			}
		}
	}
}

func TestPushObeysTheGreeting(t *testing.T) {
	s := newScene(t)
	r := s.serving(s.receiver, opOffer.name, func(p *storePeer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := receiveOnly[greetRequest](r)
		reply, greetErr := p.greet(ctx, req)
		reply.Methods = reply.Methods[:1]
		return errors.Join(err, greetErr, wire.Send(w, reply))
	})
	tuned, _ := s.sender.Version(t.Context(), "tuned")
	report, err := r.Push(t.Context(), tuned, PushOptions{})
	if err != nil || report.DeltaBytes != 0 || report.NewSentBytes <= report.NewBytes {
		t.Fatalf("a push to one who reads only raw bytes ends with %+v, %v", report, err)
	}
	wantRestores(t, s.receiver, "tuned", s.tuned)
}

// secondSchemeFiles returns a model with bytes after its last tensor, which only scheme 2 parses.
func secondSchemeFiles(t *testing.T, m modeltest.Model) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "model.safetensors"), append(m.Safetensors("BF16"), "trailer"...), 0o666); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestFirstFormatStoreGetsOnlyTheFirstScheme(t *testing.T) {
	ctx, old, current := t.Context(), newFirstFormatStore(t), newStore(t)
	files := secondSchemeFiles(t, modeltest.New(1, 1, 16))
	hashed, err := store.Hash(ctx, files, store.ReadOptions{AllowDamaged: true})
	if err != nil {
		t.Fatal(err)
	}
	if report, err := remoteOf(t, current).Push(ctx, hashed, PushOptions{As: "m:v1"}); err != nil || report.Root != hashed.Root {
		t.Fatalf("a push to a new store ends with %+v, %v", report, err)
	}
	stored, _ := current.Version(ctx, "m")
	bundle := t.TempDir()
	if _, err := Save(ctx, bundle, []*store.Version{stored}, SaveOptions{}); err != nil {
		t.Fatal(err)
	}
	if b, err := readBundle(bundle); err != nil || b.Format != 2 {
		t.Errorf("the bundle is %+v (%v)", b, err)
	}
	_, pushErr := remoteOf(t, old).Push(ctx, stored, PushOptions{})
	_, pullErr := remoteOf(t, current).Pull(ctx, old, "m", Options{})
	_, loadErr := Load(ctx, old, bundle, LoadOptions{})
	_, saveErr := Save(ctx, t.TempDir(), []*store.Version{stored}, SaveOptions{Format: 1})
	_, nodes, _ := merkle.Check(repo.Unwrap(stored).Source, stored.Root)
	_, commitErr := opCommit.ask(ctx, remoteOf(t, old).endpoint(), commitRequest{Offer: offer{Root: stored.Root, Name: "m"}, Nodes: encodeNodes(nodes)})
	for what, err := range map[string]error{"push": pushErr, "pull": pullErr, "load": loadErr, "save": saveErr, "bare commit": commitErr} {
		if !errors.Is(err, store.ErrTooNew) || !strings.Contains(fault.Hint(err), "upgrade") {
			t.Errorf("the %s of a stored version ends with %v", what, err)
		}
	}
	if packs, _ := filepath.Glob(filepath.Join(repo.Of(old).Location(), "packs", "*")); len(packs) > 0 {
		t.Errorf("the refused transfers left %v", packs)
	}

	for range 2 { // the second finds its tag on the root of scheme 1
		report, err := remoteOf(t, old).Push(ctx, hashed, PushOptions{As: "m:v1"})
		if err != nil || report.Root == hashed.Root {
			t.Fatalf("a push of the files ends with %+v, %v", report, err)
		}
	}
	wantRestores(t, old, "m:v1", files)
	report, err := remoteOf(t, old).PullInto(ctx, "m", t.TempDir(), FolderOptions{Seeds: []string{files}})
	if err != nil || report.IdenticalBytes != report.FullSyncBytes {
		t.Errorf("a pull with the files as its seed ends with %+v, %v", report, err)
	}
}

func TestUnknownRequestIsTooNew(t *testing.T) {
	later := op[none, none]{name: "later"}
	if _, err := later.ask(t.Context(), remoteOf(t, newStore(t)).endpoint(), none{}); !errors.Is(err, store.ErrTooNew) {
		t.Errorf("the request ends with %v", err)
	}
}
