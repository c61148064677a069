package bench

import (
	"context"
	"testing"
	"time"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// BenchmarkDelay pulls a model for 10 s over HTTP, with and without 100 ms of
// delay each way. It reports the share of the speed that is kept.
func BenchmarkDelay(b *testing.B) {
	s := newStore(b)
	added := must(s.Add(b.Context(), modeltest.New(1, 23, 16384).Dir(b), "m", store.AddOptions{}))
	listener := conformance.Listen(b)
	server := must(sync.NewServer(b.Context(), s, listener, sync.ServerOptions{}))
	ctx, stop := context.WithCancel(b.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx) }()
	link := conformance.NewProxy(b, listener.Addr().String())
	pull := func(delay time.Duration) float64 {
		link.Delay.Store(int64(delay))
		remote := must(sync.Open("http://"+link.Addr, sync.RemoteOptions{BWLimit: added.StoredBytes / 10}))
		defer remote.Close()
		return seconds(func() { must(remote.Pull(ctx, newStore(b), "m", sync.Options{})) })
	}
	b.ReportMetric(100*pull(0)/pull(100*time.Millisecond), "%kept")
	stop()
	must(0, <-served)
}
