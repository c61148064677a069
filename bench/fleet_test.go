//go:build linux

package bench

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	gosync "sync"
	"sync/atomic"
	"testing"
	"time"

	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// linkStore returns a copy of a store that shares its packs.
func linkStore(b *testing.B, from string) string {
	to := b.TempDir()
	must(0, fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(to, path), 0o777)
		case strings.HasPrefix(path, "packs/"):
			return os.Link(filepath.Join(from, path), filepath.Join(to, path))
		}
		return os.WriteFile(filepath.Join(to, path), must(os.ReadFile(filepath.Join(from, path))), 0o666)
	}))
	return to
}

// pullInto pulls ref into the store in dir, and returns the bytes that moved.
func pullInto(b *testing.B, location, dir, ref string) int64 {
	s, remote := must(store.Open(b.Context(), dir)), must(sync.Open(location, sync.RemoteOptions{}))
	defer s.Close()
	defer remote.Close()
	return must(remote.Pull(b.Context(), s, ref, sync.Options{})).IncrementalSyncBytes
}

// BenchmarkFleetPulls has 64 hosts pull one step of a run of 17 MB. It reports the server's CPU time for one host, and for
// all. What sending costs is taken from a second round, which finds everything coded. What is
// allowed is that, and twice what one host's coding takes.
func BenchmarkFleetPulls(b *testing.B) {
	const hosts, steps = 64, 24
	s, r, files := newStore(b), newRun(0.9), b.TempDir()
	var size int64
	for step := range steps {
		must(0, r.Save(files, "BF16"))
		size = must(s.Add(b.Context(), files, fmt.Sprint("run:", step), store.AddOptions{})).LogicalBytes
		r.step()
	}
	served := repo.Of(s).Location()
	// The first step that a follower cannot be sent as it is stored is a skip delta.
	skip, probe, follower := 0, startFleetServer(b, served), b.TempDir()
	for ; probe.metric("mstore_chunks_coded_total") == 0 && skip < steps; skip++ {
		pullInto(b, probe.URL, follower, fmt.Sprint("run:", skip))
	}
	for _, c := range []struct {
		name       string
		have, want int
		atOnce     int
	}{
		{"next", 4, 5, hosts}, {"behind", 5, 10, hosts}, {"behind-in-turn", 5, 10, 1}, {"skip", skip - 2, skip - 1, hosts}, {"new", -1, 10, 16},
	} {
		b.Run(c.name, func(b *testing.B) {
			template := b.TempDir()
			if c.have >= 0 {
				pullInto(b, served, template, fmt.Sprint("run:", c.have))
			}
			var sent atomic.Int64
			round := func(server *fleetServer, hosts int) float64 {
				var all gosync.WaitGroup
				turns := make(chan struct{}, c.atOnce)
				sent.Store(0)
				return server.cpu(func() {
					for range hosts {
						dir := linkStore(b, template)
						all.Go(func() {
							turns <- struct{}{}
							sent.Add(pullInto(b, server.URL, dir, fmt.Sprint("run:", c.want)))
							must(0, os.RemoveAll(dir))
							<-turns
						})
					}
					all.Wait()
				})
			}
			single, fleet := startFleetServer(b, served), startFleetServer(b, served)
			one, first, again := round(single, 1), round(fleet, hosts), round(fleet, hosts)
			b.ReportMetric(1000*one, "one-CPU-ms")
			b.ReportMetric(1000*first, "all-CPU-ms")
			b.ReportMetric(1000*again/hosts, "sending-CPU-ms/host")
			b.ReportMetric(again/float64(sent.Load())*1e9, "sending-CPU-s/GB")
			b.ReportMetric(100*float64(sent.Load())/hosts/float64(size), "%sent")
			if coded := single.metric("mstore_chunks_coded_total"); coded > 0 {
				b.ReportMetric(first/(2*(one-again/hosts)+again), "all/allowed")
				b.ReportMetric(fleet.metric("mstore_chunks_coded_total")/coded, "coded-chunks-ratio")
			}
		})
	}
}

// BenchmarkFleetFollowers has 1,000 followers wait for one model, each with a token that the server must watch. It reports the
// server's load, and how long the last takes to hear of another process's add. The load is that over the 20 s between two
// signs of life, and what their first requests cost, spread over the two minutes after which each asks again.
func BenchmarkFleetFollowers(b *testing.B) {
	const followers = 1000
	s, tokens := newStore(b), filepath.Join(b.TempDir(), "tokens.json")
	root := must(s.Add(b.Context(), modeltest.New(1, 1, 4).Dir(b), "m", store.AddOptions{})).Root
	_, token := mstore(b, "token", "create", "fleet", "--read", "*", "--tokens", tokens, "-q")
	server := startFleetServer(b, repo.Of(s).Location(), "--tokens", tokens)
	var all gosync.WaitGroup
	asking := server.cpu(func() {
		for range followers {
			remote := must(sync.Open(server.URL, sync.RemoteOptions{Token: strings.TrimSpace(string(token))}))
			b.Cleanup(func() { _ = remote.Close() })
			all.Go(func() { must(remote.Wait(b.Context(), "m", root)) })
			time.Sleep(2 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
	})
	b.ReportMetric(server.cpu(func() { time.Sleep(20 * time.Second) })/20+asking/120, "idle-cores")
	must(s.Add(b.Context(), modeltest.New(2, 1, 4).Dir(b), "m", store.AddOptions{}))
	b.ReportMetric(1000*server.cpu(func() { b.ReportMetric(1000*seconds(all.Wait), "waking-ms") }), "waking-CPU-ms")
}

// BenchmarkKilledServer kills a server at several points of a push at 40 MB/s, and reports how much is sent twice.
func BenchmarkKilledServer(b *testing.B) {
	s := newStore(b)
	must(s.Add(b.Context(), modeltest.New(1, 46, 4096).Dir(b), "m", store.AddOptions{}))
	// push returns the share that had left the client when the server was killed, or else the bytes that it sent.
	push := func(dir string, killAt float64) (share float64, sent int64) {
		server := startFleetServer(b, dir)
		defer server.kill()
		remote := must(sync.Open(server.URL, sync.RemoteOptions{BWLimit: 40e6}))
		defer remote.Close()
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		var opts sync.PushOptions
		opts.Progress = func(_ string, done, total int64) {
			if ctx.Err() == nil && float64(done) > killAt*float64(total) {
				server.kill()
				cancel()
				share = float64(done) / float64(total)
			}
		}
		report, err := remote.Push(ctx, must(s.Version(b.Context(), "m")), opts)
		if share > 0 {
			return share, 0
		}
		return 0, must(report, err).IncrementalSyncBytes
	}
	dir := b.TempDir()
	_, whole := push(dir, 1)
	b.ReportMetric(float64(whole)/(1<<20)/float64(len(must(os.ReadDir(filepath.Join(dir, "packs"))))), "MiB/pack")
	var twice []float64
	for _, at := range []float64{0.24, 0.41, 0.48, 0.67, 0.74} {
		must(0, os.RemoveAll(dir))
		share, _ := push(dir, at)
		_, rest := push(dir, 1)
		twice = append(twice, (share*float64(whole)+float64(rest-whole))/(1<<20))
	}
	b.ReportMetric(median(twice), "median-MiB-twice")
	b.ReportMetric(slices.Max(twice), "most-MiB-twice")
}
