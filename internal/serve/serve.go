// Package serve puts a store's HTTP server together: the sync protocol, the web
// page, the Hub API and monitoring, behind one guard and within one budget of memory.
package serve

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/serve/conceal"
	"mstore/internal/serve/download"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/hubapi"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/internal/serve/upstream"
	"mstore/internal/serve/web"
)

// Options are those of sync.ServerOptions, which documents them.
type Options struct {
	WriteToken     string
	ReadToken      string
	TokensFile     string
	ReadOnly       bool
	AllowAnonymous bool
	Log            *slog.Logger
	Memory         int64
	Upstream       *upstream.Options
}

// A Protocol is the server's side of the sync protocol.
type Protocol struct {
	// Needs has the name of every request, and what it needs before its body is read.
	Needs map[string]tokens.Need
	// Handler returns what answers from r. serving ends when a shutdown begins. At most
	// maxIdle requests may wait for something to happen. Each request's context has a budget.Lease,
	// a tokens.Grant and, unless that may read everything, a scope.Scope.
	Handler func(serving context.Context, r *repo.Repo, maxIdle int) wire.Handler
	// Dial returns the mstore server upstream, as a client with this token sees it.
	Dial func(token string) (upstream.Peer, error)
}

// A Server offers one store on one listener.
type Server struct {
	repo     *repo.Repo
	listener net.Listener
	protocol Protocol
	guard    httpd.Guard
	log      *slog.Logger
	plan     plan
	budget   *budget.Budget
	cache    *upstream.Cache // nil with no upstream
}

// New refuses to offer a store beyond loopback with no token, unless opts allow that.
func New(ctx context.Context, r *repo.Repo, l net.Listener, protocol Protocol, opts Options) (*Server, error) {
	unguarded := opts.WriteToken == "" && opts.ReadToken == "" && opts.TokensFile == "" && !opts.AllowAnonymous
	tcp, isTCP := l.Addr().(*net.TCPAddr)
	if unguarded && isTCP && !tcp.IP.IsLoopback() {
		err := fault.Errorf(fault.ErrUsage, "anyone who can reach %s could use the store", l.Addr())
		return nil, fault.WithHint(err, "give --tokens or --token-file, or say --allow-anonymous")
	}
	if err := r.CheckIsStore(ctx); err != nil {
		return nil, err
	}
	var named *tokens.Follower
	if opts.TokensFile != "" {
		var err error
		if named, err = tokens.Follow(opts.TokensFile); err != nil {
			return nil, err
		}
	}
	memory := cmp.Or(opts.Memory, DefaultMemory)
	if opts.Upstream != nil {
		memory -= upstream.Memory
	}
	plan := planMemory(memory, r.Distant(), named != nil)
	s := &Server{
		repo: r, listener: l, protocol: protocol, plan: plan, budget: budget.New(plan.requests),
		log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		guard: httpd.Guard{
			WriteToken: opts.WriteToken, ReadToken: opts.ReadToken, Named: named, ReadOnly: opts.ReadOnly,
			PublicRead: opts.AllowAnonymous && opts.ReadToken == "", LocalOnly: unguarded,
		},
	}
	if opts.Upstream != nil {
		var err error
		host := upstream.Host{Repo: r, Log: s.log, Anonymous: s.anonymous, Dial: protocol.Dial}
		if s.cache, err = upstream.New(ctx, host, *opts.Upstream); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// anonymous returns what a client with no token may do now.
func (s *Server) anonymous() tokens.Scopes {
	switch g := s.guard; {
	case g.PublicRead || g.WriteToken+g.ReadToken == "" && g.Named == nil:
		return tokens.Everything()
	case g.Named != nil:
		if grant, err := g.Named.Grant(""); err == nil { // otherwise the guard honours no entry
			return grant.Scopes
		}
	}
	return tokens.Scopes{}
}

// Serve answers requests until ctx ends, and then lets those in progress finish.
func (s *Server) Serve(ctx context.Context) error {
	r := s.repo
	if s.guard.RefusesAllWrites() {
		var err error
		if r, err = r.Unmarked(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		defer r.Close()
	}
	if s.cache != nil {
		stop := s.cache.Start()
		defer stop() // last, since a request that comes in parts can outlast its connections
	}
	observer := httpd.NewObserver(s.log)
	observer.WatchMemory(s.budget)
	// Followers, requests that wait for memory and uploads between two parts each get
	// only a share of the connections, so that some are left for the rest.
	answer := s.protocol.Handler(ctx, r, s.plan.connections*3/4)
	answer = s.withLease(withScope(scope.NewRegistry(r, s.plan.scopes), answer))
	protocol := transport.NewHTTPServer(answer, link.DefaultStall, s.plan.connections/8)
	defer protocol.Close()
	sender := download.NewSender(s.plan.connections)
	site := web.ForServer(r, sender)
	defer site.Close()

	mux := http.NewServeMux()
	mux.Handle("GET /healthz", observer.Health(storeIsReadable(r)))
	guarded := guardedRoutes(site, sender.FurtherRanges(hubapi.Handler(r, sender)), observer.Metrics())
	for pattern, h := range guarded {
		mux.Handle(pattern, s.guard.Require(needOf(pattern), h))
	}
	s.addRegistry(mux, r, sender, guarded["/"])
	for op, need := range s.protocol.Needs {
		mux.Handle("POST "+transport.Route+op, s.guard.Require(need, syncRoute(protocol)))
	}
	// An unknown request is only told that it is.
	mux.Handle("POST "+transport.Route+"{unknown}", s.guard.Require(tokens.Need{Right: tokens.Read, OnSome: true}, syncRoute(protocol)))
	return httpd.Run(ctx, s.listener, s.guard.Identify(s.cache.Attach(observer.Observe(mux))), s.log, s.plan.connections)
}

func (s *Server) withLease(answer wire.Handler) wire.Handler {
	return func(ctx context.Context, op string, r *wire.Reader, w *wire.Writer) error {
		ctx, lease := s.budget.Open(ctx)
		defer lease.Close()
		r.Charge(lease)
		if err := answer(ctx, op, r, w); err != nil {
			return err
		}
		return r.Drain()
	}
}

func withScope(registry *scope.Registry, answer wire.Handler) wire.Handler {
	return func(ctx context.Context, op string, r *wire.Reader, w *wire.Writer) error {
		ctx, done := registry.Open(ctx)
		defer done()
		err := answer(ctx, op, r, w)
		if scope.From(ctx) != nil {
			return conceal.Cause(err)
		}
		return err
	}
}

func syncRoute(protocol *transport.HTTPServer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		httpd.Failed(r, protocol.Answer(w, r, strings.TrimPrefix(r.URL.Path, transport.Route)))
	}
}

func storeIsReadable(store *repo.Repo) func(*http.Request) error {
	return func(r *http.Request) error {
		_, err := store.Catalog().Model(r.Context(), "healthz")
		return err
	}
}
