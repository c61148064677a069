package download

import (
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

	"mstore/internal/chunk"
	"mstore/internal/source"
	"mstore/internal/testkit/modeltest"
)

// A stalledClient takes nothing until it is resumed, as if its socket were full.
type stalledClient struct {
	*httptest.ResponseRecorder
	stalled, resumed, dropped, done chan struct{}
	patience                        time.Duration // of the last deadline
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
	} else {
		c.patience = time.Until(t)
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

func TestStalledReadersHoldUpNobody(t *testing.T) {
	s, want := newSite(t), string(modeltest.New(1, 3, 600).Safetensors("BF16"))
	s.add(weights, want, "config.json", "{}")
	s.sender.large = source.NewCache(1<<20, chunk.NewPool())
	clients := s.stall(100, "/"+weights)
	if r := s.get("/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
	if r := s.get("/" + weights); r.body != want {
		t.Errorf("another download: %s, %d bytes", r.Status, len(r.body))
	}
	// That download has evicted their chunks, and they still get the right bytes.
	for _, c := range clients[:5] {
		close(c.resumed)
		<-c.done
		if c.Body.String() != want {
			t.Errorf("a resumed client got %d of %d bytes", c.Body.Len(), len(want))
		}
	}
}

func TestSmallFilesDoNotQueueBehindLargeOnes(t *testing.T) {
	s := newSite(t)
	s.add("config.json", "{}")
	s.sender.large = source.NewCache(0, make(chunk.Pool)) // all its decoders are busy
	if r := s.get("/config.json"); r.body != "{}" {
		t.Errorf("config.json: %s", r.Status)
	}
}

func TestStalledReadersAreDroppedSoonerWhenConnectionsAreShort(t *testing.T) {
	s := newSite(t)
	s.add("config.json", "{}")
	s.sender = NewSender(8)
	for i := range 8 {
		if got := s.stall(1, "/config.json")[0].patience; (got <= socketTurn) != (i >= 6) {
			t.Errorf("reader %d may stall for %v", i+1, got)
		}
	}
}

func TestDownloadsGiveTheirBuffersBack(t *testing.T) {
	s := newSite(t)
	s.add(weights, string(modeltest.New(1, 3, 600).Safetensors("BF16")))
	s.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/"+weights, nil))
	client := s.stall(1, "/"+weights)[0]
	s.must(client.SetWriteDeadline(time.Unix(1, 0)))
	<-client.done
	if held := s.sender.sending.Load(); held != 0 {
		t.Errorf("%d buffers are held", held)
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
