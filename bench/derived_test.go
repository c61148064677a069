//go:build linux

package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// A task is one command to time, on a fresh copy of a store.
type task struct {
	name, store string
	args        []string
}

// inTurns runs the tasks in turn, and returns the median seconds and the most MiB of each.
func inTurns(b *testing.B, rounds int, tasks ...task) (took, memory map[string]float64) {
	took, memory = map[string]float64{}, map[string]float64{}
	times := map[string][]float64{}
	for range rounds {
		for _, t := range tasks {
			dir := b.TempDir()
			must(0, os.CopyFS(filepath.Join(dir, "store"), os.DirFS(t.store)))
			args := []string{"--store", filepath.Join(dir, "store")}
			for _, arg := range t.args {
				args = append(args, strings.Replace(arg, "$OUT", filepath.Join(dir, "out"), 1))
			}
			seconds, mib := measured(b, "A=", args...)
			times[t.name], memory[t.name] = append(times[t.name], seconds), max(memory[t.name], mib)
			must(0, os.RemoveAll(dir))
		}
	}
	for name, all := range times {
		slices.Sort(all)
		took[name] = all[len(all)/2]
	}
	return took, memory
}

// storeAfter returns a new store on which the commands have run.
func storeAfter(b *testing.B, commands ...[]string) string {
	dir := b.TempDir()
	for _, args := range commands {
		measured(b, "A=", append(args, "--store", dir)...)
	}
	return dir
}

// BenchmarkParity compares an add of 512 MiB with parity to one without.
func BenchmarkParity(b *testing.B) {
	file := filepath.Join(b.TempDir(), "model.safetensors")
	writeLarge(file, 512)
	add := []string{"add", file, "m"}
	took, _ := inTurns(b, 9, task{"off", storeAfter(b), add}, task{"on", storeAfter(b, []string{"parity", "on"}), add})
	b.ReportMetric(took["on"]/took["off"], "add-ratio")
}

// BenchmarkTranspose compares a transposed copy of four matrices of 4,096 by 14,336 with its source.
func BenchmarkTranspose(b *testing.B) {
	model := modeltest.New(1, 4, 4096*14336/512)[1:]
	for i := range model {
		if len(model[i].Shape) == 2 {
			model[i].Shape = []int{4096, 14336}
		}
	}
	source, transposed := []string{"add", model.Dir(b), "source"}, []string{"add", model.Transposed().Dir(b), "copy"}
	both := storeAfter(b, source, transposed)
	took, memory := inTurns(b, 3,
		task{"source-add", storeAfter(b), source}, task{"add", storeAfter(b, source), transposed},
		task{"source-checkout", both, []string{"checkout", "source", "$OUT"}}, task{"checkout", both, []string{"checkout", "copy", "$OUT"}})
	for _, what := range []string{"add", "checkout"} {
		b.ReportMetric(took[what]/took["source-"+what], what+"-ratio")
		b.ReportMetric(memory[what], what+"-MiB")
	}
}
