package web

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/download"
	"mstore/internal/serve/httpd"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// A Site is the pages of one store. It reads the store, and never writes to it.
// Each page keeps to the models that its request's grant may read.
type Site struct {
	store            *store.Store
	files            *download.Sender
	stop             context.CancelFunc
	taskWait         time.Duration // how long a page waits for a task before it is sent without
	autoCompareLimit int64         // autoCompareBytes, but for tests

	pages     chan struct{} // a place for each page that is being drawn or sent
	markdown  sync.Mutex    // held while any is rendered, which takes many times its size
	histories *cache[logState, history]
	sizes     *taskRunner[storeUsage]
	lastSizes atomic.Pointer[storeUsage]
	contents  *taskRunner[contents]
	hashes    *taskRunner[comparison]
	values    *taskRunner[comparison]
}

// New returns the pages of s, which read its files through the server's Sender.
func New(s *store.Store, files *download.Sender) *Site {
	ctx, stop := context.WithCancel(context.Background())
	return &Site{
		store: s, files: files, stop: stop, taskWait: 300 * time.Millisecond, autoCompareLimit: autoCompareBytes,
		pages:     make(chan struct{}, maxPages),
		histories: newCache[logState](history.size),
		sizes:     newTaskRunner(ctx, "sizes", "Measuring the store", (*storeUsage).size),
		contents:  newTaskRunner(ctx, "contents", "Reading the list of tensors", (*contents).size),
		hashes:    newTaskRunner(ctx, "hashes", "Comparing hashes", (*comparison).size),
		values:    newTaskRunner(ctx, "values", "Comparing values", (*comparison).size),
	}
}

// ForServer is [New] for a caller that has the store's engine.
func ForServer(r *repo.Repo, files *download.Sender) *Site {
	return New(repo.As[store.Store](r), files)
}

// Close stops the work that pages have started.
func (s *Site) Close() { s.stop() }

// Routes returns the handlers, by their patterns for an [http.ServeMux].
func (s *Site) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /{$}":        s.serve(s.overview),
		"GET /-/model":    s.serve(s.model),
		"GET /-/version":  s.serve(s.version),
		"GET /-/file":     s.serve(s.file),
		"GET /-/diff":     rememberMeasure(s.serve(s.diff)),
		"GET /-/progress": http.HandlerFunc(s.progress),
		"GET /login":      http.HandlerFunc(signInForm),
		"POST /login":     http.HandlerFunc(signIn),
		"POST /logout":    http.HandlerFunc(signOut),
	}
}

// OpenModels sends a browser that opens /REF, as it would on a hub, to that page. All else is for other.
func OpenModels(other http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !httpd.WantsPage(r) {
			other.ServeHTTP(w, r)
			return
		}
		ref, err := catalog.ParseRef(strings.Trim(r.URL.Path, "/"))
		if err != nil {
			other.ServeHTTP(w, r)
			return
		}
		r.Pattern = "GET /{ref}"
		w.Header().Set("Cache-Control", "no-store")
		http.Redirect(w, r, pageOf(ref), http.StatusSeeOther)
	})
}

// A page draws the answer to a request. With an error it may return a page that tells of it.
type page func(*http.Request) ([]byte, error)

// serve draws and sends at most maxPages at once.
func (s *Site) serve(draw page) http.HandlerFunc {
	compressed := gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := draw(r)
		keepsForm := body != nil && httpd.WantsPage(r)
		switch {
		case err == nil:
			send(w, http.StatusOK, body)
		case errors.Is(err, fault.ErrDenied) && !tokens.From(r.Context()).HasToken() && !keepsForm:
			httpd.AskForToken(w, r)
		default:
			httpd.Failed(r, err)
			p := s.problemWith(r, err)
			if body == nil {
				body, _ = render("problem", frameFor(r, p.Title), p)
			}
			send(w, p.status, body)
		}
	}))
	return func(w http.ResponseWriter, r *http.Request) {
		if work.Send(r.Context(), s.pages, struct{}{}) != nil {
			return
		}
		defer func() { <-s.pages }()
		compressed.ServeHTTP(w, r)
	}
}

// send gives a browser a minute to take its page.
func send(w http.ResponseWriter, status int, body []byte) {
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", loadRenderer().policy+"; connect-src 'self'; form-action 'self'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin") // with none at all, a form would not say its Origin
	h.Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute))
	w.WriteHeader(status)
	_, _ = w.Write(body)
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
