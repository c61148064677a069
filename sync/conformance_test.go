package sync_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	gosync "sync"
	"testing"

	"github.com/kballard/go-shellquote"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/store"
	"mstore/sync"
)

// With relayFlag and an address, the test binary stands in for ssh.
const relayFlag = "-relay"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == relayFlag {
		conn, err := net.Dial("tcp", os.Args[2])
		if err != nil {
			os.Exit(255)
		}
		go func() {
			_, _ = io.Copy(conn, os.Stdin)
			_ = conn.Close()
		}()
		_, _ = io.Copy(os.Stdout, conn)
		return
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	modeltest.Main(m)
}

func TestConformanceOfFolder(t *testing.T) {
	t.Parallel()
	conformance.Run(t, func(t *testing.T) conformance.Far {
		dir := filepath.Join(t.TempDir(), "far")
		return conformance.Far{Location: dir, Store: dir}
	})
}

func TestConformanceOfStream(t *testing.T) {
	t.Parallel()
	conformance.Run(t, func(t *testing.T) conformance.Far {
		dir := filepath.Join(t.TempDir(), "far")
		var serving gosync.WaitGroup
		t.Cleanup(serving.Wait)
		listener := conformance.Listen(t)
		serving.Go(func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				serving.Go(func() {
					defer conn.Close()
					_ = sync.ServeStream(t.Context(), dir, conn, conn) // the client says what went wrong
				})
			}
		})
		link := conformance.NewProxy(t, listener.Addr().String())
		return conformance.Far{Location: "host:far", Options: sync.RemoteOptions{RSH: shellquote.Join(os.Args[0], relayFlag, link.Addr)}, Store: dir, Link: link}
	})
}

func TestConformanceOfHTTP(t *testing.T) {
	t.Parallel()
	conformance.Run(t, func(t *testing.T) conformance.Far {
		dir := filepath.Join(t.TempDir(), "far")
		link := conformance.NewProxy(t, serve(t, dir, sync.ServerOptions{WriteToken: "secret"}))
		return conformance.Far{Location: "http://" + link.Addr, Options: sync.RemoteOptions{Token: "secret"}, Store: dir, Link: link}
	})
}

// serve serves the store in dir until the test ends, and returns its address.
func serve(t *testing.T, dir string, opts sync.ServerOptions) string {
	ctx, stop := context.WithCancel(context.Background())
	s, err := store.Open(ctx, dir)
	if err != nil {
		t.Fatal(err)
	}
	listener := conformance.Listen(t)
	var log bytes.Buffer
	opts.Log = slog.New(slog.NewTextHandler(&log, nil))
	server, err := sync.NewServer(ctx, s, listener, opts)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- server.Serve(ctx) }()
	t.Cleanup(func() {
		stop()
		if <-ended != nil || s.Close() != nil {
			t.Error("the server did not stop cleanly")
		}
		if strings.Contains(log.String(), "panic") || opts.WriteToken != "" && strings.Contains(log.String(), opts.WriteToken) {
			t.Errorf("the log has a panic or a token:\n%s", &log)
		}
	})
	return listener.Addr().String()
}
