package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/conceal"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
	"mstore/store"
)

// A Site is the pages of one store. It reads the store, and never writes to it.
// Each page keeps to the models that its request's grant may read.
type Site struct {
	store            *store.Store
	stop             context.CancelFunc
	taskWait         time.Duration // how long a page waits for a task before it is sent without
	autoCompareLimit int64         // autoCompareBytes, but for tests

	pages     chan struct{} // a place for each page that is being drawn or sent
	versions  *cache[logState, []store.Info]
	sizes     *taskRunner[storeUsage]
	lastSizes atomic.Pointer[storeUsage]
	contents  *taskRunner[contents]
	hashes    *taskRunner[comparison]
	values    *taskRunner[comparison]
}

// New returns the pages of s.
func New(s *store.Store) *Site {
	ctx, stop := context.WithCancel(context.Background())
	return &Site{
		store: s, stop: stop, taskWait: 300 * time.Millisecond, autoCompareLimit: autoCompareBytes,
		pages:    make(chan struct{}, maxPages),
		versions: newCache[logState](versionsSize),
		sizes:    newTaskRunner(ctx, "sizes", "Measuring the store", (*storeUsage).size),
		contents: newTaskRunner(ctx, "contents", "Reading the list of tensors", (*contents).size),
		hashes:   newTaskRunner(ctx, "hashes", "Comparing hashes", (*comparison).size),
		values:   newTaskRunner(ctx, "values", "Comparing values", (*comparison).size),
	}
}

// ForRepo is [New] for a caller that has the store's engine.
func ForRepo(r *repo.Repo) *Site { return New(repo.As[store.Store](r)) }

// Close stops the work that pages have started.
func (s *Site) Close() { s.stop() }

// Routes returns the handlers, by their patterns for an [http.ServeMux].
func (s *Site) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /{$}":        s.serve(s.overview),
		"GET /-/model":    s.serve(s.model),
		"GET /-/version":  s.serve(s.version),
		"GET /-/diff":     s.serve(s.diff),
		"GET /login":      http.HandlerFunc(login),
		"GET /-/progress": http.HandlerFunc(s.progress),
	}
}

// serve draws and sends at most maxPages at once. A browser has a minute to take its page.
func (s *Site) serve(page func(*http.Request) ([]byte, error)) http.HandlerFunc {
	send := s.compressed(page)
	return func(w http.ResponseWriter, r *http.Request) {
		if work.Send(r.Context(), s.pages, struct{}{}) != nil {
			return
		}
		defer func() { <-s.pages }()
		send.ServeHTTP(w, r)
	}
}

func (s *Site) compressed(page func(*http.Request) ([]byte, error)) http.Handler {
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := page(r)
		if errors.Is(err, fault.ErrDenied) && !tokens.From(r.Context()).HasToken() {
			httpd.AskForToken(w, r)
			return
		}
		code := http.StatusOK
		if err != nil {
			httpd.Failed(r, err)
			code, body = errorPage(conceal.Error(repo.Of(s.store).Location(), err))
		}
		h := w.Header()
		h.Set("Content-Type", "text/html; charset=utf-8")
		h.Set("Content-Security-Policy", loadRenderer().policy+"; connect-src 'self'; form-action 'self'; frame-ancestors 'none'")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute))
		w.WriteHeader(code)
		_, _ = w.Write(body)
	}))
}

// errorPage returns the page for an error. Where the store is on the server's disk is for its log alone.
func errorPage(err error) (int, []byte) {
	code, title, why := http.StatusInternalServerError, "The store cannot be read", "The server's log says why."
	switch {
	case errors.Is(err, budget.ErrBusy):
		code, title, why = http.StatusServiceUnavailable, "The server is busy", "Try again in a moment."
	case errors.Is(err, fault.ErrUsage):
		code, title, why = http.StatusBadRequest, "That is not a ref", err.Error()
	case errors.Is(err, fault.ErrDenied):
		code, title, why = http.StatusForbidden, "Not allowed", err.Error()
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
	if poll == nil || !strings.HasPrefix(r.FormValue("key"), taskPrefix(r)) {
		http.NotFound(w, r)
		return
	}
	p := poll(r.Context(), r.FormValue("key"), s.taskWait)
	if p == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(p)
}

func (s *Site) catalog() *catalog.Catalog { return repo.Of(s.store).Catalog() }
