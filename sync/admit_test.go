package sync

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	gosync "sync"
	"testing"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/merkle"
	"mstore/store"
)

// leastMemory leaves a server's requests what they get at the least: 8 MiB, 32 MiB and 64 MiB by class.
const leastMemory, leastPools = 1, 104 << 20

func serveWithin(t *testing.T, s *store.Store, memory int64) (url string, r *Remote) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, err := NewServer(t.Context(), s, listener, ServerOptions{Memory: memory})
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- server.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	url = "http://" + listener.Addr().String()
	r, _ = Open(url, RemoteOptions{})
	t.Cleanup(func() { _ = r.Close() })
	return url, r
}

func reservedPeak(t *testing.T, url string) int64 {
	response, err := http.Get(url + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	peak, _ := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^mstore_reserved_peak_bytes (.*)`).FindSubmatch(text)[1]), 64)
	return int64(peak)
}

// heapGrowth returns the most by which the live heap grew during do, as the collector saw it.
func heapGrowth(do func()) int64 {
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	live := func() int64 {
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	runtime.GC()
	before, peak, done := live(), int64(0), make(chan none)
	go func() {
		defer close(done)
		do()
	}()
	for {
		select {
		case <-done:
			return peak - before
		case <-time.After(time.Millisecond):
			peak = max(peak, live())
		}
	}
}

// Each request is 100 kB on the wire and about 12 MB once decoded, so all of them would take 480 MB.
func TestGreedyClientsStayWithinTheBudget(t *testing.T) {
	url, r := serveWithin(t, newStore(t), leastMemory)
	req := struct {
		Wants   []*want `cbor:"1,keyasint"`
		Padding []byte  `cbor:"99,keyasint"`
	}{make([]*want, 150_000), make([]byte, 2<<20)}
	for i := range 2000 {
		id := merkle.Sum([]byte(strconv.Itoa(i)))
		copy(req.Padding[i*len(id):], id[:])
	}
	var body bytes.Buffer
	w := wire.NewWriter(&body)
	if err := errors.Join(wire.Send(w, req), w.End()); err != nil {
		t.Fatal(err)
	}
	grown := heapGrowth(func() {
		var all gosync.WaitGroup
		for range 40 {
			all.Go(func() {
				response, err := http.Post(url+transport.Route+opSend, "application/vnd.mstore.sync", bytes.NewReader(body.Bytes()))
				if err != nil {
					t.Error(err)
					return
				}
				defer response.Body.Close()
				if err := wire.NewReader(response.Body).Drain(); !errors.Is(err, store.ErrCorrupt) && !errors.Is(err, budget.ErrBusy) {
					t.Errorf("a request for nothing gives %v", err)
				}
			})
		}
		if _, err := r.Models(t.Context()); err != nil {
			t.Error(err)
		}
		all.Wait()
	})
	http.DefaultClient.CloseIdleConnections()
	if peak := reservedPeak(t, url); peak < 20<<20 || peak > leastPools || grown > leastPools {
		t.Errorf("the requests reserved %d bytes at once, and the heap grew by %d", peak, grown)
	}
}

func TestWhatCanNeverFitIsRefusedWithAHint(t *testing.T) {
	s := newStore(t)
	_, r := serveWithin(t, s, leastMemory)
	// Three nodes that list 2^24 chunks.
	n := &merkle.Node{Kind: merkle.KindFile, Entries: slices.Repeat([]merkle.Entry{{Kind: merkle.KindChunk, Size: 1}}, 256)}
	nodes := merkle.NodeMap{n.ID(): n}
	for height := range uint8(2) {
		page := merkle.Entry{Kind: merkle.KindFile, Size: 256 << (8 * height), ID: n.ID()}
		n = &merkle.Node{Kind: merkle.KindFile, Height: height + 1, Entries: slices.Repeat([]merkle.Entry{page}, 256)}
		nodes[n.ID()] = n
	}
	_, commitErr := opCommit.ask(t.Context(), r.endpoint(), commitRequest{Offer: offer{Root: n.ID(), Name: "m"}, Nodes: encodeNodes(nodes)})
	root := add(t, s, manyTensors(t, 200), "m").Root
	_, nodesErr := opNodes.ask(t.Context(), r.endpoint(), idList{slices.Repeat([]merkle.ID{root}, 150_000)})
	_, longErr := opResolve.ask(t.Context(), r.endpoint(), resolveRequest{strings.Repeat("a", 8<<20)})
	for what, err := range map[string]error{"a tree": commitErr, "a reply": nodesErr, "a message": longErr} {
		if !strings.Contains(fault.Hint(err), "--memory") {
			t.Errorf("%s that is too large gives %.200v", what, err)
		}
	}
}

// manyTensors returns a folder with n tiny tensors, all different.
func manyTensors(t *testing.T, n int) string {
	var entries []string
	var data []byte
	for i := range n {
		entries = append(entries, fmt.Sprintf(`"model.layers.%d.experts.%d.weight":{"dtype":"I64","shape":[1],"data_offsets":[%d,%d]}`, i/500, i%500, 8*i, 8*i+8))
		data = binary.LittleEndian.AppendUint64(data, uint64(i))
	}
	header, dir := "{"+strings.Join(entries, ",")+"}", t.TempDir()
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), data)
	if err := os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o666); err != nil {
		t.Fatal(err)
	}
	return dir
}

// The tree's cost is in proportion to the tensors. The default budget gives one request
// over 1,600 MiB, or 25 times what this server gives it. The chunks outnumber what one writer takes.
func TestDefaultBudgetHasRoomFor250000Tensors(t *testing.T) {
	s := newStore(t)
	_, r := serveWithin(t, s, leastMemory)
	v, err := store.Hash(t.Context(), manyTensors(t, 250_000/25), store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := r.Push(t.Context(), v, PushOptions{As: "m"}); err != nil {
		t.Fatal(err)
	}
	verdict, err := s.Verify(t.Context(), "m", store.VerifyOptions{})
	if err != nil || !verdict.OK {
		t.Fatalf("the store is %+v (%v)", verdict, err)
	}
}

func TestWaitsBeyondTheLimitAreToldToAskLater(t *testing.T) {
	s := newStore(t)
	root := add(t, s, manyTensors(t, 1), "m").Root
	ctx := context.WithValue(t.Context(), limitsKey{}, newLimits(repo.Of(s), 0))
	if news, err := peerOf(ctx, s).waitIfRoom(ctx, waitRequest{Ref: "m", Patient: true}); err != nil || news.Root != root {
		t.Errorf("with news: %+v, %v", news, err)
	}
	if _, err := peerOf(ctx, s).waitIfRoom(ctx, waitRequest{Ref: "m", Have: root, Patient: true}); !errors.Is(err, budget.ErrBusy) {
		t.Errorf("with none: %v", err)
	}
}

func TestClientAsksABusyServerAgain(t *testing.T) {
	r, refusals := newRemote("busy", RemoteOptions{}), 1
	r.transport = transport.Local(func(_ context.Context, _ string, _ *wire.Reader, w *wire.Writer) error {
		refusals--
		if refusals >= 0 {
			return budget.ErrBusy
		}
		return wire.Send(w, store.Removed{Kept: 7})
	}, r.gauge)
	defer r.Close()
	// A removal is never repeated after a broken link.
	if removed, err := r.Remove(t.Context(), []string{"m"}, store.RemoveOptions{}); err != nil || removed.Kept != 7 {
		t.Errorf("got %+v, %v", removed, err)
	}
}
