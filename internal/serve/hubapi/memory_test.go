package hubapi

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/serve/download"
	"mstore/store"
)

func TestStalledRequestBodyIsDroppedForAnother(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "f", "")
	const path = "/api/models/m/paths-info/main"
	body, bodyWriter := io.Pipe()
	stalled, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+path, body)
	s.must(err)
	stalled.Header.Set("Expect", "100-continue")
	transport := &http.Transport{ExpectContinueTimeout: time.Minute}
	var ended sync.WaitGroup
	ended.Go(func() {
		if r, err := transport.RoundTrip(stalled); err == nil {
			_ = r.Body.Close()
		}
	})
	_, err = io.WriteString(bodyWriter, "paths=") // returns once the server has begun to read
	s.must(err)
	if got := s.paths(s.do(http.MethodPost, path, "paths=f&padding="+strings.Repeat("x", 1<<20))); got != "f" {
		t.Errorf("found %q", got)
	}
	s.must(bodyWriter.Close())
	ended.Wait()
}

func TestPathsInfoGivesItsMemoryBack(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "README.md", "")
	s.do(http.MethodPost, "/api/models/m/paths-info/main", "paths=README.md")
	s.do(http.MethodPost, "/api/models/m/paths-info/main", "wrong")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	release, err := s.server.sender.Reserve(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), download.MaxReserved)
	s.must(err)
	release()
}
