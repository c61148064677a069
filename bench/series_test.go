package bench

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

func TestMain(m *testing.M) { modeltest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStore(b *testing.B) *store.Store {
	s := must(store.Open(b.Context(), filepath.Join(b.TempDir(), "store")))
	b.Cleanup(func() { _ = s.Close() })
	return s
}

func seconds(do func()) float64 {
	began := time.Now()
	do()
	return time.Since(began).Seconds()
}

// A run is F32 weights that drift, as under an optimiser with momentum.
type run struct {
	modeltest.Model
	velocity [][]float32
	momentum float32
	noise    []float32
	rng      *rand.Rand
}

func newRun(momentum float32) *run {
	r := &run{Model: modeltest.New(1, 14, 1024), momentum: momentum, rng: rand.New(rand.NewPCG(1, 2))}
	// Like a step of a real run, this changes about 1.2% of the BF16 values.
	r.noise = modeltest.New(2, 0, 2048)[0].Values
	for _, t := range r.Model {
		r.velocity = append(r.velocity, slices.Clone(r.noise[r.rng.IntN(len(r.noise)/2):][:len(t.Values)]))
	}
	return r
}

func (r *run) step() {
	const rate = 1.6e-5
	fresh := float32(math.Sqrt(float64(1 - r.momentum*r.momentum)))
	for i, t := range r.Model {
		noise, velocity := r.noise[r.rng.IntN(len(r.noise)/2):], r.velocity[i]
		for j := range t.Values {
			velocity[j] = r.momentum*velocity[j] + fresh*noise[j]
			t.Values[j] += rate * velocity[j]
		}
	}
}

// BenchmarkSeries stores 1,000 training steps. It reports the slowest add and
// checkout against the first step's, and the stored bytes against the sum of the
// single-step deltas. A momentum of 0 is a random walk, and of 1 a steady drift.
func BenchmarkSeries(b *testing.B) {
	const steps = 1000
	for _, momentum := range []float32{0, 0.9, 1} {
		b.Run(fmt.Sprint("momentum=", momentum), func(b *testing.B) {
			ctx, s, r, dir := b.Context(), newStore(b), newRun(momentum), b.TempDir()
			var adds, checkouts []float64
			var stored, singles int64
			var previous *store.Version
			for step := range steps + 1 {
				files, ref := filepath.Join(dir, fmt.Sprint(step%2)), fmt.Sprint("run:", step)
				if err := r.Save(files, "BF16"); err != nil {
					b.Fatal(err)
				}
				var added *store.Added
				adds = append(adds, seconds(func() { added = must(s.Add(ctx, files, ref, store.AddOptions{})) }))
				v := must(store.Hash(ctx, files, store.ReadOptions{}))
				if previous != nil {
					stored += added.StoredBytes
					singles += must(sync.Estimate(ctx, v, previous, sync.Options{Exact: true})).IncrementalSyncBytes
				}
				previous = v
				r.step()
			}
			checkout := func(step int) float64 {
				out := filepath.Join(dir, "out")
				defer os.RemoveAll(out)
				return seconds(func() { must(must(s.Version(ctx, fmt.Sprint("run:", step))).Checkout(out, store.CheckoutOptions{})) })
			}
			order := make([]int, steps+1)
			for step := range order {
				order[step], checkouts = step, append(checkouts, checkout(step))
			}
			// The slowest of a thousand single times is mostly noise, so the suspects are timed again beside the first.
			slices.SortFunc(order, func(x, y int) int { return cmp.Compare(checkouts[y], checkouts[x]) })
			slowest := 0.0
			for _, step := range order[:20] {
				var ratios []float64
				for range 7 {
					ratios = append(ratios, checkout(step)/checkout(0))
				}
				slowest = max(slowest, median(ratios))
			}
			b.ReportMetric(slices.Max(adds)/adds[0], "slowest/first-add")
			b.ReportMetric(slices.Sorted(slices.Values(adds))[steps*99/100]/adds[0], "p99/first-add")
			b.ReportMetric(slowest, "slowest/first-checkout")
			b.ReportMetric(float64(stored)/float64(singles), "stored/singles")
			b.ReportMetric(100*float64(singles)/steps/float64(previous.LogicalBytes), "%/single")
		})
	}
}
