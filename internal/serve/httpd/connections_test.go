package httpd

import (
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Every client keeps its connection, so the later ones get theirs only if idle ones give way.
func TestConnectionsAreBounded(t *testing.T) {
	const limit = 3
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var active atomic.Int64
	ended := make(chan error)
	go func() {
		ended <- Run(t.Context(), listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			defer active.Add(-1)
			if n := active.Add(1); n > limit {
				t.Errorf("%d connections are served at once", n)
			}
			time.Sleep(5 * time.Millisecond)
		}), slog.New(slog.DiscardHandler), limit)
	}()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	var all sync.WaitGroup
	for range 10 * limit {
		all.Go(func() {
			client := http.Client{Transport: &http.Transport{}}
			response, err := client.Get("http://" + listener.Addr().String())
			if err != nil {
				t.Error(err)
				return
			}
			_ = response.Body.Close()
		})
	}
	all.Wait()
}
