package hubapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"mstore/internal/testkit/modeltest"
	"mstore/store"
)

// A stalledClient takes nothing until it is resumed, as if its socket were full.
type stalledClient struct {
	*httptest.ResponseRecorder
	stalled, resumed, dropped, done chan struct{}
	stall, drop                     sync.Once
}

func (c *stalledClient) Write(p []byte) (int, error) {
	c.stall.Do(func() { close(c.stalled) })
	select {
	case <-c.resumed:
		return c.ResponseRecorder.Write(p)
	case <-c.dropped:
		return 0, os.ErrDeadlineExceeded
	}
}

func (c *stalledClient) SetWriteDeadline(t time.Time) error {
	if !t.IsZero() && t.Before(time.Now()) {
		c.drop.Do(func() { close(c.dropped) })
	}
	return nil
}

// stall returns once n clients have each been sent the start of path.
func (s *site) stall(n int, path string) []*stalledClient {
	clients := make([]*stalledClient, n)
	for i := range clients {
		c := &stalledClient{ResponseRecorder: httptest.NewRecorder()}
		c.stalled, c.resumed, c.dropped, c.done = make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})
		clients[i] = c
		go func() {
			defer close(c.done)
			s.server.ServeHTTP(c, httptest.NewRequestWithContext(s.Context(), http.MethodGet, path, nil))
		}()
		s.Cleanup(func() {
			_ = c.SetWriteDeadline(time.Unix(1, 0))
			<-c.done
		})
	}
	for _, c := range clients {
		<-c.stalled
	}
	return clients
}

func (s *site) wantAllFree(q *quota, size int64) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	s.must(q.reserve(ctx, size))
	q.release(size)
}

func TestStalledReadersHoldUpNobody(t *testing.T) {
	s, want := newSite(t), string(modeltest.New(1, 3, 600).Safetensors("BF16"))
	s.add("m", store.AddOptions{}, weights, want, "config.json", "{}")
	// Together they would hold several times the quota.
	clients := s.stall(100, "/m/resolve/main/"+weights)
	if r := s.get("/m/resolve/main/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
	if r := s.get("/m/resolve/main/" + weights); r.body != want {
		t.Errorf("another download: %s, %d bytes", r.Status, len(r.body))
	}
	// With every chunk taken from them, they still get the right bytes.
	s.wantAllFree(s.server.memory.largeChunks, largeChunkBytes)
	for _, c := range clients[:5] {
		close(c.resumed)
		<-c.done
		if c.Body.String() != want {
			t.Errorf("a resumed client got %d of %d bytes", c.Body.Len(), len(want))
		}
	}
}

func TestChunkThatLostItsTurnIsDecodedAgain(t *testing.T) {
	s, want := newSite(t), string(modeltest.New(1, 3, 600).Safetensors("BF16"))
	s.add("m", store.AddOptions{}, weights, want)
	c := &request{server: s.server, w: httptest.NewRecorder(), r: httptest.NewRequest(http.MethodGet, "/", nil), revision: "main"}
	var err error
	c.model, err = c.repo.Model(t.Context(), "m")
	s.must(err)
	record, view, err := c.open()
	s.must(err)
	f, _, err := view.FileAt(record.Root, weights)
	s.must(err)
	r := c.newFileReader(view, f, 0, f.Size)
	defer r.Close()
	start := make([]byte, 100_001)
	_, err = io.ReadFull(r, start)
	s.must(err)
	s.wantAllFree(s.server.memory.largeChunks, largeChunkBytes)
	rest, err := io.ReadAll(r)
	if string(start)+string(rest) != want || err != nil {
		t.Errorf("%d bytes after the pause: %v", len(rest), err)
	}
}

func TestSmallFilesDoNotQueueBehindLargeOnes(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "config.json", "{}")
	s.must(s.server.memory.largeChunks.reserve(t.Context(), largeChunkBytes))
	if r := s.get("/m/resolve/main/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
}

func TestStalledReaderIsDroppedWhenSendBuffersRunOut(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, "config.json", "{}")
	s.must(s.server.memory.sends.reserve(t.Context(), sendBytes-sendBufferSize))
	client := s.stall(1, "/api/models/m")[0]
	if r := s.get("/m/resolve/main/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
	<-client.dropped
}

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

func TestEveryRouteGivesItsMemoryBack(t *testing.T) {
	s := newSite(t)
	s.add("m", store.AddOptions{}, weights, string(modeltest.New(1, 3, 600).Safetensors("BF16")), "README.md", "---\npipeline_tag: x\n---\n")
	for _, path := range []string{"", "/refs", "/commits/main", "/tree/main", "/tree/main/absent"} {
		s.get("/api/models/m" + path)
	}
	s.get("/m/resolve/main/" + weights)
	s.do(http.MethodPost, "/api/models/m/paths-info/main", "paths=README.md")
	s.do(http.MethodPost, "/api/models/m/paths-info/main", "wrong")
	client := s.stall(1, "/m/resolve/main/"+weights)[0]
	s.must(client.SetWriteDeadline(time.Unix(1, 0)))
	<-client.done
	m := s.server.memory
	for q, size := range map[*quota]int64{m.largeChunks: largeChunkBytes, m.smallChunks: smallChunkBytes, m.sends: sendBytes, m.requestBodies: requestBodyBytes} {
		s.wantAllFree(q, size)
	}
	if BufferBytes != 128<<20 {
		t.Errorf("the buffers take %d bytes, which is not what docs/hub.md says", BufferBytes)
	}
}

func TestListingThatFailsHalfwayBreaksTheConnection(t *testing.T) {
	s := newSite(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = replyList(&request{server: s.server, w: w, r: r}, func(add func(string) bool) error {
			for i := range sendBufferSize {
				add(fmt.Sprint(i))
			}
			return errors.New("a node is damaged")
		})
	}))
	defer server.Close()
	s.url = server.URL
	if r := s.get("/"); r.err == nil || strings.Contains(r.body, "damaged") {
		t.Errorf("%d bytes, %v", len(r.body), r.err)
	}
}
