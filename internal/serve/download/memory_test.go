package download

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
			s.ServeHTTP(c, httptest.NewRequestWithContext(s.Context(), http.MethodGet, path, nil))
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
	s.add(weights, want, "config.json", "{}")
	// Together they would hold several times the quota.
	clients := s.stall(100, "/"+weights)
	if r := s.get("/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
	if r := s.get("/" + weights); r.body != want {
		t.Errorf("another download: %s, %d bytes", r.Status, len(r.body))
	}
	// With every chunk taken from them, they still get the right bytes.
	s.wantAllFree(s.sender.memory.largeChunks, largeChunkBytes)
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
	s.add(weights, want)
	view, f := s.file(t.Context(), weights)
	r := s.sender.Open(t.Context(), view, f, 0, f.Size)
	defer r.Close()
	start := make([]byte, 100_001)
	_, err := io.ReadFull(r, start)
	s.must(err)
	s.wantAllFree(s.sender.memory.largeChunks, largeChunkBytes)
	rest, err := io.ReadAll(r)
	if string(start)+string(rest) != want || err != nil {
		t.Errorf("%d bytes after the pause: %v", len(rest), err)
	}
}

func TestSmallFilesDoNotQueueBehindLargeOnes(t *testing.T) {
	s := newSite(t)
	s.add("config.json", "{}")
	s.must(s.sender.memory.largeChunks.reserve(t.Context(), largeChunkBytes))
	if r := s.get("/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
}

func TestStalledReaderIsDroppedWhenSendBuffersRunOut(t *testing.T) {
	s := newSite(t)
	s.add("config.json", "{}")
	s.must(s.sender.memory.sends.reserve(t.Context(), sendBytes-sendBufferSize))
	client := s.stall(1, "/config.json")[0]
	if r := s.get("/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
	<-client.dropped
}

func TestDownloadsGiveTheirMemoryBack(t *testing.T) {
	s := newSite(t)
	s.add(weights, string(modeltest.New(1, 3, 600).Safetensors("BF16")), "README.md", "---\npipeline_tag: x\n---\n")
	s.get("/" + weights)
	s.get("/README.md")
	client := s.stall(1, "/"+weights)[0]
	s.must(client.SetWriteDeadline(time.Unix(1, 0)))
	<-client.done
	m := s.sender.memory
	for q, size := range map[*quota]int64{m.largeChunks: largeChunkBytes, m.smallChunks: smallChunkBytes, m.sends: sendBytes, m.reserved: MaxReserved} {
		s.wantAllFree(q, size)
	}
	if BufferBytes != 128<<20 {
		t.Errorf("the buffers take %d bytes, which is not what docs/hub.md says", BufferBytes)
	}
}

func TestListingThatFailsHalfwayBreaksTheConnection(t *testing.T) {
	s := newSite(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = s.sender.Reply(w, r, func(body io.Writer) error {
			for i := range sendBufferSize {
				fmt.Fprint(body, i)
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
