package testscripts

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// A cut link lets the server close its packs. A kill does not, so only those that were full remain.
func TestPushResumesAfterServerIsKilled(t *testing.T) {
	const pack = 8 << 20
	modeltest.OwnCache(t)
	ctx, far, files := t.Context(), filepath.Join(t.TempDir(), "far"), modeltest.New(1, 2, 20_000).Dir(t)
	v, err := store.Hash(ctx, files, store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	push := func(ctx context.Context, address string) (*sync.Report, error) {
		r, err := sync.Open("http://"+address, sync.RemoteOptions{})
		if err != nil {
			return nil, err
		}
		defer r.Close()
		return r.Push(ctx, v, sync.PushOptions{As: "m"})
	}

	// After five packs' worth, one of the four connections has filled a pack. The link
	// then stands still until that has been written.
	server, address := startServer(t, far)
	link := conformance.NewProxy(t, address)
	first, giveUp := context.WithTimeout(ctx, 5*time.Minute)
	defer giveUp()
	link.After(5*pack, func() {
		for first.Err() == nil {
			if packs, _ := os.ReadDir(filepath.Join(far, "packs")); len(packs) > 0 {
				break
			}
			time.Sleep(10 * time.Millisecond)
		}
		_, _ = server.Process.Kill(), server.Wait()
		giveUp()
	})
	if _, err := push(first, link.Addr); err == nil || link.Pending() > 0 {
		t.Fatalf("the push ended before the kill: %v", err)
	}

	_, address = startServer(t, far)
	report, err := push(ctx, address)
	if err != nil {
		t.Fatal(err)
	}
	if report.IdenticalBytes < pack || report.NewBytes == 0 {
		t.Errorf("the second push found %d bytes there, and sent %d", report.IdenticalBytes, report.NewBytes)
	}
	if out, err := exec.Command("mstore", "--store", far, "verify").CombinedOutput(); err != nil {
		t.Errorf("verify: %v\n%s", err, out)
	}
}

// startServer runs `mstore serve` until the test ends, and returns it with its address.
func startServer(t *testing.T, dir string) (*exec.Cmd, string) {
	cmd := exec.Command("mstore", "--store", dir, "serve", "-q", "--listen", "127.0.0.1:0")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	url, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return cmd, strings.TrimPrefix(strings.TrimSpace(url), "http://")
}
