// Package link counts the bytes that cross a connection, and holds them to a rate.
package link

import (
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A Gauge measures all the connections to one peer, both ways together.
type Gauge struct {
	bytes   atomic.Int64
	limiter *rate.Limiter
}

// NewGauge returns a Gauge that lets through bytesPerSecond, or any rate for 0.
func NewGauge(bytesPerSecond int64) *Gauge {
	if bytesPerSecond <= 0 {
		return &Gauge{}
	}
	return &Gauge{limiter: rate.NewLimiter(rate.Limit(bytesPerSecond), int(min(bytesPerSecond/20+1, 1<<20)))}
}

// Bytes returns how many have crossed so far.
func (g *Gauge) Bytes() int64 { return g.bytes.Load() }

// portion shortens p to what may cross at once: a twentieth of a second's worth.
func (g *Gauge) portion(p []byte) []byte {
	if g.limiter == nil {
		return p
	}
	return p[:min(len(p), g.limiter.Burst())]
}

func (g *Gauge) count(n int) {
	g.bytes.Add(int64(n))
	if g.limiter != nil {
		time.Sleep(g.limiter.ReserveN(time.Now(), n).Delay())
	}
}

type gauged struct {
	io.ReadWriter
	*Gauge
}

func (g gauged) Read(p []byte) (int, error) {
	n, err := g.ReadWriter.Read(g.portion(p))
	g.count(n)
	return n, err
}

func (g gauged) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = g.ReadWriter.Write(g.portion(p[written:]))
		g.count(n)
		written += n
	}
	return written, err
}

// Stream returns rw, measured.
func (g *Gauge) Stream(rw io.ReadWriter) io.ReadWriter { return gauged{rw, g} }
