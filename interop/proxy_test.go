//go:build interop

package interop

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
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

// A reverseProxy returns the command that listens on addr and leads to upstream, with its files in dir.
type reverseProxy func(t *testing.T, dir, addr, upstream string) *exec.Cmd

// nginx has its defaults but for settings, and for where it keeps its files.
func nginx(settings string) reverseProxy {
	return func(t *testing.T, dir, addr, upstream string) *exec.Cmd {
		return nginxWith(t, dir, fmt.Sprintf("server { listen %s; location / { proxy_pass http://%s; %s } }", addr, upstream, settings))
	}
}

// nginxWith has site in its http block.
func nginxWith(t *testing.T, dir, site string) *exec.Cmd {
	config := writeConfig(t, dir, `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
`+site+"\n}\n")
	program, err := exec.LookPath("nginx")
	if err != nil {
		program = "/usr/sbin/nginx"
	}
	return exec.Command(program, "-p", dir, "-e", "stderr", "-c", config)
}

// caddy has its defaults, but no administration and no certificates.
func caddy(t *testing.T, dir, addr, upstream string) *exec.Cmd {
	_, port, _ := net.SplitHostPort(addr)
	config := writeConfig(t, dir, fmt.Sprintf(`{
	admin off
	auto_https off
}
:%s {
	bind 127.0.0.1
	reverse_proxy %s
}
`, port, upstream))
	cmd := exec.Command("caddy", "run", "--adapter", "caddyfile", "--config", config)
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir)
	return cmd
}

func writeConfig(t *testing.T, dir, text string) string {
	path := filepath.Join(dir, "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// far puts the proxy before a new server, and the link between the proxy and its clients.
func (proxy reverseProxy) far(t *testing.T) conformance.Far {
	dir := filepath.Join(t.TempDir(), "far")
	serve := exec.Command("mstore", "serve", "-q", "--listen", "127.0.0.1:0", "--store", dir)
	stdout, err := serve.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	background(t, serve)
	url, _ := bufio.NewReader(stdout).ReadString('\n')
	addr := fmt.Sprint("127.0.0.1:", freePorts(t, 1))
	background(t, proxy(t, t.TempDir(), addr, strings.TrimPrefix(strings.TrimSpace(url), "http://")))
	awaitServer(t, "the proxy", func(context.Context) error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	link := conformance.NewProxy(t, addr)
	return conformance.Far{Location: "http://" + link.Addr, Store: dir, Link: link}
}

func TestReverseProxies(t *testing.T) {
	modeltest.OwnCache(t)
	for name, proxy := range map[string]reverseProxy{
		"nginx":            nginx(""),
		"nginx-unbuffered": nginx("proxy_http_version 1.1; proxy_request_buffering off; client_max_body_size 0;"),
		"Caddy":            caddy,
	} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, proxy.far)
			t.Run("LongPush", func(t *testing.T) { testLongPush(t, proxy.far(t)) })
		})
	}
}

// testLongPush has chunks above nginx's limit on a body, and requests that last for seconds. Nothing may travel twice.
func testLongPush(t *testing.T, far conformance.Far) {
	const size = 24 << 20
	header := fmt.Sprintf(`{"w":{"dtype":"I64","shape":[%d],"data_offsets":[0,%d]}}`, size/8, size)
	data, dir := make([]byte, size), t.TempDir()
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	file := append(append([]byte{byte(len(header)), 0, 0, 0, 0, 0, 0, 0}, header...), data...)
	if err := os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600); err != nil {
		t.Fatal(err)
	}
	v, err := store.Hash(t.Context(), dir, store.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	remote, err := sync.Open(far.Location, sync.RemoteOptions{BWLimit: 8 << 20, Timeout: 15 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer remote.Close()
	report, err := remote.Push(t.Context(), v, sync.PushOptions{As: "m"})
	if err != nil || report.IncrementalSyncBytes > size*101/100 {
		t.Fatalf("the push ends with %+v, %v", report, err)
	}
	out := filepath.Join(t.TempDir(), "out")
	runMstore(t, "pull", far.Location, "m", "-o", out)
	modeltest.WantSame(t, out, dir)
}
