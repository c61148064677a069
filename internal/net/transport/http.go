package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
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

// timeoutHeader has the whole seconds for which a client waits for a sign of life.
const timeoutHeader = "Mstore-Timeout"

// The headers that deal with proxies.
const (
	// A client sends directHeader, and names it in Connection, which no proxy passes on.
	directHeader = "Mstore-Direct"
	// A server that sees a proxy answers with partsHeader.
	partsHeader = "Mstore-Parts"
	// partHeader is "ID OFFSET more" or "ID OFFSET last", on one part of a request.
	partHeader = "Mstore-Part"
)

// connections is enough to fill a long link, where one is held back by its window.
const connections = 4

type httpTransport struct {
	url, token string
	stall      time.Duration
	client     *http.Client
	answered   atomic.Bool // at some time, so a failure now may well pass

	partsOffered atomic.Bool  // the server is behind a proxy, and takes a request in parts
	partsFailed  atomic.Bool  // a part did not reach the server that had those before it
	refusedPart  atomic.Int64 // the size of a part that the proxy found too large, or 0
	acceptedPart atomic.Int64 // the size of a part above safePart that it let through, or 0
}

// HTTP reaches the server at base, through the proxy that the environment names.
func HTTP(base, token string, via link.Dialer) Transport {
	transport := via.Transport(via.Dial, connections)
	transport.DisableCompression, transport.WriteBufferSize = true, 64<<10
	transport.ExpectContinueTimeout = 2 * time.Second
	return &httpTransport{url: strings.TrimSuffix(base, "/"), token: token, stall: cmp.Or(via.Stall, link.DefaultStall), client: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (t *httpTransport) Streams() int { return connections }

func (t *httpTransport) Close() error {
	t.client.CloseIdleConnections()
	return nil
}

func (t *httpTransport) RoundTrip(ctx context.Context, op string, request func(io.Writer) error, reply func(io.Reader) error, moved func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, out := io.Pipe()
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
				response, refusal = t.send(ctx, op, body, moved)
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
func (t *httpTransport) send(ctx context.Context, op string, body io.Reader, moved func()) (*http.Response, error) {
	if t.partsOffered.Load() && !t.partsFailed.Load() {
		return t.sendInParts(ctx, op, body, moved)
	}
	response, err := t.post(ctx, op, body, -1, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusRequestEntityTooLarge && t.partsOffered.Load() {
		_ = response.Body.Close()
		t.partsFailed.Store(false)
		return nil, wire.Broken(tooLarge())
	}
	return t.checkResponse(response)
}

// post makes one HTTP request. A length of -1 is unknown.
func (t *httpTransport) post(ctx context.Context, op string, body io.Reader, length int64, extra http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url+Route+op, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = length
	maps.Copy(req.Header, extra)
	req.Header.Set("Content-Type", contentType)
	req.Header.Set(timeoutHeader, strconv.Itoa(int(t.stall/time.Second)))
	req.Header.Set(directHeader, "1")
	req.Header.Set("Connection", directHeader)
	if t.token != "" {
		req.Header.Set("Authorization", "Bearer "+t.token)
	}
	response, err := t.client.Do(req)
	if urlErr := (*url.Error)(nil); errors.As(err, &urlErr) {
		if link.FailedTLS(err) {
			err := fault.Errorf(fault.ErrUnreachable, "%w", urlErr.Err)
			return nil, fault.WithHint(err, "check the URL; for a private CA, give its certificate with --ca-file")
		}
		// A wrong address should not take a round of retries to be noticed.
		var opErr *net.OpError
		if errors.As(err, &opErr) && opErr.Op == "dial" && !t.answered.Load() {
			return nil, fault.Errorf(fault.ErrUnreachable, "%w", opErr)
		}
		return nil, wire.Broken(urlErr.Err)
	}
	return response, err
}

func tooLarge() error {
	err := errors.New("a proxy in front of the server refuses a request of this size (413)")
	return fault.WithHint(err, "lift its limit on a request's body; for nginx, set `client_max_body_size 0`")
}

// checkResponse returns response if it holds frames. Otherwise it closes it, and says what it means.
func (t *httpTransport) checkResponse(response *http.Response) (*http.Response, error) {
	if response.StatusCode == http.StatusOK && response.Header.Get("Content-Type") == contentType {
		t.answered.Store(true)
		t.partsOffered.Store(response.Header.Get(partsHeader) != "")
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
	case code == http.StatusRequestEntityTooLarge:
		return nil, fault.Errorf(fault.ErrUnreachable, "%w", tooLarge())
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || t.answered.Load():
		return nil, wire.Broken(fmt.Errorf("the answer was %s, of type %.60q", status, response.Header.Get("Content-Type")))
	case response.Header.Get("Location") != "":
		return nil, fault.WithHint(fault.Errorf(fault.ErrUnreachable, "it redirects to %.200q", response.Header.Get("Location")), "use the server's own address")
	}
	err := fault.Errorf(fault.ErrUnreachable, "it is not an mstore server: the answer was %s, of type %.60q", status, response.Header.Get("Content-Type"))
	return nil, fault.WithHint(err, "check the URL, and whether it takes http or https")
}

// RefusalHeader says, in a 401 or 403, what the client lacked.
const RefusalHeader = "X-Error-Message"
