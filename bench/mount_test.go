//go:build linux

package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"mstore/internal/testkit/clitest"
)

// BenchmarkMount compares loading a fine-tune from a new mount with checking it out and loading that. Python's
// imports count on neither side. MSTORE_BENCH_BASE and MSTORE_BENCH_TUNED name the folders of two language
// models, and MSTORE_INTEROP_PYTHON a Python with transformers.
func BenchmarkMount(b *testing.B) {
	python, base, tuned := os.Getenv("MSTORE_INTEROP_PYTHON"), os.Getenv("MSTORE_BENCH_BASE"), os.Getenv("MSTORE_BENCH_TUNED")
	if python == "" || base == "" || tuned == "" {
		b.Skip("set MSTORE_INTEROP_PYTHON, MSTORE_BENCH_BASE and MSTORE_BENCH_TUNED")
	}
	store := storeAfter(b, []string{"add", base, "m:base"}, []string{"add", tuned, "m:tuned"})
	loader := exec.Command(python, "../interop/load_model.py")
	loader.Env = append(os.Environ(), "HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_PROGRESS_BARS=1")
	loader.Stderr = b.Output()
	folders, results := must(loader.StdinPipe()), bufio.NewReader(must(loader.StdoutPipe()))
	must(0, loader.Start())
	defer func() { _, _ = folders.Close(), loader.Wait() }()
	load := func(folder string) (logits string, wall, cpu float64) {
		must(fmt.Fprintln(folders, folder))
		must(fmt.Fscanln(results, &logits, &wall, &cpu))
		return logits, wall, cpu
	}
	want, _, _ := load(tuned)

	times := map[string][]float64{}
	// finish loads from a folder that took wall seconds to get, and whose process stop ends.
	finish := func(way, folder string, wall float64, stop func() *os.ProcessState) {
		logits, loadWall, loadCPU := load(folder)
		if logits != want {
			b.Fatalf("the %s gives other logits", way)
		}
		state := stop()
		cpu := (state.UserTime() + state.SystemTime()).Seconds()
		for name, took := range map[string]float64{"-s": wall + loadWall, "-cpu-s": cpu + loadCPU, "-own-cpu-s": cpu} {
			times[way+name] = append(times[way+name], took)
		}
	}
	for range 7 {
		dir := b.TempDir()
		checkout := exec.Command("mstore", "checkout", "--store", store, "m:tuned", filepath.Join(dir, "out"))
		finish("checkout", filepath.Join(dir, "out"), seconds(func() { must(0, checkout.Run()) }), func() *os.ProcessState { return checkout.ProcessState })
		must(0, os.RemoveAll(filepath.Join(dir, "out")))

		started := time.Now()
		mount := clitest.StartMount(b, store, filepath.Join(dir, "mount"))
		finish("mount", filepath.Join(mount.Dir, "m", "tuned"), time.Since(started).Seconds(), func() *os.ProcessState {
			mount.Stop(b, os.Interrupt)
			return mount.ProcessState
		})
	}
	for name, all := range times {
		b.ReportMetric(median(all), name)
	}
	b.ReportMetric(median(times["mount-s"])/median(times["checkout-s"]), "ratio")
	b.ReportMetric(median(times["mount-cpu-s"])/median(times["checkout-cpu-s"]), "cpu-ratio")
}
