package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/net/wire"
)

// Over HTTP a request is a POST to Route and its op, with frames as both bodies.
const (
	Route       = "/sync/v1/"
	contentType = "application/vnd.mstore.sync"
)

// connections is enough to fill a long link, where one is held back by its window.
const connections = 4

type httpTransport struct {
	url, token string
	client     *http.Client
	answered   atomic.Bool // at some time, so a failure now may well pass
}

// HTTP reaches the server at base, through the proxy that the environment names.
func HTTP(base, token string, via link.Dialer) Transport {
	transport := via.Transport(via.Dial, connections)
	transport.DisableCompression, transport.WriteBufferSize = true, 64<<10
	return &httpTransport{url: strings.TrimSuffix(base, "/"), token: token, client: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (t *httpTransport) Streams() int { return connections }

func (t *httpTransport) Close() error {
	t.client.CloseIdleConnections()
	return nil
}

func (t *httpTransport) RoundTrip(ctx context.Context, op string, request func(io.Writer) error, reply func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, out := io.Pipe()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url+Route+op, body)
	if err != nil {
		return err
	}
	req.ContentLength = -1
	req.Header.Set("Content-Type", contentType)
	if t.token != "" {
		req.Header.Set("Authorization", "Bearer "+t.token)
	}
	return exchange(func() error {
		err := request(out)
		out.CloseWithError(err)
		return err
	}, func() error {
		// The wait for the header goes through reply's reader, where a stall is noticed.
		var response *http.Response
		var refusal error
		err := reply(readerFunc(func(p []byte) (int, error) {
			if response == nil && refusal == nil {
				response, refusal = t.send(req)
			}
			if refusal != nil {
				return 0, refusal
			}
			return response.Body.Read(p)
		}))
		if response == nil {
			return refusal
		}
		if err == nil {
			_, _ = io.CopyN(io.Discard, response.Body, 1) // reaching its end frees the connection
		}
		_ = response.Body.Close()
		return err
	}, func() {
		cancel()
		_ = body.Close()
	})
}

// send returns a response that holds frames, or says why there is none.
func (t *httpTransport) send(req *http.Request) (*http.Response, error) {
	response, err := t.client.Do(req)
	if urlErr := (*url.Error)(nil); errors.As(err, &urlErr) {
		if link.FailedTLS(err) {
			err := fault.Errorf(fault.ErrUnreachable, "%w", urlErr.Err)
			return nil, fault.WithHint(err, "check the URL; for a private CA, give its certificate with --ca-file")
		}
		// A wrong address should not take a round of retries to be noticed.
		if opErr := (*net.OpError)(nil); errors.As(err, &opErr) && opErr.Op == "dial" && !t.answered.Load() {
			return nil, fault.Errorf(fault.ErrUnreachable, "%w", opErr)
		}
		return nil, wire.Broken(urlErr.Err)
	}
	if response.StatusCode == http.StatusOK && response.Header.Get("Content-Type") == contentType {
		t.answered.Store(true)
		return response, nil
	}
	defer response.Body.Close()
	status := fmt.Sprint(response.StatusCode, " ", http.StatusText(response.StatusCode))
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		if response.Header.Get(RefusalHeader) != "" {
			status = response.Header.Get(RefusalHeader)
		}
		return nil, fault.WithHint(fault.Errorf(fault.ErrDenied, "not allowed: %.200s", status), "give a token that allows it, with --token-file or MSTORE_TOKEN")
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || t.answered.Load():
		return nil, wire.Broken(fmt.Errorf("the answer was %s, of type %.60q", status, response.Header.Get("Content-Type")))
	case response.Header.Get("Location") != "":
		return nil, fault.WithHint(fault.Errorf(fault.ErrUnreachable, "it redirects to %.200q", response.Header.Get("Location")), "use the server's own address")
	}
	err = fault.Errorf(fault.ErrUnreachable, "it is not an mstore server: the answer was %s, of type %.60q", status, response.Header.Get("Content-Type"))
	return nil, fault.WithHint(err, "check the URL, and whether it takes http or https")
}

// RefusalHeader says, in a 401 or 403, what the client lacked.
const RefusalHeader = "X-Error-Message"

// ServeHTTP answers one request with h, and returns h's error. A client that
// neither sends nor takes a byte for stall is dropped.
func ServeHTTP(w http.ResponseWriter, r *http.Request, op string, h wire.Handler, stall time.Duration) error {
	// A web page cannot send this type to another site without asking first.
	if r.Header.Get("Content-Type") != contentType {
		http.Error(w, "this route speaks "+contentType, http.StatusUnsupportedMediaType)
		return nil
	}
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // HTTP/2 always is
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Accel-Buffering", "no")
	// In full duplex, net/http races with the next request if it is left to find the body's end.
	defer func() {
		_ = control.SetReadDeadline(time.Now().Add(stall))
		_ = r.Body.Close()
	}()
	return wire.Answer(r.Context(), h, op, readerFunc(func(p []byte) (int, error) {
		_ = control.SetReadDeadline(time.Now().Add(stall))
		defer control.SetReadDeadline(time.Time{}) //nolint:errcheck // only a closed connection refuses
		return r.Body.Read(p)
	}), writerFunc(func(p []byte) (int, error) {
		_ = control.SetWriteDeadline(time.Now().Add(stall))
		n, err := w.Write(p)
		return n, cmp.Or(err, control.Flush())
	}))
}
