package sync

import (
	"context"
	"errors"
	"log/slog"
	"net"

	"mstore/internal/chunk"
	"mstore/internal/lib/budget"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/serve"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// ServerOptions say who may use a server. With no token, anyone who can reach it may read and write.
type ServerOptions struct {
	WriteToken string // allows reading and writing
	ReadToken  string // allows reading
	// TokensFile is a file of named tokens with scopes, as `mstore token` writes it.
	// The server follows every change to it.
	TokensFile string
	ReadOnly   bool
	// AllowAnonymous lets a server with no token listen beyond loopback, and one
	// with tokens but no ReadToken be read without one.
	AllowAnonymous bool
	Log            *slog.Logger // gets a line for each request; nil for none
	// Memory is the server's budget in bytes: 4 GiB if 0, and best at least 1 GiB. It counts
	// what is in use. To hold garbage to it too, call [runtime/debug.SetMemoryLimit].
	Memory int64
}

// A Server offers a store over HTTP. It keeps no lasting state of its own, so several
// may share a store with each other and with the command line.
type Server struct{ server *serve.Server }

// NewServer prepares to serve s on l, which may be a TLS listener. It refuses to
// offer a store beyond loopback with no token, unless opts allow that.
func NewServer(ctx context.Context, s *store.Store, l net.Listener, opts ServerOptions) (*Server, error) {
	protocol := serve.Protocol{Needs: map[string]tokens.Need{}, Handler: servedHandler}
	for name := range routes() {
		protocol.Needs[name] = ruleOf(name).need()
	}
	server, err := serve.New(ctx, repo.Of(s), l, protocol, serve.Options(opts))
	if err != nil {
		return nil, err
	}
	return &Server{server}, nil
}

// Serve answers requests until ctx ends, and then lets those in progress finish.
func (s *Server) Serve(ctx context.Context) error { return s.server.Serve(ctx) }

// servedHandler is [handler] for the clients of a Server.
func servedHandler(serving context.Context, r *repo.Repo, maxWaits int) wire.Handler {
	pool, limits := chunk.NewPool(), newLimits(maxWaits)
	answer := handler(func(ctx context.Context) (peer, error) {
		return newStorePeer(ctx, r, storeAccess{pool: pool, served: true, scope: scope.From(ctx)}), nil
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

// limits are a Server's bounds on the requests whose cost cannot be counted in bytes beforehand.
type limits struct {
	wholeStore budget.Turns // their memory grows with the store
	names      budget.Turns // theirs grows with its lists of names
	readBacks  budget.Turns // theirs grows with the trees that they search for a file
	searches   budget.Turns // theirs grows with the versions in which they seek a source
	groups     budget.Turns // theirs grows with the version that their parts make
	waits      chan none
}

type limitsKey struct{}

func newLimits(maxWaits int) *limits {
	return &limits{
		wholeStore: budget.NewTurns(1), names: budget.NewTurns(4), readBacks: budget.NewTurns(4), searches: budget.NewTurns(1),
		groups: budget.NewTurns(4), waits: make(chan none, maxWaits),
	}
}

// limitsOf returns nil outside a Server.
func limitsOf(ctx context.Context) *limits {
	l, _ := ctx.Value(limitsKey{}).(*limits)
	return l
}
