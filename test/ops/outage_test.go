package ops

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

var shippedAlerts = flag.Bool("shipped-alerts", false, "wait for the alerts' own thresholds and delays")

func TestKafkaOutageShowsEverywhereAndClears(t *testing.T) {
	t.Parallel()
	const topic = "outbox.event.outage"
	// This test mostly waits, so with a broker of its own to kill the others run meanwhile.
	kafka := rig.StartKafka(t, rig.KafkaOptions{})
	pg := rig.StartPostgres(t, rig.PostgresOptions{Settings: map[string]string{"max_slot_wal_keep_size": "10GB"}})
	pg.Exec(`CREATE TABLE outbox (` + shop.Columns + `)`)
	flags := []string{"--postgres", pg.URL(), "--kafka", kafka.Addr()}
	// A small buffer, so that most of the backlog is WAL that the leader has not read.
	leader := rig.StartRelay(t, rig.Command{Args: flags, Config: "buffer: 64KiB"})
	leader.WaitLog(`"streaming"`)
	standby := rig.StartRelay(t, rig.Command{Args: flags})
	standby.WaitReady()
	prometheus := rig.StartPrometheus(t, alertRules(t), leader.Addr, standby.Addr)
	status := func() string { return rig.MustRun(t, "status", "--postgres", pg.URL(), "--listen", leader.Addr) }
	stopLoad := startLoad(t, pg)
	prometheus.Wait(`count(walpost_lag_seconds < 3) == 2 and on () walpost_events_published_total > 0`)

	kafka.Brokers[0].Kill()
	shop.Mentions(t, leader.WaitUnready("kafka:"), kafka.Addr(), "fix:")
	prometheus.Wait(`count(walpost_lag_seconds > 4) == 2`)
	prometheus.Wait(`count(delta(walpost_slot_lag_bytes[5s]) > 0 and walpost_slot_retained_bytes > 0) == 2`)
	prometheus.Wait(`max(walpost_lag_seconds) - min(walpost_lag_seconds) < 3 and sum(walpost_pending_events) > 0`)
	prometheus.Wait(`ALERTS{alertname="WalpostKafkaProblem", alertstate="firing"}`)
	prometheus.Wait(`ALERTS{alertname="WalpostLagHigh", alertstate="firing"}`)
	during := status()
	t.Logf("during the outage:\n%s", during)
	shop.Mentions(t, during, "STALLED", "kafka: ", kafka.Addr(), "growing by", "of a stall at this rate")

	kafka.Brokers[0].Start(t)
	leader.WaitReady()
	prometheus.Wait(`walpost_lag_seconds < 3 and walpost_leader == 1`)
	queryDashboard(t, prometheus)
	stopLoad()
	pg.WaitConfirmed("walpost")
	prometheus.Wait(`count(walpost_lag_seconds == 0 and walpost_ready == 1) == 2 and on () absent(ALERTS)`)
	shop.Mentions(t, status(), "OK: events flow")
	if got, want := len(shop.Firsts(kafka.Read(t, topic))), rig.Value[int](pg, `SELECT count(*) FROM outbox`); got != want {
		t.Fatalf("Kafka has %d events, want %d", got, want)
	}

	leader.Stop()
	standby.Stop()
	rig.Within(t, 2*rig.Patience, "the alert for no relay", func() bool {
		return len(prometheus.Query(`ALERTS{alertname="WalpostAbsent", alertstate="firing", slot="walpost"}`)) > 0
	})
}

// alertRules turns the shipped rules' minutes into seconds.
func alertRules(t *testing.T) string {
	rules := repoFile(t, "deploy/prometheus/alerts.yml")
	if *shippedAlerts {
		return rules
	}
	rules = regexp.MustCompile(`(for: \d+)m`).ReplaceAllString(rules, "${1}s")
	return strings.Replace(rules, "(walpost_lag_seconds) > 60", "(walpost_lag_seconds) > 3", 1)
}

func startLoad(t *testing.T, pg *rig.Postgres) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for retry.Sleep(ctx, 20*time.Millisecond) == nil {
			pg.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) SELECT gen_random_uuid(), 'outage', i FROM generate_series(1, 10) i`)
		}
	})
	stop = func() {
		cancel()
		writer.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// queryDashboard fails unless every query of the dashboard is valid and returns a series.
func queryDashboard(t *testing.T, prometheus *rig.Prometheus) {
	type dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr string }
		}
	}
	board := decode[dashboard](t, repoFile(t, "deploy/grafana/walpost.json"))
	var queries []string
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			call := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Query)
			queries = append(queries, fmt.Sprintf(`count by (%s) (%s) and on (%[1]s) {%[1]s="walpost", __name__="walpost_ready"}`, call[2], call[1]))
		}
	}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			// A fallback would hide a misspelt metric.
			queries = append(queries, strings.TrimSuffix(target.Expr, " or vector(0)"))
		}
	}
	fill := strings.NewReplacer("$job", "walpost", "$slot", "walpost", "$__rate_interval", "10m")
	for _, query := range queries {
		prometheus.Wait(fill.Replace(query))
	}
	t.Logf("%d dashboard queries returned data", len(queries))
}
