package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mstore/internal/repo"
	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// BenchmarkWebPages times each page on a store of 1,000 versions, from a server that has just started:
// until it first arrives, until it lacks nothing, and once more.
func BenchmarkWebPages(b *testing.B) {
	s, m, dir := newStore(b), modeltest.New(1, 4, 8), b.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, "README.md"), []byte(strings.Repeat("## A card\n\nWith *some* text.\n\n", 300)), 0o666))
	for i := range 1000 {
		m = m.Tune(uint64(i), 2e-5)
		must(0, m.Save(dir, "BF16"))
		labels := map[string]string{"loss": fmt.Sprint(1 / float64(1+i))}
		must(s.Add(b.Context(), dir, fmt.Sprint("run:step-", i), store.AddOptions{Labels: labels}))
	}
	for name, page := range map[string]string{
		"overview": "/", "model": "/-/model?name=run", "version": "/-/version?ref=run:step-512",
		"file": "/-/file?ref=run&path=README.md", "diff": "/-/diff?a=run:step-0&b=run", "mistake": "/-/diff?a=run:stp-500&b=run",
	} {
		fresh, listener := must(store.Open(b.Context(), repo.Of(s).Location())), conformance.Listen(b)
		server := must(sync.NewServer(b.Context(), fresh, listener, sync.ServerOptions{}))
		ctx, stop := context.WithCancel(b.Context())
		served := make(chan error)
		go func() { served <- server.Serve(ctx) }()
		var waiting bool
		get := func() {
			response := must(http.Get("http://" + listener.Addr().String() + page))
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK && name != "mistake" {
				b.Fatalf("%s: %s", page, response.Status)
			}
			waiting = bytes.Contains(must(io.ReadAll(response.Body)), []byte(`<div id="pending"`))
		}
		first := seconds(get)
		whole := first
		for waiting {
			whole += seconds(get)
		}
		b.ReportMetric(1000*first, name+"-first-ms")
		b.ReportMetric(1000*whole, name+"-whole-ms")
		b.ReportMetric(1000*seconds(get), name+"-again-ms")
		stop()
		must(0, <-served)
		must(0, fresh.Close())
	}
}
