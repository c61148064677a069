package sync

import (
	"context"
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// servedHandler is [handler] for the clients of a Server.
func servedHandler(serving context.Context, r *repo.Repo, maxWaits int) wire.Handler {
	pool, limits := chunk.NewPool(), newLimits(r, maxWaits)
	answer := handler(func(ctx context.Context) (peer, error) {
		access := storeAccess{pool: pool, served: true, scope: scope.From(ctx), coder: &sharedCoder{ctx, budget.From(ctx), limits.coding}}
		return newStorePeer(ctx, r, access), nil
	})
	return func(ctx context.Context, op string, r *wire.Reader, w *wire.Writer) error {
		ctx = store.WithWho(ctx, tokens.From(ctx).Name)
		ctx, cancel := context.WithCancelCause(context.WithValue(ctx, limitsKey{}, limits))
		defer cancel(nil)
		if op == opWait.name { // it must not hold up a shutdown
			stop := context.AfterFunc(serving, func() { cancel(wire.Broken(errors.New("the server is shutting down"))) })
			defer stop()
		}
		return answer(ctx, op, r, w)
	}
}

// limits are a Server's bounds on the requests whose cost cannot be counted in bytes beforehand, and what its requests share.
type limits struct {
	wholeStore budget.Turns // their memory grows with the store
	names      budget.Turns // theirs grows with its lists of names
	readBacks  budget.Turns // theirs grows with the trees that they search for a file
	searches   budget.Turns // theirs grows with the versions in which they seek a source
	groups     budget.Turns // theirs grows with the version that their parts make
	coding     budget.Turns // for one chunk of a pull
	parking    budget.Turns // for making one frame, when there is no spare memory
	waits      chan none

	logs    *logWatcher
	writers openWriters
}

type limitsKey struct{}

func newLimits(r *repo.Repo, maxWaits int) *limits {
	return &limits{
		wholeStore: budget.NewTurns(1), names: budget.NewTurns(4), readBacks: budget.NewTurns(4), searches: budget.NewTurns(1),
		groups: budget.NewTurns(4), coding: budget.NewTurns(work.Workers()), parking: budget.NewTurns(work.Workers()),
		waits: make(chan none, maxWaits), logs: newLogWatcher(r),
	}
}

// limitsOf returns nil outside a Server.
func limitsOf(ctx context.Context) *limits {
	l, _ := ctx.Value(limitsKey{}).(*limits)
	return l
}
