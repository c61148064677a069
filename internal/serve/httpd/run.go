package httpd

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"
)

// grace is how long requests in progress may take to finish at shutdown.
const grace = 25 * time.Second

// Run serves h until ctx ends, and then until the requests in progress have.
// It serves at most maxConnections at once.
func Run(ctx context.Context, l net.Listener, h http.Handler, log *slog.Logger, maxConnections int) error {
	limited := limitConnections(l, maxConnections)
	var handlers sync.RWMutex
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handlers.RLock()
			defer handlers.RUnlock()
			h.ServeHTTP(w, r)
		}),
		ReadHeaderTimeout: 20 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
		ConnState: limited.track, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1}, // a connection is budgeted for one request
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(limited) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	var err error
	if server.Shutdown(ctx) != nil {
		err = server.Close()
	}
	// A transfer that was cut off still seals what it has received.
	handlers.Lock()
	defer handlers.Unlock()
	return err
}
