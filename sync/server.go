package sync

import (
	"context"
	"log/slog"
	"net"

	"mstore/internal/repo"
	"mstore/internal/serve"
	"mstore/internal/serve/tokens"
	"mstore/internal/serve/upstream"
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
	// Upstream, if set, makes the server a cache of that.
	Upstream *UpstreamOptions
}

// A Server offers a store over HTTP. It keeps no lasting state of its own, so several
// may share a store with each other and with the command line.
type Server struct{ server *serve.Server }

// NewServer prepares to serve s on l, which may be a TLS listener. It refuses to
// offer a store beyond loopback with no token, unless opts allow that.
func NewServer(ctx context.Context, s *store.Store, l net.Listener, opts ServerOptions) (*Server, error) {
	protocol := serve.Protocol{Needs: map[string]tokens.Need{}, Handler: servedHandler, Dial: opts.Upstream.dialer(s)}
	for name := range routes() {
		protocol.Needs[name] = ruleOf(name).need()
	}
	server, err := serve.New(ctx, repo.Of(s), l, protocol, serve.Options{
		WriteToken: opts.WriteToken, ReadToken: opts.ReadToken, TokensFile: opts.TokensFile, ReadOnly: opts.ReadOnly,
		AllowAnonymous: opts.AllowAnonymous, Log: opts.Log, Memory: opts.Memory, Upstream: (*upstream.Options)(opts.Upstream),
	})
	if err != nil {
		return nil, err
	}
	return &Server{server}, nil
}

// Serve answers requests until ctx ends, and then lets those in progress finish.
func (s *Server) Serve(ctx context.Context) error { return s.server.Serve(ctx) }
