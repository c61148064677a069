package sync

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/link"
	"mstore/internal/net/transport"
	"mstore/internal/net/wire"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/hubapi"
	"mstore/internal/serve/web"
	"mstore/internal/source"
	"mstore/store"
)

// ServerOptions say who may use a server. With no token, anyone who can reach it may read and write.
type ServerOptions struct {
	WriteToken string // allows reading and writing
	ReadToken  string // allows reading
	ReadOnly   bool
	// AllowAnonymous lets a server with no token listen beyond loopback, and one
	// with a WriteToken be read without it.
	AllowAnonymous bool
	Log            *slog.Logger // gets a line for each request; nil for none
}

// maxRequests bounds the sync requests at work at once. Others wait their turn.
const maxRequests = 96

// A Server offers a store over HTTP. It keeps no state of its own, so several
// may share a store with each other and with the command line.
type Server struct {
	listener net.Listener
	store    *store.Store
	guard    httpd.Guard
	log      *slog.Logger
}

// NewServer prepares to serve s on l, which may be a TLS listener. It refuses to
// offer a store beyond loopback with no token, unless opts allow that.
func NewServer(ctx context.Context, s *store.Store, l net.Listener, opts ServerOptions) (*Server, error) {
	open := opts.WriteToken+opts.ReadToken == "" && !opts.AllowAnonymous
	if tcp, ok := l.Addr().(*net.TCPAddr); ok && open && !tcp.IP.IsLoopback() {
		err := fault.Errorf(fault.ErrUsage, "anyone who can reach %s could use the store", l.Addr())
		return nil, fault.WithHint(err, "give --token-file, or say --allow-anonymous")
	}
	guard := httpd.Guard{
		WriteToken: opts.WriteToken, ReadToken: opts.ReadToken, ReadOnly: opts.ReadOnly,
		PublicRead: opts.AllowAnonymous && opts.ReadToken == "", LocalOnly: open,
	}
	return &Server{l, s, guard, cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}, repo.Of(s).CheckIsStore(ctx)
}

// Serve answers requests until ctx ends, and then lets those in progress finish.
func (s *Server) Serve(ctx context.Context) error {
	observer, mux := httpd.NewObserver(s.log), http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.health)
	mux.Handle("GET /metrics", s.guard.Read(observer.Metrics()))
	s.routeSync(ctx, mux)
	site := web.New(s.store)
	defer site.Close()
	for pattern, page := range site.Routes() {
		mux.Handle(pattern, s.guard.Read(page))
	}
	// The Hub's paths begin with a model's name, so it takes all that no other route does.
	mux.Handle("/", s.guard.Read(hubapi.Handler(repo.Of(s.store))))
	return httpd.Run(ctx, s.listener, observer.Observe(mux), s.log)
}

// health says whether the store can be reached, and to anyone.
func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	if _, err := repo.Of(s.store).Catalog().Model(r.Context(), "healthz"); err != nil {
		httpd.Failed(r, err)
		http.Error(w, "the store cannot be read", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

func (s *Server) routeSync(serving context.Context, mux *http.ServeMux) {
	pool, turns := source.NewPool(), make(chan none, maxRequests)
	answer := handler(func(ctx context.Context) (*peer, error) {
		p := storePeer(ctx, repo.Of(s.store), pool)
		p.served = true
		return p, nil
	})
	inTurn := func(ctx context.Context, op string, r *wire.Reader, w *wire.Writer) error {
		if op == opWait.name { // costs nothing, and must not hold up a shutdown
			ctx, cancel := context.WithCancelCause(ctx)
			defer cancel(nil)
			defer context.AfterFunc(serving, func() { cancel(wire.Broken(errors.New("the server is shutting down"))) })()
			return answer(ctx, op, r, w)
		}
		if err := work.Send(ctx, turns, none{}); err != nil {
			return err
		}
		defer func() { <-turns }()
		return answer(ctx, op, r, w)
	}
	serve := func(needs access) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if s.guard.Allow(w, r, needs == mayWrite) {
				httpd.Failed(r, transport.ServeHTTP(w, r, r.URL.Path[len(transport.Route):], inTurn, link.DefaultStall))
			}
		}
	}
	for op, route := range routes() {
		mux.Handle("POST "+transport.Route+op, serve(route.access))
	}
	mux.Handle("POST "+transport.Route+"{unknown}", serve(mayWrite))
}
