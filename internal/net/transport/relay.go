package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/net/wire"
)

// A relay is a request that came through a proxy. Its handler runs on a goroutine
// of its own, reads the bodies of one or more HTTP requests, and answers the last.
type relay struct {
	request *io.PipeWriter
	reply   *io.PipeReader
	taken   int64       // bytes of the request
	idle    *time.Timer // aborts a request that stops arriving
	abort   func()
	done    chan struct{}
	err     error // the handler's, once done
}

// An uploadKey has the token and the op too, since the request runs with the rights of its first part.
type uploadKey struct{ authorization, op, id string }

// A part is what an HTTP request holds of a request of the protocol.
type part struct {
	id     string // empty if it holds all of it
	offset int64
	last   bool
}

func parsePart(header string) (p part, ok bool) {
	if header == "" {
		return part{last: true}, true
	}
	var place string
	_, err := fmt.Sscanf(header, "%s %d %s", &p.id, &p.offset, &place)
	p.last = place == "last"
	return p, err == nil && len(p.id) <= 64 && p.offset >= 0 && (p.last || place == "more")
}

var errAbandoned = wire.Broken(errors.New("the rest of the request did not arrive"))

// answerAfterBody passes the body on to its relay, and writes nothing before the body has ended.
func (s *HTTPServer) answerAfterBody(w http.ResponseWriter, r *http.Request, op string, body io.Reader, out io.Writer) error {
	p, ok := parsePart(r.Header.Get(partHeader))
	if !ok {
		http.Error(w, partHeader+" is malformed", http.StatusBadRequest)
		return nil
	}
	key := uploadKey{r.Header.Get("Authorization"), op, p.id}
	relay, err := s.relayFor(r.Context(), key, p.offset)
	if err != nil {
		discardRest(body)
		if errors.Is(err, budget.ErrBusy) {
			return cmp.Or(wire.NewWriter(out).Fail(err), err)
		}
		http.Error(w, err.Error(), http.StatusConflict)
		return err
	}
	stopWatching := context.AfterFunc(r.Context(), relay.abort)
	defer stopWatching()

	_, err = io.Copy(writerFunc(func(data []byte) (int, error) {
		n, err := relay.request.Write(data)
		relay.taken += int64(n)
		relay.idle.Reset(s.stall)
		return n, err
	}), body)
	if err == nil && !p.last {
		s.awaitNextPart(key, relay)
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	relay.idle.Stop()
	_ = relay.request.CloseWithError(err)
	if errors.Is(err, io.ErrClosedPipe) { // the handler has read all that it will
		discardRest(body)
	}
	_, _ = io.Copy(out, relay.reply)
	relay.abort()
	<-relay.done
	return relay.err
}

// relayFor starts a relay, or takes the one that waits for the part at offset.
func (s *HTTPServer) relayFor(ctx context.Context, key uploadKey, offset int64) (*relay, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.waiting[key]
	delete(s.waiting, key)
	switch {
	case r != nil && r.taken == offset:
		return r, nil
	case r != nil:
		r.abort()
		return nil, errors.New("a part of this request is missing")
	case offset > 0:
		return nil, errors.New("this server does not have the start of this request")
	case key.id != "" && s.uploads == s.maxUploads:
		return nil, budget.ErrBusy
	case key.id != "":
		s.uploads++
	}
	return s.startRelay(context.WithoutCancel(ctx), key), nil
}

func (s *HTTPServer) awaitNextPart(key uploadKey, r *relay) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-r.done:
		return
	default:
	}
	if other := s.waiting[key]; other != nil {
		other.abort()
	}
	s.waiting[key] = r
}

func (s *HTTPServer) startRelay(ctx context.Context, key uploadKey) *relay {
	ctx, cancel := context.WithCancelCause(ctx)
	in, request := io.Pipe()
	reply, out := io.Pipe()
	r := &relay{request: request, reply: reply, done: make(chan struct{}), abort: func() {
		cancel(errAbandoned)
		_, _ = request.CloseWithError(errAbandoned), reply.Close()
	}}
	r.idle = time.AfterFunc(s.stall, r.abort)
	s.running.Go(func() {
		defer s.endRelay(key, r)
		defer out.Close()
		defer func() { // net/http does the same for a handler on its own goroutine
			if cause := recover(); cause != nil {
				r.err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		r.err = wire.AnswerAndTell(ctx, s.handler, key.op, in, out, func() { _ = in.Close() })
	})
	return r
}

func (s *HTTPServer) endRelay(key uploadKey, r *relay) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[key] == r {
		delete(s.waiting, key)
	}
	if key.id != "" {
		s.uploads--
	}
	close(r.done)
}
