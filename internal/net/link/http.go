package link

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"
)

// Transport returns an HTTP transport that connects with dial, through the proxy
// that the environment names, and keeps up to idle connections to a server. With a
// dialer of its own it keeps to HTTP/1.1, so that streams get a connection each.
func (d Dialer) Transport(dial func(ctx context.Context, network, address string) (net.Conn, error), idle int) *http.Transport {
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: d.RootCAs},
		MaxIdleConnsPerHost: idle, IdleConnTimeout: 30 * time.Second, ReadBufferSize: 64 << 10,
	}
}

// FailedTLS reports whether a server's certificate is not trusted, or it speaks no TLS. Trying again cures neither.
func FailedTLS(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError)) || errors.Is(err, http.ErrSchemeMismatch)
}
