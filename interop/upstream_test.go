//go:build interop

package interop

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// An upstreamFront stands before an mstore server, and counts the requests that move files.
type upstreamFront struct {
	*httptest.Server
	mu        sync.Mutex
	downloads map[string]int
}

// newUpstreamFront hides the sync protocol unless withSync is set. What is left is a hub like any other.
func newUpstreamFront(t *testing.T, endpoint string, withSync bool) *upstreamFront {
	target, err := url.Parse(strings.TrimPrefix(endpoint, "HF_ENDPOINT="))
	if err != nil {
		t.Fatal(err)
	}
	f, proxy := &upstreamFront{downloads: map[string]int{}}, httputil.NewSingleHostReverseProxy(target)
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/sync/") && !withSync {
			http.NotFound(w, r)
			return
		}
		if r.Header.Get("Authorization") != "" {
			t.Errorf("%s came with a client's token", r.URL.Path)
		}
		if strings.Contains(r.URL.Path, "/resolve/") || r.URL.Path == "/sync/v1/send" {
			f.mu.Lock()
			f.downloads[r.URL.Path]++
			f.mu.Unlock()
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(f.Close)
	return f
}

func TestHubClientsReadThroughACache(t *testing.T) {
	owner, dir := newHubUser(t, "HF_HUB_OFFLINE=1"), t.TempDir()
	base, tuned := filepath.Join(dir, "base"), filepath.Join(dir, "tuned")
	owner.client("make", base, tuned)
	owner.store("add", base, "team/model:v1")
	commit := owner.store("add", tuned, "team/model:v2").Root.String()[:40]
	origin, _ := owner.serve()

	for kind, withSync := range map[string]bool{"hub": false, "mstore": true} {
		t.Run(kind, func(t *testing.T) {
			front := newUpstreamFront(t, origin, withSync)
			cache, logPath := newHubUser(t).serve("--upstream", front.URL, "--upstream-refresh", "0")
			clients, stderr := newHubUser(t, cache, "HF_TOKEN=hf_own").command("python", "upstream_client.py", base, tuned), new(bytes.Buffer)
			clients.Stderr = stderr
			start, _ := clients.StdinPipe()
			out, _ := clients.StdoutPipe()
			background(t, clients)
			results := bufio.NewScanner(out)
			for _, round := range []string{"cold", "warm", "stopped"} {
				if round == "stopped" {
					front.Close()
				}
				fmt.Fprintln(start)
				if !results.Scan() || results.Text() != commit {
					t.Fatalf("%s: the commit is %q\n%s", round, results.Text(), stderr)
				}
			}
			for path, count := range front.downloads {
				if want := map[bool]int{false: 1, true: 2}[withSync]; count != want { // a pull for each of the two versions
					t.Errorf("%s was asked for %d times", path, count)
				}
			}
			if log, _ := os.ReadFile(logPath); len(front.downloads) == 0 || !bytes.Contains(log, []byte(`"kind":"`+kind+`"`)) {
				t.Errorf("there were %d downloads:\n%s", len(front.downloads), log)
			}
			oldClient := newHubUser(t, cache, "PYTHONPATH="+os.Getenv("MSTORE_INTEROP_OLD_HUB"))
			if got := oldClient.client("snapshot", "team/model", "main"); filepath.Base(got) != commit {
				t.Errorf("the old client has downloaded %s", got)
			}
		})
	}
}
