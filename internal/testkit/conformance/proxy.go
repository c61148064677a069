package conformance

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Fault is what a [Proxy] can do to a connection.
type Fault int

// The faults.
const (
	Cut   Fault = iota // close the connection
	Flip               // change one bit
	Stall              // carry nothing more, and keep the connection open
)

// A Proxy is a link on loopback that counts what crosses it, and can misbehave.
type Proxy struct {
	Addr  string
	Delay atomic.Int64 // each way, as a time.Duration

	listener net.Listener
	done     chan struct{}

	mu    sync.Mutex
	bytes int64
	trips []trip
}

// A trip fires when the count of bytes reaches it.
type trip struct {
	at int64
	do func(data []byte, c *connection)
}

type connection struct {
	near, far net.Conn
	stalled   atomic.Bool
}

func (c *connection) close() { _, _ = c.near.Close(), c.far.Close() }

// NewProxy leads to the server at target until the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	listener := Listen(t)
	p := &Proxy{Addr: listener.Addr().String(), listener: listener, done: make(chan struct{})}
	t.Cleanup(func() { close(p.done) })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			c := &connection{near: near, far: far}
			go p.carry(c, near, far)
			go p.carry(c, far, near)
		}
	}()
	return p
}

// Listen listens on a free port of loopback until the test ends.
func Listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Refuse makes all later connections fail.
func (p *Proxy) Refuse() { _ = p.listener.Close() }

// Bytes returns how many have crossed, both ways together.
func (p *Proxy) Bytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bytes
}

// Pending returns how many of the things asked for with After and Inject have yet to happen.
func (p *Proxy) Pending() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.trips)
}

// After calls do once n more bytes have arrived. Calls must come in rising order.
func (p *Proxy) After(n int64, do func()) { p.after(n, func([]byte, *connection) { do() }) }

// Inject is [Proxy.After] for a fault, which strikes the connection that carries the nth byte.
func (p *Proxy) Inject(n int64, f Fault) {
	p.after(n, func(data []byte, c *connection) {
		switch f {
		case Cut:
			c.close()
		case Flip:
			data[0] ^= 0x10
		case Stall:
			c.stalled.Store(true)
		}
	})
}

func (p *Proxy) after(n int64, do func([]byte, *connection)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trips = append(p.trips, trip{p.bytes + n, do})
}

func (p *Proxy) count(data []byte, c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.trips) > 0 && p.trips[0].at < p.bytes+int64(len(data)) {
		p.trips[0].do(data[max(0, p.trips[0].at-p.bytes):], c)
		p.trips = p.trips[1:]
	}
	p.bytes += int64(len(data))
}

// carry moves one direction. Its queue is the link's window: a few bytes
// without a delay, and up to 16 MiB with one.
func (p *Proxy) carry(c *connection, from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	queue := make(chan packet, min(256, p.Delay.Load()))
	defer close(queue)
	go func() {
		for next := range queue {
			time.Sleep(time.Until(next.due))
			if _, err := to.Write(next.data); err != nil {
				_ = from.Close()
			}
		}
		_ = to.Close()
	}()
	for {
		data := make([]byte, 64<<10)
		n, err := from.Read(data)
		p.count(data[:n], c)
		if c.stalled.Load() {
			<-p.done
			c.close()
			return
		}
		queue <- packet{data[:n], time.Now().Add(time.Duration(p.Delay.Load()))}
		if err != nil {
			return
		}
	}
}
