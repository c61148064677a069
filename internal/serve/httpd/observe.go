package httpd

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"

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
		log: log, registry: registry,
		requests: counter("mstore_requests_total", "Requests answered.", "route", "code"),
		failures: counter("mstore_failures_total", "Requests that ended in an error, whatever their status.", "route"),
		bytes:    counter("mstore_body_bytes_total", "Bytes of bodies, received (in) and sent (out).", "route", "direction"),
		seconds: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mstore_request_seconds", Help: "How long requests took.", Buckets: prometheus.ExponentialBuckets(0.002, 4, 10),
		}, []string{"route"}),
		active: metrics.NewGauge(prometheus.GaugeOpts{Name: "mstore_requests_active", Help: "Requests in progress."}),
	}
}

// WatchMemory adds the use of b to the metrics.
func (o *Observer) WatchMemory(b *budget.Budget) {
	metrics := promauto.With(o.registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "mstore_reserved_bytes", Help: "Memory that sync requests hold of the budget."}, func() float64 {
		now, _ := b.Used()
		return float64(now)
	})
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "mstore_reserved_peak_bytes", Help: "The most that they have held at once."}, func() float64 {
		_, peak := b.Used()
		return float64(peak)
	})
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
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.active.Inc()
		defer o.active.Dec()
		var failure error
		body := &countedBody{ReadCloser: r.Body}
		r = r.WithContext(context.WithValue(r.Context(), failureKey{}, &failure))
		r.Body = body
		m := httpsnoop.CaptureMetrics(mux, w, r)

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
		if failure != nil {
			o.failures.WithLabelValues(route).Inc()
			level, attrs = slog.LevelWarn, append(attrs, slog.String("error", conceal.Full(failure)))
		}
		o.log.LogAttrs(r.Context(), level, "request", attrs...)
	})
}
