package httpd

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
)

// errTokensChanged has a client ask again, and so be judged by the tokens as they are now.
var errTokensChanged = wire.Broken(errors.New("the server's tokens have changed"))

// watch ends the returned context, and the request's reads and writes, once the secret allows less than it did.
func (g Guard) watch(ctx context.Context, w http.ResponseWriter, secret string, had *tokens.Grant) (_ context.Context, stop func()) {
	const interval = 250 * time.Millisecond
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	ticker, done := time.NewTicker(interval), make(chan struct{})
	watching.Go(func() {
		for lost := false; ; {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			if lost { // it has had one interval to tell its client why
				control, past := http.NewResponseController(w), time.Unix(1, 0)
				_, _ = control.SetReadDeadline(past), control.SetWriteDeadline(past)
			} else if why := g.loss(secret, had); why != nil {
				lost = true
				cancel(why)
			}
		}
	})
	return ctx, func() {
		ticker.Stop()
		close(done)
		watching.Wait()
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
