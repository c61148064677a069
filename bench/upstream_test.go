package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"mstore/internal/net/link"
	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// BenchmarkColdFetch downloads 200 MB of weights from a hub over a link of 40 MB/s: directly, and
// through a cache that has nothing. It reports the ratio of the times, and that for a warm cache.
func BenchmarkColdFetch(b *testing.B) {
	const bytesPerSecond = 40e6
	origin := newStore(b)
	must(origin.Add(b.Context(), modeltest.New(1, 10, 16384).Dir(b), "org/m", store.AddOptions{}))
	originURL, stopOrigin := serveInProcess(b, origin, sync.ServerOptions{})
	defer stopOrigin()

	// Without the sync protocol, the server is a hub like any other.
	slow := httputil.NewSingleHostReverseProxy(must(url.Parse(originURL)))
	via := link.Dialer{Gauge: link.NewGauge(bytesPerSecond)}
	slow.Transport = via.Transport(via.Dial, 8)
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/sync/") {
			http.NotFound(w, r)
			return
		}
		slow.ServeHTTP(w, r)
	}))
	defer hub.Close()

	// As Hugging Face's clients do, it asks for the head first.
	download := func(endpoint string) float64 {
		return seconds(func() {
			address := endpoint + "/org/m/resolve/main/model.safetensors"
			head := must(http.Head(address))
			must(0, head.Body.Close())
			response := must(http.Get(address))
			defer response.Body.Close()
			if got := must(io.Copy(io.Discard, response.Body)); response.StatusCode != http.StatusOK || got != head.ContentLength {
				b.Fatalf("%s: %d of %d bytes", response.Status, got, head.ContentLength)
			}
		})
	}
	cached, opts := newStore(b), sync.ServerOptions{Upstream: &sync.UpstreamOptions{URL: hub.URL}}
	direct := download(hub.URL)
	cacheURL, stop := serveInProcess(b, cached, opts)
	b.ReportMetric(download(cacheURL)/direct, "cold/direct")
	stop() // it stores what has arrived
	cacheURL, stop = serveInProcess(b, cached, opts)
	defer stop()
	b.ReportMetric(download(cacheURL)/direct, "warm/direct")
}

func serveInProcess(b *testing.B, s *store.Store, opts sync.ServerOptions) (address string, stop func()) {
	listener := conformance.Listen(b)
	server := must(sync.NewServer(b.Context(), s, listener, opts))
	ctx, cancel := context.WithCancel(b.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx) }()
	return "http://" + listener.Addr().String(), func() {
		cancel()
		must(0, <-served)
	}
}
