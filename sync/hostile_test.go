package sync

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func newStore(t testing.TB) *store.Store {
	s, err := store.Open(context.Background(), filepath.Join(t.TempDir(), "store"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func add(t testing.TB, s *store.Store, dir, ref string) *store.Version {
	t.Helper()
	if _, err := s.Add(context.Background(), dir, ref, store.AddOptions{}); err != nil {
		t.Fatal(err)
	}
	v, err := s.Version(context.Background(), ref)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func peerOf(ctx context.Context, s *store.Store) *storePeer {
	return newStorePeer(ctx, repo.Of(s), storeAccess{pool: chunk.NewPool()})
}

// A scene is a sender with a fine-tune, and a store and a folder that have its base.
type scene struct {
	*testing.T
	sender, receiver *store.Store
	base, tuned, dir string
}

func newScene(t *testing.T) *scene {
	m := modeltest.New(1, 3, 16)
	s := &scene{t, newStore(t), newStore(t), m.Dir(t), m.Tune(1, 2e-4).Dir(t), filepath.Join(t.TempDir(), "out")}
	add(t, s.sender, s.base, "base")
	add(t, s.sender, s.tuned, "tuned")
	if _, err := add(t, s.receiver, s.base, "base").Checkout(s.dir, store.CheckoutOptions{}); err != nil {
		t.Fatal(err)
	}
	return s
}

// serving returns a Remote for far, on which lie answers the request op.
func (s *scene) serving(far *store.Store, op string, lie func(*storePeer, context.Context, *wire.Reader, *wire.Writer) error) *Remote {
	honest := handler(func(ctx context.Context) (peer, error) { return peerOf(ctx, far), nil })
	r := newRemote("liar", RemoteOptions{})
	r.transport = transport.Local(func(ctx context.Context, name string, in *wire.Reader, out *wire.Writer) error {
		if name == op {
			return lie(peerOf(ctx, far), ctx, in, out)
		}
		return honest(ctx, name, in, out)
	}, r.gauge)
	s.Cleanup(func() { _ = r.Close() })
	return r
}

// tampering returns a sender that passes every chunk through change, which may drop it.
func (s *scene) tampering(change func(*dataFrame) (keep bool)) *Remote {
	return s.serving(s.sender, opSend, func(p *storePeer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := wire.Receive[sendRequest](r)
		if err != nil {
			return err
		}
		return p.send(req)(ctx, func(c *dataFrame) error {
			if !change(c) {
				return nil
			}
			return w.Data(c.appendHead(nil), c.Payload)
		})
	})
}

// pulls returns both ways to pull the fine-tune.
func (s *scene) pulls(r *Remote) []func(context.Context) (*Report, error) {
	return []func(context.Context) (*Report, error){
		func(ctx context.Context) (*Report, error) { return r.Pull(ctx, s.receiver, "tuned", Options{}) },
		func(ctx context.Context) (*Report, error) { return r.PullInto(ctx, "tuned", s.dir, FolderOptions{}) },
	}
}

// wantUntouched allows the folder its partial files, which a rerun checks and resumes.
func (s *scene) wantUntouched() {
	s.Helper()
	if models, err := s.receiver.Models(s.Context()); err != nil || len(models) != 1 {
		s.Errorf("the receiver has %v (%v)", models, err)
	}
	partials, _ := filepath.Glob(filepath.Join(s.dir, ".mstore-*.part"))
	for _, partial := range partials {
		_ = os.Remove(partial)
	}
	modeltest.WantSame(s, s.dir, s.base)
	if beside, _ := os.ReadDir(filepath.Dir(s.dir)); len(beside) != 1 {
		s.Errorf("there is %v beside the folder", beside)
	}
}

func (s *scene) wantArrived() {
	s.Helper()
	modeltest.WantSame(s, s.dir, s.tuned)
	restored := s.TempDir()
	v, err := s.receiver.Version(s.Context(), "tuned")
	if err == nil {
		_, err = v.Checkout(restored, store.CheckoutOptions{})
	}
	if err != nil {
		s.Fatal(err)
	}
	modeltest.WantSame(s, restored, s.tuned)
}

func chunkFaults() map[string]func(*dataFrame) bool {
	changing := func(change func(*dataFrame)) func(*dataFrame) bool {
		return func(c *dataFrame) bool {
			change(c)
			return true
		}
	}
	return map[string]func(*dataFrame) bool{
		"flipped bit":   changing(func(c *dataFrame) { c.Payload[len(c.Payload)/2] ^= 4 }),
		"short payload": changing(func(c *dataFrame) { c.Payload = c.Payload[:len(c.Payload)/2] }),
		"left out":      func(*dataFrame) bool { return false },
		"wrong size":    changing(func(c *dataFrame) { c.Size *= 2 }),
		"huge size":     changing(func(c *dataFrame) { c.Size = 1 << 40 }),
		"another ID":    changing(func(c *dataFrame) { c.ID[0] ^= 1 }),
		"HTML":          changing(func(c *dataFrame) { c.Payload = []byte("<html>502 Bad Gateway</html>") }),
	}
}

func TestLastingFaultNamesAndWritesNothing(t *testing.T) {
	for name, fault := range chunkFaults() {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			for _, pull := range s.pulls(s.tampering(func(c *dataFrame) bool { return c.Size < 30000 || fault(c) })) {
				if _, err := pull(t.Context()); !errors.Is(err, store.ErrCorrupt) {
					t.Errorf("the pull ends with %v", err)
				}
			}
			s.wantUntouched()
		})
	}
}

func TestPassingFaultCostsOneChunk(t *testing.T) {
	for name, fault := range chunkFaults() {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			var sent atomic.Int64
			for _, pull := range s.pulls(s.tampering(func(c *dataFrame) bool { return sent.Add(1) != 2 || fault(c) })) {
				const chunks = 7
				if _, err := pull(t.Context()); err != nil || sent.Swap(0) != chunks+1 {
					t.Fatalf("the pull ends with %v, or sent more than the one chunk again", err)
				}
			}
			s.wantArrived()
		})
	}
}

func TestWrongBaseIsAskedForAgainAlone(t *testing.T) {
	s := newScene(t)
	other := merkle.Sum([]byte(`{"model_type": "test"}` + "\n"))
	for _, pull := range s.pulls(s.tampering(func(c *dataFrame) bool {
		if !c.Base.IsZero() {
			c.Base = other
		}
		return true
	})) {
		if report, err := pull(t.Context()); err != nil || report.DeltaBytes != 0 {
			t.Fatalf("the pull ends with %+v, %v", report, err)
		}
	}
	s.wantArrived()
}

func TestWhatIsNoFrameIsRefused(t *testing.T) {
	for name, body := range map[string][]byte{
		"HTML":            []byte("<html>Please log in</html>"),
		"short body":      {'M', 100, 1, 2, 3},
		"oversized claim": binary.AppendUvarint([]byte{'M'}, 1<<50),
	} {
		for _, contentType := range []string{"application/vnd.mstore.sync", "text/html"} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t)
				// It would be tried again for a while, in case the fault passes.
				stops := make(chan context.CancelFunc, 1)
				var requests atomic.Int64
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					if requests.Add(1) == 2 {
						(<-stops)()
					}
					w.Header().Set("Content-Type", contentType)
					_, _ = w.Write(body)
				}))
				defer server.Close()
				r, _ := Open(server.URL, RemoteOptions{})
				ctx, stop := context.WithCancel(t.Context())
				stops <- stop
				if _, err := r.Pull(ctx, s.receiver, "tuned", Options{}); !errors.Is(err, store.ErrUnreachable) && !errors.Is(err, context.Canceled) {
					t.Errorf("the pull ends with %v", err)
				}
				s.wantUntouched()
			})
		}
	}
}

// forge returns the base's tree with config.json under another path.
func (s *scene) forge(path string) (merkle.ID, merkle.NodeMap) {
	v, _ := s.sender.Version(s.Context(), "base")
	_, nodes, err := merkle.Check(repo.Unwrap(v).Source, v.Root)
	if err != nil {
		s.Fatal(err)
	}
	root := *nodes[v.Root]
	files := *nodes[root.Entries[1].ID]
	root.Entries, files.Entries = slices.Clone(root.Entries), slices.Clone(files.Entries)
	files.Entries[0].Key = path
	root.Entries[1].ID = files.ID()
	nodes[files.ID()], nodes[root.ID()] = &files, &root
	return root.ID(), nodes
}

func TestPathsOutsideTheFolderAreRefused(t *testing.T) {
	for _, path := range []string{"../escaped", "/escaped", "a/../../escaped", ".git/config", "model.safetensors", "a\x00b", ""} {
		s := newScene(t)
		root, nodes := s.forge(path)
		forged := offer{Root: root, Name: "tuned", Tags: []string{"latest"}}
		liar := newRemote("liar", RemoteOptions{})
		liar.transport = transport.Local(func(_ context.Context, op string, r *wire.Reader, w *wire.Writer) error {
			if op == opResolve.name {
				return wire.Send(w, forged)
			}
			return wire.Send(w, blobList{encodeNodes(nodes)})
		}, liar.gauge)
		for _, pull := range s.pulls(liar) {
			if _, err := pull(t.Context()); !errors.Is(err, store.ErrCorrupt) {
				t.Errorf("pulling the path %q ends with %v", path, err)
			}
		}
		_ = liar.Close()
		if _, err := peerOf(t.Context(), s.receiver).commit(t.Context(), commitRequest{Offer: forged, Nodes: encodeNodes(nodes)}); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("pushing the path %q ends with %v", path, err)
		}
		s.wantUntouched()
	}
}

func TestPusherCannotNameWhatItDidNotSend(t *testing.T) {
	s := newScene(t)
	v, _ := s.sender.Version(t.Context(), "tuned")
	tree, nodes, _ := merkle.Check(repo.Unwrap(v).Source, v.Root)
	p := peerOf(t.Context(), s.receiver)
	rejected, err := p.receive(t.Context(), receiveRequest{v.Root}, func(_ context.Context, emit func(*dataFrame) error) error {
		for _, c := range tree.Files[1].Chunks() {
			if err := emit(want{ID: c.ID, Size: c.Size}.frame(make([]byte, 1+c.Size))); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(rejected.IDs) != len(tree.Files[1].Layout) {
		t.Errorf("%d chunks of zeros were rejected (%v)", len(rejected.IDs), err)
	}
	req := commitRequest{Offer: offer{Root: v.Root, Name: "tuned"}, Nodes: encodeNodes(nodes)}
	if reply, err := p.commit(t.Context(), req); err != nil || !reply.Incomplete {
		t.Errorf("the commit ends with %+v, %v", reply, err)
	}
	base, _ := s.sender.Version(t.Context(), "base")
	for _, o := range []offer{{Name: "../escaped"}, {Name: "ok", Tags: []string{"../escaped"}}, {Name: strings.Repeat("n", 5000)}} {
		o.Root = base.Root
		if _, err := p.commit(t.Context(), commitRequest{Offer: o}); err == nil {
			t.Errorf("the name %.20q with the tags %q was accepted", o.Name, o.Tags)
		}
	}
	s.wantUntouched()
}

func TestSurveyRefusesRepeats(t *testing.T) {
	s := newStore(t)
	tree, _ := add(t, s, modeltest.New(1, 0, 1).Dir(t), "m").Tree()
	ref := tensorRef{ID: tree.Sets[0].Tensors[0].ID}
	if _, err := peerOf(t.Context(), s).survey(t.Context(), surveyRequest{Tensors: []tensorRef{ref, ref}}); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("the survey ends with %v", err)
	}
}

func TestPinnedRootIsHeldTo(t *testing.T) {
	s := newScene(t)
	liar := s.serving(s.sender, opResolve.name, func(p *storePeer, ctx context.Context, _ *wire.Reader, w *wire.Writer) error {
		o, err := p.resolve(ctx, resolveRequest{"tuned"})
		return errors.Join(err, wire.Send(w, o))
	})
	if _, err := liar.Pull(t.Context(), s.receiver, "tuned@0123456789", Options{}); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("the pull ends with %v", err)
	}
	s.wantUntouched()
}

func TestRepeatedIDsCannotFillMemory(t *testing.T) {
	blob := make([]byte, 1<<20)
	reply, err := blobsOf(make([]merkle.ID, 1000), func(merkle.ID) ([]byte, error) { return blob, nil })
	if !errors.Is(err, store.ErrCorrupt) || len(reply.Blobs)*len(blob) > wire.MaxMessage {
		t.Errorf("%d blobs: %v", len(reply.Blobs), err)
	}
}
