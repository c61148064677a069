package transport

import (
	"context"
	"net"

	"mstore/internal/net/link"
	"mstore/internal/net/wire"
)

// Local runs h in this process, behind the same bytes as a distant peer.
func Local(h wire.Handler, gauge *link.Gauge) Transport {
	return &stream{gauge: gauge, dial: func() (duplex, error) {
		near, far := net.Pipe()
		ctx, cancel := context.WithCancel(context.Background())
		p := &pipe{near, cancel, make(chan struct{})}
		go func() {
			defer close(p.served)
			defer far.Close()
			_ = ServeStream(ctx, h, far, far) // it fails only once the near end is closed
		}()
		return p, nil
	}}
}

type pipe struct {
	net.Conn
	cancel func()
	served chan struct{}
}

// hangUp waits for the server, which keeps what it has received.
func (p *pipe) hangUp() error {
	_ = p.Close()
	p.cancel()
	<-p.served
	return nil
}
