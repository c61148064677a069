package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
)

// A proxy may limit a body's size, and may hold all of a body back until it has
// ended. So through a proxy a long request travels in parts, a POST for each,
// which the server joins. Their size follows the link's speed.
const (
	minPart   = 16 << 10
	firstPart = 256 << 10
	safePart  = 1 << 20 // nginx's default limit
	maxPart   = 8 << 20

	quickPart = time.Second
	slowPart  = 5 * time.Second // far below the time for which the server awaits the next
)

// An upload is a request that is being sent in parts.
type upload struct {
	*httpTransport
	op, id string
	moved  func()
	offset int64 // how much the server has taken
}

func (t *httpTransport) sendInParts(ctx context.Context, op string, body io.Reader, moved func()) (*http.Response, error) {
	u := &upload{httpTransport: t, op: op, id: rand.Text(), moved: moved}
	response, err := u.sendAll(ctx, body)
	if err != nil && u.offset > 0 {
		u.abandon(ctx)
	}
	return response, err
}

func (u *upload) sendAll(ctx context.Context, body io.Reader) (*http.Response, error) {
	var unsent bytes.Buffer
	ended := false
	for size := int64(firstPart); ; {
		if refused := u.refusedPart.Load(); refused > 0 {
			size = min(size, refused/2)
		}
		if lacking := size - int64(unsent.Len()); lacking > 0 && !ended {
			_, err := io.CopyN(&unsent, body, lacking)
			ended = err == io.EOF //nolint:errorlint // a wrapped EOF is a failure
			if err != nil && !ended {
				return nil, wire.Broken(err)
			}
		}
		part := unsent.Bytes()[:min(int(size), unsent.Len())]
		// Only a short part may go without a length, as the last must. So an empty part follows a long one.
		last := ended && len(part) == unsent.Len() && len(part) <= firstPart
		began := time.Now()
		response, err := u.postPart(ctx, part, last)
		if err != nil {
			return nil, err
		}
		switch code := response.StatusCode; {
		case code == http.StatusNoContent && !last:
			if size > safePart {
				u.acceptedPart.Store(size)
			}
			u.offset += int64(len(unsent.Next(len(part))))
			size = nextPartSize(size, time.Since(began))
		case code == http.StatusRequestEntityTooLarge && len(part) > minPart:
			u.refusedPart.Store(size)
		case code == http.StatusConflict:
			_ = response.Body.Close()
			u.partsFailed.Store(true)
			err := errors.New("the server has lost the start of a request, or a proxy sent the rest to another")
			return nil, wire.Broken(fault.WithHint(err, "keep each client on one server (nginx: `ip_hash`), or lift the proxy's limit on a body (`client_max_body_size 0`)"))
		default:
			return u.checkResponse(response)
		}
		_ = response.Body.Close()
	}
}

func nextPartSize(size int64, took time.Duration) int64 {
	switch {
	case took < quickPart:
		return min(2*size, maxPart)
	case took > slowPart:
		return max(size/2, minPart)
	}
	return size
}

func (u *upload) postPart(ctx context.Context, part []byte, last bool) (*http.Response, error) {
	header := http.Header{}
	switch {
	case !last:
		header.Set(partHeader, fmt.Sprint(u.id, " ", u.offset, " more"))
	case u.offset > 0:
		header.Set(partHeader, fmt.Sprint(u.id, " ", u.offset, " last"))
	}
	size := int64(len(part))
	switch {
	case size == 0:
		return u.post(ctx, u.op, http.NoBody, 0, header)
	case size > max(safePart, u.acceptedPart.Load()):
		header.Set("Expect", "100-continue") // so that a refusal wastes nothing
	case last:
		// With a length, the server may answer before the proxy has seen the body end, and Caddy then cuts the reply short.
		size = -1
	}
	// After an early answer net/http may still be reading, so it gets a copy.
	data := bytes.NewReader(bytes.Clone(part))
	defer u.moved()
	return u.post(ctx, u.op, readerFunc(func(p []byte) (int, error) {
		u.moved()
		return data.Read(p)
	}), size, header)
}

// abandon lets the server keep what has arrived at once, and not when it tires of waiting.
func (u *upload) abandon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if response, err := u.postPart(ctx, nil, true); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
	}
}
