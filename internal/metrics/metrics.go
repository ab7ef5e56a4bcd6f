// Package metrics defines what /metrics serves.
package metrics

import (
	"cmp"
	"net/http"
	"runtime"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/walpost/walpost/internal/cleanup"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/printable"
	"github.com/walpost/walpost/internal/source"
)

// Rows choose topics, so topics beyond the first mostTopics share one label, which
// no real topic can have.
const (
	mostTopics  = 1000
	otherTopics = "(other)"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	Reconnects  prometheus.Counter
	DeadLetters prometheus.Gauge
	Parked      prometheus.Gauge
	Cleanup     cleanup.Metrics

	registry                  *prometheus.Registry
	factory                   promauto.Factory
	clock                     *serverClock
	commitToAck               prometheus.Histogram
	errors                    *prometheus.CounterVec
	published, publishedBytes *prometheus.CounterVec

	mu      sync.Mutex
	byTopic map[string]topicCounters
	flow    func() Flow
}

type topicCounters struct{ events, bytes prometheus.Counter }

// latencyBuckets run from a healthy relay's millisecond to an outage.
var latencyBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60, 600}

// New registers the relay's metrics. Scrapes take the slot's state from monitor.
func New(src source.Source, monitor *source.Monitor, version string, board *health.Board) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The label lets a query join the replicas of one slot.
	ours := prometheus.WrapRegistererWith(prometheus.Labels{"slot": src.Config.Postgres.Slot}, registry)
	with := promauto.With(ours)
	m := &Metrics{
		registry: registry,
		factory:  with,
		clock:    newServerClock(),
		byTopic:  map[string]topicCounters{},
		published: with.NewCounterVec(prometheus.CounterOpts{
			Name: "walpost_events_published_total", Help: "Events that Kafka has acknowledged."}, []string{"topic"}),
		publishedBytes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "walpost_published_bytes_total", Help: "Size of the events that Kafka has acknowledged, before compression."}, []string{"topic"}),
		commitToAck: with.NewHistogram(prometheus.HistogramOpts{
			Name: "walpost_commit_to_ack_seconds", Help: "Time from a transaction's commit to the delivery of its last event.", Buckets: latencyBuckets}),
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "walpost_errors_total", Help: "Failed attempts on Postgres, and new problems of the other parts."}, []string{"source", "cause"}),
		Reconnects: with.NewCounter(prometheus.CounterOpts{
			Name: "walpost_reconnects_total", Help: "Attempts to reach Postgres again after a failure."}),
		DeadLetters: with.NewGauge(prometheus.GaugeOpts{
			Name: "walpost_dead_letters", Help: "Dead letters that wait for an operator, as the leader counts them."}),
		Parked: with.NewGauge(prometheus.GaugeOpts{
			Name: "walpost_parked_events", Help: "Events parked behind a dead letter or with their topic, as the leader counts them."}),
		Cleanup: cleanup.Metrics{
			RemovedRows: with.NewCounter(prometheus.CounterOpts{
				Name: "walpost_cleanup_removed_rows_total", Help: "Outbox rows that cleanup has deleted or archived."}),
			DroppedPartitions: with.NewCounter(prometheus.CounterOpts{
				Name: "walpost_cleanup_dropped_partitions_total", Help: "Partitions that cleanup has dropped."}),
			Blocked: with.NewGauge(prometheus.GaugeOpts{
				Name: "walpost_cleanup_blocked", Help: "Whether something keeps the leader's cleanup from working; /readyz has the cause."}),
			Lag: with.NewGauge(prometheus.GaugeOpts{
				Name: "walpost_cleanup_lag_seconds", Help: "How long the oldest row in the delivery log has been due for removal."}),
		},
	}
	with.NewGauge(prometheus.GaugeOpts{
		Name: "walpost_build_info", Help: "Always 1; the labels name the build and the database.",
		ConstLabels: prometheus.Labels{"version": version, "go_version": runtime.Version(), "database": DatabaseLabel(src)},
	}).Set(1)
	// increase() misses the first error of a series that did not start at 0.
	for _, source := range health.Sources {
		for _, cause := range causes {
			m.errors.WithLabelValues(string(source), cause)
		}
	}
	board.OnProblem(m.countProblem)
	slot := &slotReader{monitor: monitor, clock: m.clock, flow: m.ReadFlow}
	slot.meter.Delivered = func() pglogrepl.LSN { return m.ReadFlow().Delivered }
	ours.MustRegister(collector(slot.collect), collector(m.collectFlow), collectBoard(board))
	return m
}

// CountDroppedLogLines serves the result of readCount as a counter.
func (m *Metrics) CountDroppedLogLines(readCount func() int64) {
	m.factory.NewCounterFunc(prometheus.CounterOpts{
		Name: "walpost_log_dropped_lines_total", Help: "Log lines dropped because stderr was not read fast enough.",
	}, func() float64 { return float64(readCount()) })
}

// DatabaseLabel is the database label of walpost_build_info.
func DatabaseLabel(src source.Source) string {
	conf := src.DB.Config().ConnConfig
	return printable.Line(cmp.Or(conf.Database, conf.User))
}

// Published counts a batch that Kafka has stored.
func (m *Metrics) Published(topic string, events, bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	counters, known := m.byTopic[topic]
	if !known && len(m.byTopic) >= mostTopics {
		topic = otherTopics
		counters, known = m.byTopic[topic]
	}
	if !known {
		counters = topicCounters{m.published.WithLabelValues(topic), m.publishedBytes.WithLabelValues(topic)}
		m.byTopic[topic] = counters
	}
	counters.events.Add(float64(events))
	counters.bytes.Add(float64(bytes))
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	// A compressor costs more memory than the text that it would shrink.
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}
