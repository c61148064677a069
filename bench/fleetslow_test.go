//go:build linux

package bench

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	gosync "sync"
	"sync/atomic"
	"testing"
	"time"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
)

// sendRequestFor returns the body of the request `send` for all of a version's tensors.
func sendRequestFor(v *store.Version) []byte {
	type want struct {
		ID   merkle.ID  `cbor:"1,keyasint"`
		Size int        `cbor:"2,keyasint"`
		Type codec.Type `cbor:"3,keyasint"`
	}
	req := struct {
		Wants   []want         `cbor:"1,keyasint"`
		Methods []codec.Method `cbor:"2,keyasint"`
	}{Methods: chunk.MethodsOf(chunk.Format)}
	for _, t := range must(merkle.Load(repo.Unwrap(v).Source, v.Root)).Sets[0].Tensors {
		for _, c := range t.Chunks {
			req.Wants = append(req.Wants, want{c.ID, c.Size, codec.TypeOf(t.DType)})
		}
	}
	var body bytes.Buffer
	w := wire.NewWriter(&body)
	must(0, errors.Join(wire.Send(w, req), w.End()))
	return body.Bytes()
}

// readSlowly takes 16 kB a second of the reply to a request, and asks again a little after each that ends.
func readSlowly(ctx context.Context, request func() *http.Request, read *atomic.Int64) {
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			err = conn.(*net.TCPConn).SetReadBuffer(64 << 10) // loopback would take megabytes
		}
		return conn, err
	}}}
	defer client.CloseIdleConnections()
	for ctx.Err() == nil {
		if response, err := client.Do(request().WithContext(ctx)); err == nil {
			for err == nil {
				var n int64
				n, err = io.CopyN(io.Discard, response.Body, 16<<10)
				read.Add(n)
				_, _ = work.Receive(ctx, time.After(time.Second))
			}
			_ = response.Body.Close()
		}
		_, _ = work.Receive(ctx, time.After(5*time.Second))
	}
}

// BenchmarkSlowReaders times small requests beside slow readers, against their times on the idle server. The budget is the default.
// A crowd has more readers than the server has connections.
func BenchmarkSlowReaders(b *testing.B) {
	s := newStore(b)
	must(s.Add(b.Context(), modeltest.New(1, 6, 4096).Dir(b), "m", store.AddOptions{}))
	body := sendRequestFor(must(s.Version(b.Context(), "m")))
	var seed uint64
	for _, c := range []struct {
		name             string
		pulls, downloads int
	}{{"pulls", 1000, 0}, {"downloads", 0, 1000}, {"crowd", 1600, 500}} {
		b.Run(c.name, func(b *testing.B) {
			server, files, here := startFleetServer(b, repo.Of(s).Location()), b.TempDir(), filepath.Join(b.TempDir(), "here")
			small := func() map[string][]float64 {
				times := map[string][]float64{}
				for range 15 {
					seed++
					must(0, modeltest.New(1<<40+seed, 1, 4).Save(files, "BF16"))
					ls, _ := mstore(b, "--store", here, "ls", "--remote", server.URL)
					push, _ := mstore(b, "--store", here, "-q", "push", server.URL, files, "--as", "small")
					config := seconds(func() { server.get("/m/resolve/main/config.json") })
					for what, took := range map[string]float64{"ls": ls, "push": push, "config": config} {
						times[what] = append(times[what], took)
					}
					time.Sleep(100 * time.Millisecond)
				}
				return times
			}
			idle := small()

			ctx, stop := context.WithCancel(b.Context())
			var readers gosync.WaitGroup
			defer readers.Wait()
			defer stop()
			var read atomic.Int64
			for i := range c.pulls + c.downloads {
				readers.Go(func() {
					readSlowly(ctx, func() *http.Request {
						if i < c.downloads {
							return must(http.NewRequest(http.MethodGet, server.URL+"/m/resolve/main/model.safetensors", nil))
						}
						req := must(http.NewRequest(http.MethodPost, server.URL+transport.Route+"send", bytes.NewReader(body)))
						req.Header.Set("Content-Type", "application/vnd.mstore.sync")
						return req
					}, &read)
				})
				time.Sleep(time.Millisecond)
			}
			time.Sleep(4 * time.Second)
			var loaded map[string][]float64
			var took float64
			read.Store(0)
			cpu := server.cpu(func() { took = seconds(func() { loaded = small() }) })
			b.ReportMetric(cpu/took, "server-cores")
			b.ReportMetric(float64(read.Load())/(16<<10)/took, "readers-fed")
			b.ReportMetric(server.metric("process_resident_memory_bytes")/(1<<20), "server-MiB")
			for _, what := range slices.Sorted(maps.Keys(loaded)) {
				b.ReportMetric(median(loaded[what])/median(idle[what]), what+"-ratio")
				b.ReportMetric(1000*slices.Max(loaded[what]), what+"-slowest-ms")
			}
		})
	}
}
