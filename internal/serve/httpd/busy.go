package httpd

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/felixge/httpsnoop"

	"mstore/internal/lib/budget"
)

const (
	shortReply = 1 << 20         // the longest download that starts while the server is crowded
	busyFor    = 5 * time.Second // after a request has been turned away
)

// refuseLongReplies has a crowded server answer 503 in place of a download, which might take one of its last connections for long.
func refuseLongReplies(w http.ResponseWriter, r *http.Request) (_ http.ResponseWriter, refused *bool) {
	refused = new(bool)
	return httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(next httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(code int) {
				length, _ := strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64)
				if r.Method != http.MethodGet || length <= shortReply {
					next(code)
					return
				}
				*refused = true
				clear(w.Header())
				w.Header().Set("Retry-After", strconv.Itoa(int(busyFor.Seconds())))
				refuse(w, http.StatusServiceUnavailable, budget.ErrBusy.Error())
			}
		},
		Write: func(next httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(p []byte) (int, error) {
				if *refused {
					return 0, budget.ErrBusy
				}
				return next(p)
			}
		},
		ReadFrom: func(next httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(src io.Reader) (int64, error) {
				if *refused {
					return 0, budget.ErrBusy
				}
				return next(src)
			}
		},
	}), refused
}

// admit counts the requests that h answers, and keeps room for short ones.
func (o *Observer) admit(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.budget.Enter()
		defer o.budget.Leave()
		if !o.budget.Crowded() {
			h.ServeHTTP(w, r)
			return
		}
		w, refused := refuseLongReplies(w, r)
		h.ServeHTTP(w, r)
		if *refused {
			Failed(r, budget.ErrBusy)
		}
	})
}

// busy reports whether a new request may well have to wait, or be turned away.
func (o *Observer) busy() bool {
	refused := o.lastRefusal.Load()
	return o.budget.Crowded() || o.budget.Load().Waiting > 0 || refused != nil && time.Since(*refused) < busyFor
}

// Health says, to anyone, whether check passes and whether the server is busy. A busy server
// is healthy, and must not be restarted, so it fails only a request that asks whether it is ready.
func (o *Observer) Health(check func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			Failed(r, err)
			http.Error(w, "the store cannot be read", http.StatusServiceUnavailable)
			return
		}
		switch {
		case !o.busy():
			_, _ = io.WriteString(w, "ok\n")
		case r.URL.Query().Has("ready"):
			http.Error(w, "busy", http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "busy\n")
		}
	}
}
