//go:build linux

package bench

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// writeLarge writes two BF16 tensors of that many MiB together. No two chunks are alike.
func writeLarge(path string, mib int) {
	pool := modeltest.New(1, 0, 16384).Safetensors("BF16")
	pool = pool[8+binary.LittleEndian.Uint64(pool):]
	header := fmt.Sprintf(`{"a":{"dtype":"BF16","shape":[%[1]d,4096],"data_offsets":[0,%[2]d]},"b":{"dtype":"BF16","shape":[%[1]d,4096],"data_offsets":[%[2]d,%[3]d]}}`,
		mib*64, mib<<19, mib<<20)
	file := must(os.Create(path))
	out := bufio.NewWriter(file)
	must(out.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)))
	for _, at := range rand.New(rand.NewPCG(1, 1)).Perm((len(pool) - 1<<20) / 2)[:mib] {
		must(out.Write(pool[2*at:][:1<<20]))
	}
	must(0, out.Flush())
	must(0, file.Close())
}

// measured runs mstore under GNU time, and returns its seconds and its peak memory in MiB.
func measured(b *testing.B, env string, args ...string) (took, memory float64) {
	report := filepath.Join(b.TempDir(), "report")
	cmd := exec.Command("time", append([]string{"-f", "%M", "-o", report, "mstore", "-q"}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env), b.Output()
	syscall.Sync()
	took = seconds(func() { must(0, cmd.Run()) })
	return took, must(strconv.ParseFloat(strings.TrimSpace(string(must(os.ReadFile(report)))), 64)) / 1024
}

// BenchmarkLarge compares a model of 16 GiB, in two tensors, with one of 1.6 GiB. It needs 30 GB of disk.
func BenchmarkLarge(b *testing.B) {
	const many = "GOMAXPROCS=128"
	perByte := map[string]float64{}
	for _, mib := range []int{1638, 16384} {
		dir := b.TempDir()
		file, here, out := filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "here"), filepath.Join(dir, "out")
		writeLarge(file, mib)
		note := func(what string, took, memory float64) {
			if small, ok := perByte[what]; ok {
				b.ReportMetric(took/float64(mib)/small, what+"-ratio")
				b.ReportMetric(float64(mib)*1.048576/took, what+"-MB/s")
				b.ReportMetric(memory, what+"-MiB")
			}
			perByte[what] = took / float64(mib)
		}
		run := func(what, env string, args ...string) {
			took, memory := measured(b, env, append(args, "--store", here)...)
			note(what, took, memory)
		}
		run("add128", many, "add", file, "m")
		must(0, os.RemoveAll(here))
		run("add", "A=", "add", file, "m")
		must(0, os.Remove(file))
		run("checkout", "A=", "checkout", "m", out)
		must(0, os.RemoveAll(out))
		run("slowpush128", many, "push", filepath.Join(dir, "far"), "m", "--bwlimit", "200M")
		must(0, os.RemoveAll(dir))
	}
}
