package link

import (
	"cmp"
	"context"
	"crypto/x509"
	"io"
	"net"
	"time"
)

// DefaultStall is how long a link may carry nothing before it counts as broken.
const DefaultStall = time.Minute

// A Dialer is how one peer is reached. The zero value measures nothing and trusts the system's CAs.
type Dialer struct {
	Gauge   *Gauge
	Stall   time.Duration // 0 for DefaultStall
	RootCAs *x509.CertPool
}

func (d Dialer) stall() time.Duration { return cmp.Or(d.Stall, DefaultStall) }

// Dial returns a measured connection.
func (d Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return d.dial(ctx, network, address, func(c net.Conn) net.Conn { return c })
}

// Watched is Dial for a protocol with no signs of life of its own: the
// connection fails once nothing has moved, either way, for the stall time.
func (d Dialer) Watched(ctx context.Context, network, address string) (net.Conn, error) {
	return d.dial(ctx, network, address, func(c net.Conn) net.Conn { return watched{c, d.stall()} })
}

func (d Dialer) dial(ctx context.Context, network, address string, wrap func(net.Conn) net.Conn) (net.Conn, error) {
	c, err := (&net.Dialer{Timeout: d.stall()}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c = wrap(c)
	if d.Gauge != nil {
		c = conn{c, d.Gauge.Stream(c)}
	}
	return c, nil
}

type conn struct {
	net.Conn
	stream io.ReadWriter
}

func (c conn) Read(p []byte) (int, error)  { return c.stream.Read(p) }
func (c conn) Write(p []byte) (int, error) { return c.stream.Write(p) }

type watched struct {
	net.Conn
	stall time.Duration
}

func (w watched) Read(p []byte) (int, error) {
	_ = w.SetDeadline(time.Now().Add(w.stall)) // it fails only on a closed connection, as Read then does
	return w.Conn.Read(p)
}

func (w watched) Write(p []byte) (int, error) {
	_ = w.SetDeadline(time.Now().Add(w.stall))
	return w.Conn.Write(p)
}
