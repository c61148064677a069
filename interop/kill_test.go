//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// largeModel has 420 MB as BF16, so that starting again would cost far more than the limit.
var largeModel = sync.OnceValue(func() modeltest.Model { return modeltest.New(1, 23, 16384) })

// testKill kills a transfer at 30%, 60% and 90% of its way, in each direction.
func testKill(t *testing.T, open func(*testing.T) conformance.Far) {
	const limit = 64 << 20 // of what one kill may cost
	modeltest.OwnCache(t)
	far, files, dir := open(t), largeModel().Dir(t), t.TempDir()
	here, there, out := filepath.Join(dir, "here"), filepath.Join(dir, "there"), filepath.Join(dir, "out")
	var added store.Added
	if err := json.Unmarshal(runMstore(t, "--store", here, "add", files, "m", "--json"), &added); err != nil {
		t.Fatal(err)
	}
	size := added.StoredBytes
	for _, args := range [][]string{
		{"push", far.Location, "m", "--store", here},
		{"pull", far.Location, "m", "--store", there},
		{"pull", far.Location, "m", "-o", out},
	} {
		if far.Options.RSH != "" {
			args = append(args, "-e", far.Options.RSH, "--remote-bin", far.Options.RemoteBin)
		}
		start := far.Link.Bytes()
		for range 3 {
			cmd, started := exec.Command("mstore", args...), make(chan struct{})
			far.Link.After(size*3/10, func() {
				<-started
				_ = cmd.Process.Kill()
			})
			background(t, cmd)
			close(started)
			if err := cmd.Wait(); err == nil || far.Link.Pending() > 0 {
				t.Fatalf("mstore %s ended with %v before it was killed", args, err)
			}
		}
		runMstore(t, args...)
		again := (far.Link.Bytes() - start - size) / 3
		t.Logf("%s %s: a kill cost %.1f MiB", args[0], args[3], float64(again)/(1<<20))
		if again > limit {
			t.Error("that is over the limit")
		}
	}
	modeltest.WantSame(t, out, files)
	runMstore(t, "--store", there, "checkout", "m", filepath.Join(dir, "restored"))
	modeltest.WantSame(t, filepath.Join(dir, "restored"), files)
}

func TestKillOverHTTP(t *testing.T) {
	testKill(t, func(t *testing.T) conformance.Far {
		serve := exec.Command("mstore", "serve", "-q", "--listen", "127.0.0.1:0", "--store", filepath.Join(t.TempDir(), "far"))
		stdout, err := serve.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		background(t, serve)
		url, _ := bufio.NewReader(stdout).ReadString('\n')
		link := conformance.NewProxy(t, strings.TrimPrefix(strings.TrimSpace(url), "http://"))
		return conformance.Far{Location: "http://" + link.Addr, Link: link}
	})
}
