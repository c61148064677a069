package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/gzhttp"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/httpd"
	"mstore/merkle"
	"mstore/store"
)

// A Site is the pages of one store. It reads the store, and never writes to it.
type Site struct {
	store    *store.Store
	stop     context.CancelFunc
	patience time.Duration // how long a page waits for a task before it is sent without
	eager    int64         // eagerBytes, but for tests

	versions  *lru.Cache[logState, []store.Info]
	sizes     *board[sizes]
	lastSizes atomic.Pointer[sizes]
	contents  *board[contents]
	hashes    *board[comparison]
	values    *board[comparison]
}

// New returns the pages of s.
func New(s *store.Store) *Site {
	ctx, stop := context.WithCancel(context.Background())
	versions, _ := lru.New[logState, []store.Info](16) // fails only for a size below 1
	return &Site{
		store: s, stop: stop, patience: 300 * time.Millisecond, eager: eagerBytes, versions: versions,
		sizes:    newBoard[sizes](ctx, "sizes", "Measuring the store", 1),
		contents: newBoard[contents](ctx, "contents", "Reading the list of tensors", 4),
		hashes:   newBoard[comparison](ctx, "hashes", "Comparing hashes", 2),
		values:   newBoard[comparison](ctx, "values", "Comparing values", 6),
	}
}

// Close stops the work that pages have started.
func (s *Site) Close() { s.stop() }

// Routes returns the handlers, by their patterns for an [http.ServeMux].
func (s *Site) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /{$}":        serve(s.overview),
		"GET /-/model":    serve(s.model),
		"GET /-/version":  serve(s.version),
		"GET /-/diff":     serve(s.diff),
		"GET /-/progress": http.HandlerFunc(s.progress),
	}
}

func serve(page func(*http.Request) ([]byte, error)) http.Handler {
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := page(r)
		code := http.StatusOK
		if err != nil {
			httpd.Failed(r, err)
			code, body = problem(r, err)
		}
		h := w.Header()
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Content-Security-Policy", loadKit().policy+"; connect-src 'self'; form-action 'self'; frame-ancestors 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		w.WriteHeader(code)
		_, _ = w.Write(body)
	}))
}

// problem returns the page for an error. Where the store is on the server's disk is for its log alone.
func problem(r *http.Request, err error) (int, []byte) {
	code, title, why := http.StatusInternalServerError, "The store cannot be read", "The server's log says why."
	switch {
	case errors.Is(err, fault.ErrUsage):
		code, title, why = http.StatusBadRequest, "That is not a ref", err.Error()
	case errors.Is(err, fault.ErrNotFound):
		code, title = http.StatusNotFound, "Not found"
		why, _, _ = strings.Cut(err.Error(), " in ") // no ref has a space
		why, _, _ = strings.Cut(why, ": ")
	case errors.Is(err, fault.ErrCorrupt), errors.Is(err, merkle.ErrInvalid):
		title, why = "The store is damaged", "Run mstore verify on it. The server's log says more."
	}
	body, _ := render("problem", frame{Title: title, Served: true}, struct{ Title, Why string }{title, why})
	return code, body
}

// progress answers with a task's bytes so far, or with no content once it has ended.
func (s *Site) progress(w http.ResponseWriter, r *http.Request) {
	poll := map[string]func(context.Context, string, time.Duration) *pending{
		s.sizes.name: s.sizes.poll, s.contents.name: s.contents.poll, s.hashes.name: s.hashes.poll, s.values.name: s.values.poll,
	}[r.FormValue("of")]
	w.Header().Set("Cache-Control", "no-store")
	if poll == nil {
		http.NotFound(w, r)
	} else if p := poll(r.Context(), r.FormValue("key"), s.patience); p == nil {
		w.WriteHeader(http.StatusNoContent)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(p)
	}
}

func (s *Site) catalog() *catalog.Catalog { return repo.Of(s.store).Catalog() }
