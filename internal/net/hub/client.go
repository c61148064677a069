// Package hub reads model repositories from a Hugging Face hub, and holds the
// parts of the Hub API that a server shares with its clients.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
)

// defaultEndpoint is the public Hub.
const defaultEndpoint = "https://huggingface.co"

const (
	tries         = 8 // about 30 s in all
	triesToReach  = 2 // until a hub has answered once, a failure is more likely a wrong address
	maxRedirects  = 10
	maxPause      = 15 * time.Minute
	firstDelay    = 250 * time.Millisecond
	idlePerServer = 2 * partBuffers
)

// Options say which hub to use, and how.
type Options struct {
	Endpoint string // empty for the public Hub
	Token    string
	Via      link.Dialer
	Waiting  func(why string) // if set, is told of each pause for a rate limit
	// Tries bounds the attempts in a row that get nowhere. It is 8 if 0.
	Tries int
	// OwnPages asks Endpoint for a listing's next page, whatever host the link to it names.
	OwnPages bool
}

// A Client is safe for concurrent use.
type Client struct {
	endpoint   string // with no password and no final slash
	hasToken   bool
	auth       authorizer
	transport  *http.Transport
	waiting    func(string)
	tries      int
	ownPages   bool
	firstDelay time.Duration
	partSize   int64
	buffers    chan []byte // for parts; each is nil until first used

	answered  atomic.Bool
	received  atomic.Int64
	headBytes atomic.Int64 // the bytes of all Files' heads
}

// NewClient checks the endpoint's form, and contacts nobody.
func NewClient(opts Options) (*Client, error) {
	endpoint := cmp.Or(strings.TrimRight(strings.TrimSpace(opts.Endpoint), "/"), defaultEndpoint)
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(endpoint, "?#") {
		err := fault.Errorf(fault.ErrUsage, "the hub's address %q is not an http:// or https:// URL", withoutSecrets(endpoint))
		return nil, fault.WithHint(err, "check HF_ENDPOINT")
	}
	transport := opts.Via.Transport(opts.Via.Watched, idlePerServer)
	auth := authorizer{transport, originOf(u), opts.Token, u.User}
	u.User = nil
	buffers := make(chan []byte, partBuffers)
	for range partBuffers {
		buffers <- nil
	}
	return &Client{
		endpoint: u.String(), hasToken: opts.Token != "", auth: auth, transport: transport,
		waiting: opts.Waiting, tries: cmp.Or(opts.Tries, tries), ownPages: opts.OwnPages,
		firstDelay: firstDelay, partSize: defaultPartSize, buffers: buffers,
	}, nil
}

// Endpoint returns the hub's address, fit for showing.
func (c *Client) Endpoint() string { return c.endpoint }

// Received returns how many bytes of files have been downloaded.
func (c *Client) Received() int64 { return c.received.Load() }

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// An authorizer decides on credentials hop by hop. Left to itself, net/http
// would pass them on to a subdomain, or to another port.
type authorizer struct {
	next   http.RoundTripper
	origin string
	token  string
	user   *url.Userinfo // from the endpoint's URL
}

func originOf(u *url.URL) string {
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	return u.Scheme + " " + strings.ToLower(u.Hostname()) + " " + port
}

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer") // it could show one host's signed URL to the next
	password, _ := a.user.Password()
	switch {
	case originOf(req.URL) != a.origin:
	case a.user != nil:
		req.SetBasicAuth(a.user.Username(), password)
	case a.token != "":
		req.Header.Set("Authorization", "Bearer "+a.token)
	}
	return a.next.RoundTrip(req)
}

// A temporaryError may not happen again.
type temporaryError struct{ error }

func (t temporaryError) Unwrap() error { return t.error }

// networkError marks a failure of the network. It drops the URL, whose query may be a signature.
func networkError(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if link.FailedTLS(err) {
		return fault.WithHint(fault.Errorf(fault.ErrUnreachable, "%w", err), "check HF_ENDPOINT; for a private CA, give its certificate with --ca-file")
	}
	return temporaryError{fault.Errorf(fault.ErrUnreachable, "%w", err)}
}

// getOptions say which bytes of a file a request is for. They are zero for the API.
type getOptions struct {
	byteRange string
	// The Hub may sign a URL for just the range that its resolve route was asked for.
	// So with resolving, the range goes only to where that route redirects.
	resolving bool
}

func (o getOptions) setHeaders(req *http.Request) {
	req.Header.Set("User-Agent", "mstore")
	if o.byteRange == "" {
		return
	}
	req.Header.Set("Accept-Encoding", "identity") // or net/http would unpack a file that is itself gzip
	req.Header.Set("Range", o.byteRange)
	if o.resolving && strings.Contains(req.URL.Path, "/resolve/") {
		req.Header.Del("Range")
	}
}

// get makes one attempt. The response has the status 200 or 206.
func (c *Client) get(ctx context.Context, repo, address string, opts getOptions) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	opts.setHeaders(req)
	client := http.Client{Transport: c.auth, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		opts.setHeaders(next)
		return nil
	}}
	response, err := client.Do(req)
	if err != nil {
		return nil, networkError(err)
	}
	c.answered.Store(true)
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, nil
	}
	defer response.Body.Close()
	return nil, withCode(c.refusal(repo, response), response)
}

// retry runs attempt until it succeeds, or fails for good.
func (c *Client) retry(ctx context.Context, attempt func() error) error {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.Multiplier = c.firstDelay, 2
	var last error
	tried := 0
	_, _ = backoff.Retry(ctx, func() (none struct{}, _ error) {
		last, tried = attempt(), tried+1
		neverReached := tried == triesToReach && !c.answered.Load()
		if !errors.As(last, new(temporaryError)) || tried == c.tries || neverReached {
			return none, nil
		}
		if limit, ok := errors.AsType[*rateLimit](last); ok && limit.pause > 0 {
			if c.waiting != nil {
				c.waiting(fmt.Sprintf("the hub's rate limit is reached; waiting %s", limit.pause))
			}
			return none, &backoff.RetryAfterError{Duration: limit.pause}
		}
		return none, last
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	if last != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return last
}
