package transport

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/net/wire"
)

// checksum answers with the CRC of a request's data, and refuses the op "full" after one frame.
func checksum(_ context.Context, op string, r *wire.Reader, w *wire.Writer) error {
	sum := crc32.NewIEEE()
	for {
		data, err := r.Data()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken link
			return wire.Send(w, sum.Sum32())
		} else if err != nil {
			return err
		} else if op == "full" {
			return errors.New("the disk is full")
		}
		_, _ = sum.Write(data)
	}
}

// behindProxy limits a body and holds all of it back, as nginx does, and asks its servers in turn.
func behindProxy(t *testing.T, limit int64, servers int) Transport {
	var upstream []*HTTPServer
	for range servers {
		upstream = append(upstream, NewHTTPServer(checksum, time.Minute, 4))
		t.Cleanup(upstream[len(upstream)-1].Close)
	}
	var requests atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if int64(len(body)) > limit {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.Header.Del("Connection")
		_ = upstream[int(requests.Add(1))%servers].Answer(w, r, strings.TrimPrefix(r.URL.Path, Route))
	}))
	t.Cleanup(proxy.Close)
	client := HTTP(proxy.URL, "", link.Dialer{})
	t.Cleanup(func() { _ = client.Close() })
	if err := sendData(t, client, "sum", 1); err != nil {
		t.Fatal(err)
	}
	return client
}

func sendData(t *testing.T, client Transport, op string, size int) error {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return Call(t.Context(), client, time.Minute, op, func(w *wire.Writer) error {
		return errors.Join(w.Data(nil, data[:size/8]), w.Data(nil, data[size/8:]))
	}, func(r *wire.Reader) error {
		got, err := wire.Receive[uint32](r)
		if err == nil && got != crc32.ChecksumIEEE(data) {
			t.Errorf("%d bytes arrived changed", size)
		}
		return err
	})
}

func TestRequestsOutgrowAProxysLimit(t *testing.T) {
	const framing = 10
	for _, limit := range []int64{100_000, 1 << 20} {
		client := behindProxy(t, limit, 1)
		for _, size := range []int{firstPart - framing - 1, firstPart - framing, firstPart - framing + 1, 6 << 20} {
			if err := sendData(t, client, "sum", size); err != nil {
				t.Errorf("%d bytes under a limit of %d: %v", size, limit, err)
			}
		}
		if err := sendData(t, client, "full", 6<<20); err == nil || err.Error() != "the disk is full" {
			t.Errorf("a failure in the middle arrives as %v", err)
		}
	}
}

func TestHopelessLimitIsNamedAtOnce(t *testing.T) {
	err := sendData(t, behindProxy(t, 1000, 1), "sum", 1<<20)
	if errors.Is(err, wire.ErrBroken) || !strings.Contains(fault.Hint(err), "client_max_body_size") {
		t.Errorf("got %v, with the hint %q", err, fault.Hint(err))
	}
}

func TestServersInTurnGetWholeRequests(t *testing.T) {
	client := behindProxy(t, 1<<30, 2)
	if err := sendData(t, client, "sum", 1<<20); !errors.Is(err, wire.ErrBroken) {
		t.Fatalf("the first try ends with %v", err)
	}
	if err := sendData(t, client, "sum", 1<<20); err != nil {
		t.Errorf("the second ends with %v", err)
	}
}

func TestReplyWaitsForTheBodyOnlyBehindAProxy(t *testing.T) {
	for name, c := range map[string]struct {
		header http.Header
		early  bool
	}{
		"direct":                {http.Header{directHeader: {"1"}, "Connection": {directHeader}}, true},
		"direct, first release": {http.Header{}, true},
		"nginx":                 {http.Header{directHeader: {"1"}}, false},
		"Caddy":                 {http.Header{"X-Forwarded-For": {"127.0.0.1"}}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := httptest.NewRecorder()
			var early atomic.Bool
			var written atomic.Int64
			body, sent := io.Pipe()
			go func() {
				for range 10 {
					time.Sleep(700 * time.Millisecond)
					_, _ = sent.Write([]byte{'D', 1, 0})
				}
				early.Store(written.Load() > 0)
				_, _ = sent.Write([]byte{'Z', 0})
				_ = sent.Close()
			}()
			r := httptest.NewRequest(http.MethodPost, Route+"sum", body)
			r.Header = c.header
			r.Header.Set("Content-Type", contentType)
			err := NewHTTPServer(checksum, time.Minute, 1).Answer(countingWriter{w, &written}, r, "sum")
			if err != nil || early.Load() != c.early || wire.NewReader(w.Body).Drain() != nil {
				t.Errorf("%s: an early reply is %v (%v)", name, early.Load(), err)
			}
		})
	}
}

type countingWriter struct {
	*httptest.ResponseRecorder
	written *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.written.Add(int64(len(p)))
	return w.ResponseRecorder.Write(p)
}

func TestAbandonedUploadsAreBoundedAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := NewHTTPServer(checksum, time.Minute, 1)
		defer server.Close()
		begin := func(id string) int {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, Route+"sum", strings.NewReader("D"))
			r.Header = http.Header{"Content-Type": {contentType}, partHeader: {id + " 0 more"}}
			_ = server.Answer(w, r, "sum")
			return w.Code
		}
		if begin("a") != http.StatusNoContent || begin("b") == http.StatusNoContent {
			t.Error("the limit of one upload does not hold")
		}
		time.Sleep(2 * time.Minute)
		if begin("b") != http.StatusNoContent {
			t.Error("an abandoned upload keeps its place")
		}
	})
}

func FuzzPartHeader(f *testing.F) {
	f.Add("ID 1024 more")
	f.Fuzz(func(t *testing.T, header string) {
		p, ok := parsePart(header)
		if ok && (p.offset < 0 || len(p.id) > 64 || p.id == "" && !p.last) {
			t.Fatalf("%q is taken as %+v", header, p)
		}
	})
}

// Go's reverse proxy, which Caddy builds on, cuts a reply short if that begins before its last read of the request.
func TestRepliesGetThroughAProxyThatIsSlowToSeeTheEnd(t *testing.T) {
	server := NewHTTPServer(checksum, time.Minute, 4)
	t.Cleanup(server.Close)
	var proxySawTheEnd atomic.Bool
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = server.Answer(w, r, "sum")
		if !proxySawTheEnd.Load() && !strings.HasSuffix(r.Header.Get(partHeader), "more") {
			t.Error("the reply came before the proxy had finished reading")
		}
	}))
	t.Cleanup(upstream.Close)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", upstream.Listener.Addr().String()
		r.SetXForwarded()
		proxySawTheEnd.Store(r.Out.Body == nil)
		if r.Out.Body == nil {
			return
		}
		r.Out.Body = io.NopCloser(io.MultiReader(r.Out.Body, readerFunc(func([]byte) (int, error) {
			time.Sleep(50 * time.Millisecond)
			proxySawTheEnd.Store(true)
			return 0, io.EOF
		})))
	}})
	t.Cleanup(proxy.Close)
	client := HTTP(proxy.URL, "", link.Dialer{})
	t.Cleanup(func() { _ = client.Close() })
	for _, size := range []int{20_000, 20_000, 20_000, 700_000, 3_000_000} {
		if err := sendData(t, client, "sum", size); err != nil {
			t.Fatal(err)
		}
	}
}
