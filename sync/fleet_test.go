package sync

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/budget"
	"mstore/internal/net/link"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

func (m *team) metric(name string) int {
	response := m.open("--read-token-file", http.MethodGet, "/metrics", nil)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	value, _ := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindSubmatch(text)[1]), 64)
	return int(value)
}

// ask returns the frames that a token gets for a request.
func (m *team) ask(token string, req sendRequest) (frames []dataFrame, err error) {
	err = m.remote(token).endpoint().send(req)(m.Context(), func(c *dataFrame) error {
		frames = append(frames, *c)
		frames[len(frames)-1].Payload = slices.Clone(c.Payload)
		return nil
	})
	return frames, err
}

// against asks for the chunks of ref's tensors, as deltas against those of base unless that is empty.
func against(t *testing.T, s *store.Store, ref, base string) sendRequest {
	req := sendRequest{Methods: chunk.MethodsOf(chunk.Format)}
	tensorsOf := func(ref string) []merkle.Named {
		v, err := s.Version(t.Context(), ref)
		if err != nil {
			t.Fatal(err)
		}
		tree, err := merkle.Load(repo.Unwrap(v).Source, v.Root)
		if err != nil {
			t.Fatal(err)
		}
		return tree.Sets[0].Tensors
	}
	for i, tensor := range tensorsOf(ref) {
		for j, c := range tensor.Chunks {
			w := want{ID: c.ID, Size: c.Size, Type: codec.TypeOf(tensor.DType)}
			if base != "" {
				w.Base = tensorsOf(base)[i].Chunks[j].ID
			}
			req.Wants = append(req.Wants, w)
		}
	}
	return req
}

// newSeries stores three steps, each against the one before. The token "a" sees only the last.
func newSeries(t *testing.T) (m *team, last string) {
	s, model := newStore(t), modeltest.New(1, 0, 1100)
	for i, ref := range []string{"b/run:0", "b/run:1", "a/run:2"} {
		model = model.Tune(uint64(i), 2e-6)
		last = model.Dir(t)
		add(t, s, last, ref)
	}
	return newTeam(t, s), last
}

func TestHostsShareTheCodingOfAChunk(t *testing.T) {
	m, last := newSeries(t)
	pull := func(s *store.Store, ref string) {
		if _, err := m.remote("--read-token-file").Pull(t.Context(), s, ref, Options{}); err != nil {
			t.Error(err)
		}
	}
	hosts := make([]*store.Store, 5)
	for i := range hosts {
		hosts[i] = newStore(t)
		pull(hosts[i], "b/run:0")
	}
	var together gosync.WaitGroup
	for _, s := range hosts[1:] {
		together.Go(func() { pull(s, "a/run:2") })
	}
	together.Wait()
	pull(hosts[0], "a/run:2")
	chunks := len(against(t, m.store, "a/run:2", "").Wants)
	if coded, shared := m.metric("mstore_chunks_coded_total"), m.metric("mstore_chunks_shared_total"); coded != chunks || shared != 4*chunks {
		t.Errorf("of %d chunks, %d are coded and %d shared", chunks, coded, shared)
	}
	for _, s := range hosts {
		wantRestores(t, s, "a/run:2", last)
	}
}

func TestSharedChunksKeepToMethodsAndScopes(t *testing.T) {
	m, _ := newSeries(t)
	req := against(t, m.store, "a/run:2", "b/run:0")
	deltas, err := m.ask("--read-token-file", req)
	if err != nil || deltas[0].Base.IsZero() {
		t.Fatalf("no delta is sent (%v)", err)
	}
	if frames, err := m.ask("a", req); err != nil || !frames[0].Base.IsZero() {
		t.Errorf("a hidden base is used (%v)", err)
	}

	older, method := req, codec.MethodOf(deltas[0].Payload)
	older.Methods = slices.DeleteFunc(slices.Clone(req.Methods), func(m codec.Method) bool { return m == method })
	if frames, err := m.ask("--read-token-file", older); err != nil || codec.MethodOf(frames[0].Payload) == method {
		t.Errorf("a receiver gets a method that it does not read (%v)", err)
	}

	hidden := against(t, m.store, "b/run:1", "")
	_, err = m.ask("--read-token-file", hidden)
	m.must(err)
	if frames, err := m.ask("a", hidden); len(frames) > 0 || !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("%d hidden chunks are sent (%v)", len(frames), err)
	}
}

func TestHostsShareAPredictedChunk(t *testing.T) {
	model, sender := sourceModel(), newStore(t)
	files := model.QuantisedDir(t, modeltest.Q8)
	add(t, sender, files, "copy")
	add(t, sender, model.Dir(t), "source")
	m := newTeam(t, sender)
	var coded []int
	for range 2 {
		host := newStore(t)
		add(t, host, model.Dir(t), "source")
		wantShare(t, "the pull", 0, 0.01)(m.remote("--read-token-file").Pull(t.Context(), host, "copy", Options{}))
		wantRestores(t, host, "copy", files)
		coded = append(coded, m.metric("mstore_chunks_coded_total"))
	}
	if coded[0] == 0 || coded[1] != coded[0] {
		t.Errorf("after each pull, %d chunks have been coded", coded)
	}
}

// With no spare memory a frame is parked, and with no room for results it is made again for each piece.
func TestFramesAreTheSameWithAnyMemory(t *testing.T) {
	s := newStore(t)
	model := modeltest.New(1, 2, 200)
	add(t, s, model.Dir(t), "source")
	add(t, s, model.QuantisedDir(t, modeltest.Q8), "copy")
	add(t, s, model.Tune(1, 2e-4).Dir(t), "tuned")
	req := against(t, s, "tuned", "")
	req.Wants = slices.Concat(req.Wants, against(t, s, "source", "").Wants, against(t, s, "copy", "").Wants)
	for i, w := range req.Wants {
		if copies, _ := derivedCopies(repo.Of(s).View(t.Context()), w.ID, req.Methods); len(copies) > 0 {
			req.Wants[i].Copy = keyOf(&copies[0])
		}
	}
	var want bytes.Buffer
	w := wire.NewWriter(&want)
	if err := errors.Join(writeChunks(t.Context(), w, peerOf(t.Context(), s).send(req)), w.End()); err != nil {
		t.Fatal(err)
	}
	for _, limits := range []budget.Limits{{Stream: 64 << 20, Large: 64 << 20}, {Stream: 600 << 10, Large: 64 << 20}, {Large: 64 << 20}, {Large: 100 << 10}} {
		limits.Small = 8 << 20
		b, got := budget.New(limits), new(bytes.Buffer)
		ctx, lease := b.Open(t.Context())
		w := wire.NewWriter(got)
		err := servedHandler(ctx, repo.Of(s), 0)(ctx, opSend, wire.NewReader(bytes.NewReader(probe{message: req}.body())), w)
		if err := errors.Join(err, w.End()); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
			t.Errorf("with %+v, %d bytes are sent in place of %d (%v)", limits, got.Len(), want.Len(), err)
		}
		lease.Close()
		if now, _ := b.Used(); now != 0 {
			t.Errorf("with %+v, %d bytes stay taken", limits, now)
		}
	}
}

// The readers take nothing at all, so whatever waited for one of them would wait until the server drops it.
func TestStalledReadersHoldNobodyUp(t *testing.T) {
	s, files := newStore(t), modeltest.New(1, 0, 512).Dir(t)
	add(t, s, files, "m")
	url, r := serveWithin(t, s, leastMemory)
	req := against(t, s, "m", "")
	req.Wants = slices.Repeat(req.Wants, 64)
	var stalled []*wire.Reader
	stall := func() error {
		response, err := http.Post(url+transport.Route+opSend, syncType, bytes.NewReader(probe{message: req}.body())) //nolint:bodyclose // at the test's end
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		in := wire.NewReader(response.Body)
		if _, err = in.Data(); err == nil {
			stalled = append(stalled, in)
		}
		return err
	}
	for range 50 { // their buffers would take ten times the pool for streams
		if err := stall(); err != nil {
			t.Fatal(err)
		}
	}
	host := newStore(t)
	if _, err := r.Pull(t.Context(), host, "m", Options{}); err != nil {
		t.Fatal(err)
	}
	wantRestores(t, host, "m", files)

	for err := stall(); !errors.Is(err, budget.ErrBusy); err = stall() {
		if err != nil || len(stalled) > 100 {
			t.Fatalf("%d readers are taken (%v)", len(stalled), err)
		}
	}
	if _, err := r.Push(t.Context(), hash(t, modeltest.New(2, 1, 4).Dir(t)), PushOptions{As: "small"}); err != nil {
		t.Error(err)
	}
	if _, err := r.Pull(t.Context(), host, "small", Options{}); err != nil {
		t.Error(err)
	}
	if err := stalled[len(stalled)-1].Drain(); err != nil {
		t.Errorf("a reader that goes on gets %v", err)
	}
}

func TestUserHearsThatTheServerIsBusy(t *testing.T) {
	b, turns, refused := budget.New(budget.Limits{Waiting: 1}), make(budget.Turns, 1), false
	for name, holdUp := range map[string]func(*budget.Lease) error{
		"waiting": func(l *budget.Lease) error { return l.InTurn(turns, func() error { return nil }) },
		"refused": func(*budget.Lease) error {
			if refused = !refused; refused {
				return budget.ErrBusy
			}
			return nil
		},
	} {
		protocol := transport.NewHTTPServer(func(ctx context.Context, _ string, r *wire.Reader, w *wire.Writer) error {
			_, lease := b.Open(ctx)
			r.Charge(lease)
			if err := holdUp(lease); err != nil {
				return err
			}
			return wire.Send(w, []store.Model{})
		}, link.DefaultStall, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = protocol.Answer(w, r, "") }))
		r, _ := Open(server.URL, RemoteOptions{})
		told := 0
		r.OnBusy(func() {
			told++
			if name == "waiting" {
				turns <- none{}
			}
		})
		if _, err := r.Models(t.Context()); err != nil || told != 1 {
			t.Errorf("%s: told %d times (%v)", name, told, err)
		}
		_ = r.Close()
		server.Close()
	}
}

func TestFollowersHearOfAnotherProcessesAdd(t *testing.T) {
	s := newStore(t)
	first := add(t, s, manyTensors(t, 1), "a/m").Root
	m := newTeam(t, s)
	const followers = 20
	roots := make(chan merkle.ID)
	for range followers {
		r := m.remote("a")
		go func() {
			info, _ := r.Wait(t.Context(), "a/m", first)
			roots <- info.Root
		}()
	}
	for m.metric("mstore_requests_active") <= followers {
		time.Sleep(10 * time.Millisecond)
	}
	other, err := store.Open(t.Context(), repo.Of(s).Location())
	m.must(err)
	defer other.Close()
	second := add(t, other, manyTensors(t, 2), "a/m").Root
	for range followers {
		if root := <-roots; root != second {
			t.Errorf("a follower hears of %s", root.Short())
		}
	}
}

// A pack appears for every 8 MiB of all connections together, so that is all that a killed server can lose.
func TestConnectionsOfAPushFillOnePack(t *testing.T) {
	const streams = 4
	from, to := newStore(t), newStore(t)
	root := add(t, from, modeltest.New(1, 0, 1<<13).Dir(t), "m").Root // 11 MB as it is stored
	req := against(t, from, "m", "")
	ctx := context.WithValue(t.Context(), limitsKey{}, newLimits(repo.Of(to), 0))
	var joined, all gosync.WaitGroup
	joined.Add(streams)
	end := make(chan none)
	for wants := range slices.Chunk(req.Wants, len(req.Wants)/streams) {
		all.Go(func() {
			_, err := peerOf(ctx, to).receive(ctx, receiveRequest{root}, func(ctx context.Context, emit func(*dataFrame) error) error {
				joined.Done()
				joined.Wait()
				defer func() { <-end }()
				return peerOf(ctx, from).send(sendRequest{Wants: wants, Methods: req.Methods})(ctx, emit)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	packs := func() int {
		entries, _ := os.ReadDir(filepath.Join(repo.Of(to).Location(), "packs"))
		return len(entries)
	}
	for began := time.Now(); packs() == 0 && time.Since(began) < time.Minute; {
		time.Sleep(10 * time.Millisecond)
	}
	early := packs()
	close(end)
	all.Wait()
	if early != 1 || packs() > 1+streams {
		t.Errorf("%d packs appear while the push lasts, and %d in all", early, packs())
	}
	for _, w := range req.Wants {
		if held, err := repo.Of(to).View(ctx).Holds(merkle.KindChunk, w.ID); !held {
			t.Errorf("chunk %s is lost (%v)", w.ID.Short(), err)
		}
	}
}
