// Package transport carries requests of the sync protocol to a peer and its
// replies back: within the process, through ssh or over HTTP.
package transport

import (
	"context"
	"fmt"
	"io"
	"time"

	"mstore/internal/net/wire"
)

// A Transport connects when it is first used, and again after a failure.
type Transport interface {
	// RoundTrip sends what request writes, and meanwhile lets reply read the
	// answer. It returns once both have. It calls moved when bytes that it had
	// held back get through.
	RoundTrip(ctx context.Context, op string, request func(io.Writer) error, reply func(io.Reader) error, moved func()) error
	// Streams returns how many round trips are worth running at once.
	Streams() int
	Close() error
}

// Call makes one round trip of frames, and gives up if nothing moves for stall.
func Call(ctx context.Context, t Transport, stall time.Duration, op string, request func(*wire.Writer) error, reply func(*wire.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := &stallTimer{limit: stall, expired: func() { cancel(wire.Broken(fmt.Errorf("nothing arrived for %v", stall))) }}
	defer timer.stop()
	err := t.RoundTrip(ctx, op, func(out io.Writer) error {
		w := wire.NewWriter(timer.writer(out))
		if err := request(w); err != nil {
			return err
		}
		return w.End()
	}, func(in io.Reader) error {
		r := wire.NewReader(timer.reader(in))
		if err := reply(r); err != nil {
			return err
		}
		return r.Drain()
	}, timer.restart)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
