package httpd

import (
	"net"
	"net/http"
	"sync"
	"time"
)

// A connectionLimit is a listener that lets only so many connections be served at
// once. A further one takes the place of the one that has been idle longest, or else waits.
type connectionLimit struct {
	net.Listener
	limit int

	mu      sync.Mutex
	changed *sync.Cond
	open    map[net.Conn]bool
	idle    map[net.Conn]time.Time // since when
	closed  bool
}

func limitConnections(l net.Listener, limit int) *connectionLimit {
	c := &connectionLimit{Listener: l, limit: limit, open: map[net.Conn]bool{}, idle: map[net.Conn]time.Time{}}
	c.changed = sync.NewCond(&c.mu)
	return c
}

// Accept returns the listener's own connection, since net/http looks at its type for TLS.
func (c *connectionLimit) Accept() (net.Conn, error) {
	conn, err := c.Listener.Accept()
	if err != nil {
		return nil, err
	}
	limitUnsent(conn)
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.open) >= c.limit && !c.closed {
		if len(c.idle) > 0 {
			c.closeLongestIdle()
		} else {
			c.changed.Wait()
		}
	}
	if c.closed {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	c.open[conn] = true
	return conn, nil
}

// closeLongestIdle frees a place at once, so that new connections do not queue behind the closing.
func (c *connectionLimit) closeLongestIdle() {
	var longest net.Conn
	for conn, since := range c.idle {
		if longest == nil || since.Before(c.idle[longest]) {
			longest = conn
		}
	}
	delete(c.idle, longest)
	delete(c.open, longest)
	go longest.Close() //nolint:errcheck // over TLS it writes, which may take a while
}

func (c *connectionLimit) Close() error {
	c.mu.Lock()
	c.closed = true
	c.changed.Broadcast()
	c.mu.Unlock()
	return c.Listener.Close()
}

// track is for [http.Server.ConnState].
func (c *connectionLimit) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.idle, conn)
	switch state {
	case http.StateIdle:
		if c.open[conn] {
			c.idle[conn] = time.Now()
		}
		c.changed.Broadcast()
	case http.StateClosed, http.StateHijacked:
		delete(c.open, conn)
		c.changed.Broadcast()
	}
}
