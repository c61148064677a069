package transport

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"mstore/internal/net/wire"
)

// An HTTPServer answers requests of the protocol that arrive over HTTP.
type HTTPServer struct {
	handler    wire.Handler
	stall      time.Duration
	maxUploads int

	running sync.WaitGroup
	mu      sync.Mutex
	waiting map[uploadKey]*relay // for their next part
	uploads int                  // requests in parts that have not ended
}

// NewHTTPServer answers with h. It drops a client that neither sends nor takes a byte
// for stall. At most maxUploads requests may be arriving in parts at once.
func NewHTTPServer(h wire.Handler, stall time.Duration, maxUploads int) *HTTPServer {
	return &HTTPServer{handler: h, stall: stall, maxUploads: maxUploads, waiting: map[uploadKey]*relay{}}
}

// Close ends the requests that await a part, and waits until they have kept what arrived.
// No call of Answer may be in progress.
func (s *HTTPServer) Close() {
	s.mu.Lock()
	for _, r := range s.waiting {
		r.abort()
	}
	s.mu.Unlock()
	s.running.Wait()
}

// Answer answers one HTTP request, and returns the handler's error.
func (s *HTTPServer) Answer(w http.ResponseWriter, r *http.Request, op string) error {
	// A web page cannot send this type to another site without asking first.
	if r.Header.Get("Content-Type") != contentType {
		http.Error(w, "this route speaks "+contentType, http.StatusUnsupportedMediaType)
		return nil
	}
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/2 always is
	// In full duplex, net/http races with the next request if it is left to find the body's end.
	defer func() {
		_ = control.SetReadDeadline(time.Now().Add(s.stall))
		_ = r.Body.Close()
	}()
	in := readerFunc(func(p []byte) (int, error) {
		_ = control.SetReadDeadline(time.Now().Add(s.stall))
		defer control.SetReadDeadline(time.Time{}) //nolint:errcheck // only a closed connection refuses
		return r.Body.Read(p)
	})
	out := writerFunc(func(p []byte) (written int, err error) {
		for piece := range slices.Chunk(p, 256<<10) { // a slow client need not take a whole chunk in the time
			_ = control.SetWriteDeadline(time.Now().Add(s.stall))
			n, err := w.Write(piece)
			written += n
			if err != nil {
				return written, err
			}
		}
		return written, control.Flush()
	})
	if seconds, err := strconv.ParseUint(r.Header.Get(timeoutHeader), 10, 32); err == nil {
		r = r.WithContext(wire.WithTimeout(r.Context(), time.Duration(seconds)*time.Second))
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Accel-Buffering", "no")
	if !throughProxy(r) {
		return wire.Answer(r.Context(), s.handler, op, in, out)
	}
	w.Header().Set(partsHeader, "1")
	return s.answerAfterBody(w, r, op, in, out)
}

// throughProxy reports whether a reply must wait for the end of its request. nginx
// stops sending a body once the reply has begun, and Caddy discards the rest of it.
// Without a proxy, signs of life flow while a request arrives.
func throughProxy(r *http.Request) bool {
	for _, name := range []string{partHeader, "Via", "Forwarded", "X-Forwarded-For"} {
		if r.Header.Get(name) != "" {
			return true
		}
	}
	if r.Header.Get(directHeader) != "" {
		return !strings.Contains(r.Header.Get("Connection"), directHeader)
	}
	// A client that sends no directHeader still speaks HTTP/1.1 and keeps its connections. nginx does neither.
	return r.Close || !r.ProtoAtLeast(1, 1)
}

// discardRest reads what a client still sends of a request that has failed, so that
// the proxy gets as far as reading why. It gives up on more than any part holds.
func discardRest(body io.Reader) { _, _ = io.CopyN(io.Discard, body, 2*maxPart) }
