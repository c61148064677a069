package upstream

import (
	"context"
	"fmt"
	"net/http"

	"mstore/internal/net/transport"
)

// A kind is what the upstream is.
type kind int32

const (
	unknownKind kind = iota
	hubKind
	serverKind // another mstore server
)

// kindOf returns what the upstream is. Until that has answered once, a model's ledger tells.
func (c *Cache) kindOf(ctx context.Context, h *holding) (kind, error) {
	if k := kind(c.kind.Load()); k != unknownKind {
		return k, nil
	}
	known := h.kind()
	k, _, err := c.kinds.get(ctx, "", known != unknownKind, c.detect)
	if isFailure(err) && known != unknownKind {
		return known, nil
	}
	return k, err
}

// detect makes an empty request of the sync protocol, with no token. Only an mstore server answers in that protocol.
func (c *Cache) detect(ctx context.Context) (kind, error) {
	const syncType = "application/vnd.mstore.sync"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.opts.URL+transport.Route+"hello", http.NoBody)
	if err != nil {
		return unknownKind, failure(err)
	}
	req.Header.Set("User-Agent", "mstore")
	req.Header.Set("Content-Type", syncType)
	via := c.dialer().Transport(c.dialer().Watched, 1)
	defer via.CloseIdleConnections()
	response, err := via.RoundTrip(req)
	if err != nil {
		return unknownKind, failure(err)
	}
	defer response.Body.Close()
	k := hubKind
	switch status := response.StatusCode; {
	case status == http.StatusOK && response.Header.Get("Content-Type") == syncType,
		response.Header.Get("WWW-Authenticate") == `Bearer realm="mstore"`:
		k = serverKind
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return unknownKind, failure(fmt.Errorf("it answers %d %s", status, http.StatusText(status)))
	}
	c.kind.Store(int32(k))
	c.host.Log.Info("upstream", "url", c.opts.URL, "kind", map[kind]string{hubKind: "hub", serverKind: "mstore"}[k])
	return k, nil
}
