package httpd

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"mstore/internal/lib/budget"
)

func TestCrowdedServerSaysSoAndKeepsRoomForShortRequests(t *testing.T) {
	b, o, mux := budget.New(budget.Limits{Requests: 16}), NewObserver(slog.New(slog.DiscardHandler)), http.NewServeMux()
	o.WatchMemory(b)
	mux.Handle("/healthz", o.Health(func(*http.Request) error { return nil }))
	mux.Handle("/metrics", o.Metrics())
	for path, size := range map[string]int{"/short": shortReply, "/long": shortReply + 1} {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat("x", size)))
		})
	}
	want := func(method, path string, code int, body string) {
		t.Helper()
		w := httptest.NewRecorder()
		o.Observe(mux).ServeHTTP(w, httptest.NewRequest(method, path, nil))
		if w.Code != code || !strings.Contains(w.Body.String(), body) || code != http.StatusOK && w.Body.Len() > 100 {
			t.Errorf("%s %s gives %d %.100q", method, path, w.Code, w.Body)
		}
	}
	for range 13 {
		b.Enter()
	}
	want("GET", "/long", http.StatusOK, "xxx")
	want("GET", "/healthz?ready", http.StatusOK, "ok")
	b.Enter()
	want("GET", "/long", http.StatusServiceUnavailable, "busy")
	want("HEAD", "/long", http.StatusOK, "")
	want("GET", "/short", http.StatusOK, "xxx")
	want("GET", "/healthz", http.StatusOK, "busy")
	want("GET", "/healthz?ready", http.StatusServiceUnavailable, "busy")
	want("GET", "/metrics", http.StatusOK, "\nmstore_busy 1\n")
	want("GET", "/metrics", http.StatusOK, "\nmstore_busy_refusals_total 1\n")
}
