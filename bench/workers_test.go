package bench

import (
	"runtime"
	"testing"
	"time"

	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// slowStore is on a disk that takes 5 ms for each call, and moves 20 MB/s for each caller, however many there are.
func slowStore(b *testing.B) *store.Store {
	dir := b.TempDir()
	s := repo.As[store.Store](must(repo.OpenBackend(b.Context(), dir, backend.NewInterceptedFolder(dir, func(s backend.Step, do func() error) error {
		time.Sleep(5*time.Millisecond + time.Duration(len(s.Data))*time.Second/20e6)
		return do()
	}))))
	b.Cleanup(func() { must(0, s.Close()) })
	return s
}

// BenchmarkManyWorkers shows what is serial, on any number of cores. Over a slow disk the workers
// mostly wait, so a command that shares all its work is 16 times as fast with 16 of them.
func BenchmarkManyWorkers(b *testing.B) {
	ctx, model := b.Context(), modeltest.New(1, 96, 2048)
	base, tune := model.Dir(b), model.Tune(1, 2e-4).Dir(b)
	here := newStore(b)
	must(here.Add(ctx, base, "base", store.AddOptions{}))
	must(here.Add(ctx, tune, "tune", store.AddOptions{}))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	took := map[string]map[int]float64{}
	for _, workers := range []int{1, 16} {
		runtime.GOMAXPROCS(16)
		s, far := slowStore(b), slowStore(b)
		must(s.Add(ctx, base, "base", store.AddOptions{}))
		must(far.Add(ctx, base, "base", store.AddOptions{}))
		runtime.GOMAXPROCS(workers)
		address, stop := serveInProcess(b, far, sync.ServerOptions{})
		remote := must(sync.Open(address, sync.RemoteOptions{}))
		measure := func(command string, do func()) {
			if took[command] == nil {
				took[command] = map[int]float64{}
			}
			took[command][workers] = seconds(do)
		}
		measure("add", func() { must(s.Add(ctx, tune, "tune", store.AddOptions{})) })
		measure("checkout", func() { must(must(s.Version(ctx, "tune")).Checkout(b.TempDir(), store.CheckoutOptions{})) })
		measure("verify", func() { must(s.Verify(ctx, "tune", store.VerifyOptions{})) })
		measure("push", func() { must(remote.Push(ctx, must(here.Version(ctx, "tune")), sync.PushOptions{})) })
		must(0, remote.Close())
		stop()
	}
	for command, by := range took {
		b.ReportMetric(by[1]/by[16], command+"-speedup")
	}
}
