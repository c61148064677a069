package bench

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
	"mstore/store"
	"mstore/sync"
)

// mstore runs the binary that `make scale` puts on the PATH, and returns its seconds and its output.
func mstore(b *testing.B, args ...string) (took float64, out []byte) {
	cmd := exec.Command("mstore", args...)
	cmd.Stderr = b.Output()
	return seconds(func() { out = must(cmd.Output()) }), out
}

func median(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }

// growth reports how much longer three small commands take once grow has made a store ten times as large.
func growth(b *testing.B, size int, grow func(s *store.Store, from, to int)) {
	s, files, here := newStore(b), b.TempDir(), filepath.Join(b.TempDir(), "here")
	stores := [2]string{filepath.Join(b.TempDir(), "small"), repo.Of(s).Location()}
	grow(s, 0, size/10)
	must(0, os.CopyFS(stores[0], os.DirFS(stores[1])))
	grow(s, size/10, size)
	// The two take turns, so that a slow minute of the machine hits both.
	times := [2]map[string][]float64{{}, {}}
	for seed := range uint64(41) {
		must(0, modeltest.New(1<<40+seed, 1, 4).Save(files, "BF16"))
		mstore(b, "--store", here, "add", files, "m0")
		for i, far := range stores {
			for _, args := range [][]string{{"add", files, "m0", "--store", far}, {"ls", "--store", far}, {"push", far, "m0", "--store", here}} {
				took, _ := mstore(b, args...)
				times[i][args[0]] = append(times[i][args[0]], took)
			}
		}
	}
	for command, large := range times[1] {
		b.ReportMetric(median(large)/median(times[0][command]), command+"-ratio")
		b.ReportMetric(1000*median(large), command+"-ms")
	}
	b.ReportMetric(float64(must(os.Stat(filepath.Join(stores[1], "index.db"))).Size())/float64(size), "index-B/each")
}

// BenchmarkVersions goes from 1,000 versions to 10,000, of one model and of a hundred.
func BenchmarkVersions(b *testing.B) {
	for _, models := range []int{1, 100} {
		b.Run(fmt.Sprint("models=", models), func(b *testing.B) {
			dir := b.TempDir()
			growth(b, 10_000, func(s *store.Store, from, to int) {
				for i := from; i < to; i++ {
					must(0, modeltest.New(uint64(i), 0, 1).Save(dir, "BF16"))
					must(s.Add(b.Context(), dir, fmt.Sprintf("m%d:v%d", i%models, i), store.AddOptions{}))
				}
			})
		})
	}
}

// BenchmarkChunks goes from 500,000 tiny chunks to 5 million.
func BenchmarkChunks(b *testing.B) {
	growth(b, 5_000_000, func(s *store.Store, from, to int) {
		var scratch chunk.Scratch
		for from < to {
			w := must(repo.Of(s).NewWriter(b.Context()))
			for end := from + 500_000; from < end; from++ {
				data := binary.LittleEndian.AppendUint64(nil, uint64(from))
				must(w.Put(&scratch, merkle.Sum(data), codec.Chunk{Data: data}, merkle.ID{}))
			}
			must(0, w.Seal())
			w.Close()
		}
	})
}

// BenchmarkTensors adds a file of 250,000 tensors, against the time that encoding/json
// takes over its header. It then changes one tensor, and pushes that.
func BenchmarkTensors(b *testing.B) {
	rng, model := rand.New(rand.NewPCG(1, 1)), make(modeltest.Model, 250_000)
	for i := range model {
		model[i] = modeltest.Tensor{Name: fmt.Sprintf("model.layers.%d.experts.%d.weight", i/2500, i%2500), Shape: []int{8, 8}}
		for range 64 {
			model[i].Values = append(model[i].Values, float32(0.02*rng.NormFloat64()))
		}
	}
	file, first := model.Safetensors("BF16"), model.Dir(b)
	parsing := seconds(func() {
		var header map[string]struct {
			DType   string   `json:"dtype"`
			Shape   []uint64 `json:"shape"`
			Offsets [2]int64 `json:"data_offsets"`
		}
		must(0, json.Unmarshal(file[8:][:binary.LittleEndian.Uint64(file)], &header))
	})
	here, far := filepath.Join(b.TempDir(), "here"), filepath.Join(b.TempDir(), "far")
	adding, _ := mstore(b, "--store", here, "add", first, "m")
	b.ReportMetric(adding/parsing, "add/parse")
	b.ReportMetric(adding, "add-s")
	pushing, _ := mstore(b, "--store", here, "push", far, "m")
	b.ReportMetric(pushing, "push-s")

	adding, _ = mstore(b, "--store", here, "add", model.Tune(1, 1e-3, model[123_456].Name).Dir(b), "m")
	b.ReportMetric(adding, "next-add-s")
	pushing, out := mstore(b, "--store", here, "push", far, "m", "--json")
	var report sync.Report
	must(0, json.Unmarshal(out, &report))
	b.ReportMetric(pushing, "next-push-s")
	b.ReportMetric(float64(report.IncrementalSyncBytes), "next-push-B")
	b.ReportMetric(float64(report.RoundTrips), "next-push-trips")
}
