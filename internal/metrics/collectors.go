package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/walpost/walpost/internal/health"
)

var (
	ready   = describe("walpost_ready", "Whether /readyz answers 200.")
	leader  = describe("walpost_leader", "Whether this relay holds the slot.")
	problem = describe("walpost_problem", "Whether a part keeps the relay unready; /readyz has the cause.", "source")
)

func collectBoard(board *health.Board) collector {
	return func(out chan<- prometheus.Metric) {
		report := board.Report()
		out <- flag(ready, report.Ready())
		out <- flag(leader, report.Role == health.Leader || report.Role == health.Backfilling)
		for _, source := range health.Sources {
			out <- flag(problem, len(report.Problems[source]) > 0, string(source))
		}
	}
}

// collector reads its figures at each scrape. It describes none in advance, because
// some come and go, and registering must not query the database.
type collector func(out chan<- prometheus.Metric)

func (collector) Describe(chan<- *prometheus.Desc)       {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func flag(desc *prometheus.Desc, set bool, labels ...string) prometheus.Metric {
	if set {
		return gauge(desc, 1, labels...)
	}
	return gauge(desc, 0, labels...)
}
