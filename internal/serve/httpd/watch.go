package httpd

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
)

// errTokensChanged has a client ask again, and so be judged by the tokens as they are now.
var errTokensChanged = wire.Broken(errors.New("the server's tokens have changed"))

// watch ends the returned context, and the request's reads and writes, once the secret allows less than it did.
func (g Guard) watch(ctx context.Context, w http.ResponseWriter, secret string, had *tokens.Grant) (_ context.Context, stop func()) {
	const interval = 250 * time.Millisecond
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if _, err := work.Receive(watching, time.After(interval)); err != nil { // most requests are over by then
			return
		}
		var why error
		lost := func() bool {
			why = g.loss(secret, had)
			return why != nil
		}
		if g.Named.Until(watching, lost) != nil {
			return
		}
		cancel(why)
		for { // it has one interval to tell its client why, and may set deadlines of its own
			if _, err := work.Receive(watching, time.After(interval)); err != nil {
				return
			}
			control, past := http.NewResponseController(w), time.Unix(1, 0)
			_, _ = control.SetReadDeadline(past), control.SetWriteDeadline(past)
		}
	})
	return ctx, func() {
		stopWatching()
		watcher.Wait()
		cancel(nil)
	}
}

// loss returns nil if the secret still allows all that it did.
func (g Guard) loss(secret string, had *tokens.Grant) error {
	now, err := g.grant(secret)
	switch {
	case now.Includes(had.Scopes):
		return nil
	case err == nil && now.Problem != "":
		return fault.Errorf(fault.ErrDenied, "%s", now.Problem)
	}
	return errTokensChanged
}
