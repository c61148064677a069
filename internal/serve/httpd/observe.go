package httpd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"mstore/internal/lib/budget"
	"mstore/internal/serve/conceal"
	"mstore/internal/serve/tokens"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// An Observer logs and counts requests. It sees no header and no query, so no token.
type Observer struct {
	log      *slog.Logger
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	failures *prometheus.CounterVec
	bytes    *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
	active   prometheus.Gauge
	refusals prometheus.Counter

	budget      *budget.Budget
	lastRefusal atomic.Pointer[time.Time]
}

// NewObserver logs to log.
func NewObserver(log *slog.Logger) *Observer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return metrics.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Observer{
		log: log, registry: registry, budget: budget.New(budget.Limits{}),
		requests: counter("mstore_requests_total", "Requests answered.", "route", "code"),
		failures: counter("mstore_failures_total", "Requests that ended in an error, whatever their status.", "route"),
		bytes:    counter("mstore_body_bytes_total", "Bytes of bodies, received (in) and sent (out).", "route", "direction"),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mstore_request_seconds", Help: "How long requests took.", Buckets: prometheus.ExponentialBuckets(0.002, 4, 10),
		}, []string{"route"}),
		active:   metrics.NewGauge(prometheus.GaugeOpts{Name: "mstore_requests_active", Help: "Requests in progress."}),
		refusals: metrics.NewCounter(prometheus.CounterOpts{Name: "mstore_busy_refusals_total", Help: "Requests that were told to ask again later."}),
	}
}

// WatchMemory has the Observer count requests in b, and adds b's use to the metrics. It comes before any request.
func (o *Observer) WatchMemory(b *budget.Budget) {
	o.budget = b
	metrics := promauto.With(o.registry)
	gauge := func(name, help string, value func() int64) {
		metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	counter := func(name, help string, value func() int64) {
		metrics.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("mstore_reserved_bytes", "Memory that sync requests hold of the budget.", func() int64 {
		now, _ := b.Used()
		return now
	})
	gauge("mstore_reserved_peak_bytes", "The most that they have held at once.", func() int64 {
		_, peak := b.Used()
		return peak
	})
	gauge("mstore_busy", "1 if a new request may have to wait, or be told to ask later.", func() int64 {
		if o.busy() {
			return 1
		}
		return 0
	})
	gauge("mstore_requests_limit", "How many requests can be in progress.", func() int64 { return b.Load().MaxActive })
	gauge("mstore_requests_waiting", "Sync requests that wait for memory or for a turn.", func() int64 { return b.Load().Waiting })
	gauge("mstore_coded_cache_bytes", "Coded chunks that are kept for other pulls.", func() int64 { return b.Load().ResultBytes })
	counter("mstore_chunks_coded_total", "Chunks that were coded for a pull.", func() int64 { return b.Load().Made })
	counter("mstore_chunks_shared_total", "Chunks that a pull took as they were coded for another.", func() int64 { return b.Load().Shared })
}

// Metrics serves the Prometheus metrics.
func (o *Observer) Metrics() http.Handler {
	return promhttp.HandlerFor(o.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

type failureKey struct{}

// Failed notes why a request failed, for its log line.
func Failed(r *http.Request, err error) {
	if slot, ok := r.Context().Value(failureKey{}).(*error); ok {
		*slot = err
	}
}

type countedBody struct {
	io.ReadCloser
	n atomic.Int64
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.n.Add(int64(n))
	return n, err
}

// Observe returns mux, observed. Metrics go by its patterns, so clients cannot invent labels.
func (o *Observer) Observe(mux *http.ServeMux) http.Handler {
	admitted := o.admit(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.active.Inc()
		defer o.active.Dec()
		var failure error
		body := &countedBody{ReadCloser: r.Body}
		r = r.WithContext(context.WithValue(r.Context(), failureKey{}, &failure))
		r.Body = body
		m := httpsnoop.CaptureMetrics(admitted, w, r)

		route := cmp.Or(r.Pattern, "none")
		o.requests.WithLabelValues(route, strconv.Itoa(m.Code)).Inc()
		o.bytes.WithLabelValues(route, "in").Add(float64(body.n.Load()))
		o.bytes.WithLabelValues(route, "out").Add(float64(m.Written))
		o.seconds.WithLabelValues(route).Observe(m.Duration.Seconds())
		level, attrs := slog.LevelInfo, []slog.Attr{
			slog.String("method", r.Method), slog.String("path", r.URL.Path), slog.Int("status", m.Code), slog.String("client", r.RemoteAddr),
			slog.Int64("bytes_in", body.n.Load()), slog.Int64("bytes_out", m.Written), slog.Float64("seconds", m.Duration.Seconds()),
		}
		grant := tokens.From(r.Context())
		attrs = append(attrs, slog.String("token", grant.Name))
		if grant.Problem != "" {
			attrs = append(attrs, slog.String("token_problem", grant.Problem))
		}
		if errors.Is(failure, budget.ErrBusy) {
			o.refusals.Inc()
			o.lastRefusal.Store(new(time.Now()))
		}
		if failure != nil {
			o.failures.WithLabelValues(route).Inc()
			level, attrs = slog.LevelWarn, append(attrs, slog.String("error", conceal.Full(failure)))
		}
		o.log.LogAttrs(r.Context(), level, "request", attrs...)
	})
}
