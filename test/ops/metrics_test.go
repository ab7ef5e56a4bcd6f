package ops

import (
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func peeks(s *shop.Shop) int {
	return strings.Count(s.Log(), `starting logical decoding for slot "walpost_peek`)
}

// logsDecoding makes Postgres 17 and later log each peek, as earlier ones always do.
var logsDecoding = rig.PostgresOptions{Settings: map[string]string{"log_min_messages": "debug1"}}

func waitMetric(t *testing.T, relay *rig.Relay, name string, holds func(float64) bool, labels ...string) {
	t.Helper()
	rig.Eventually(t, name+" to reach its value", func() bool {
		value, found := relay.LookupMetric(name, labels...)
		return found && holds(value)
	})
}

func is(want float64) func(float64) bool    { return func(v float64) bool { return v == want } }
func over(floor float64) func(float64) bool { return func(v float64) bool { return v > floor } }

func TestStandbyMeasuresAStallWithOnePeek(t *testing.T) {
	s := shop.Bare(t, kafka, logsDecoding).WithOutbox()
	link := s.Link()
	leader := s.Relay()
	standby := s.Launch()
	standby.WaitReady()
	s.Insert("a1")
	s.Delivered()
	waitMetric(t, standby, "walpost_lag_seconds", is(0))
	waitMetric(t, leader, "walpost_commit_to_ack_seconds_count", is(1))
	waitMetric(t, leader, "walpost_published_bytes_total", over(0), "topic="+s.Topic)

	link.Cut()
	s.Insert("a2")
	waitMetric(t, standby, "walpost_lag_seconds", over(0))
	before := peeks(s)
	s.Insert("a3")
	waitMetric(t, standby, "walpost_lag_seconds", over(3))
	if after := peeks(s); before == 0 || after != before {
		t.Errorf("the peeks went from %d to %d while the slot stood still", before, after)
	}
	waitMetric(t, leader, "walpost_pending_events", is(2))
	waitMetric(t, leader, "walpost_errors_total", over(0), "source=kafka", "cause=connection")

	link.Restore()
	waitMetric(t, standby, "walpost_lag_seconds", is(0))
}

func TestLagCountsWALThatTheLeaderHasNotRead(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = "postgres: {timeout: 2m}"
	relay := s.Relay()
	resume := freeze(t, s.Slot("walpost").ActivePID)
	s.Insert("a1")
	waitMetric(t, relay, "walpost_lag_seconds", over(1))
	waitMetric(t, relay, "walpost_pending_events", is(0))
	resume()
	s.Expect("a1")
	waitMetric(t, relay, "walpost_lag_seconds", is(0))
}

func TestBackfillShowsItsProgress(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("a", 5000, 10)
	s.Config = "max_rate: 20"
	relay := s.Launch("--backfill", "all")
	waitMetric(t, relay, "walpost_backfill_rows", is(5000))
	waitMetric(t, relay, "walpost_backfill_sent_rows", over(0))
	s.Walpost(0, "status --listen "+relay.Addr, "BACKFILLING", "of 5,000 rows sent")
}

func TestSlotMetricsAreAbsentWithoutPostgres(t *testing.T) {
	s := shop.Open(t, kafka)
	s.URL = s.URLWith(rig.URLOptions{Password: "pg-s3cret"})
	relay := s.Relay()
	watch := s.Command("status", "--watch", "--json", "--listen", relay.Addr).Start(t)
	watch.WaitLog(`"verdict":"ok"`)

	s.Postgres.Stop(rig.Fast)
	waitMetric(t, relay, "walpost_postgres_up", is(0))
	waitMetric(t, relay, "walpost_errors_total", over(0), "source=postgres")
	watch.WaitLog(`"verdict":"unknown"`)
	_, page := relay.Get("/metrics")
	_, readiness := relay.Get("/readyz?json")
	for _, text := range []string{"walpost_lag_seconds", "walpost_slot_", "pg-s3cret"} {
		if strings.Contains(page+readiness+watch.Log(), text) {
			t.Errorf("%s is shown while Postgres is down", text)
		}
	}

	s.Start()
	rig.Within(t, time.Minute, "the watch to recover", func() bool {
		_, since, _ := strings.Cut(watch.Stdout(), `"verdict":"unknown"`)
		return strings.Contains(since, `"verdict":"ok"`)
	})
	if code := watch.Stop(); code != 0 {
		t.Errorf("the watch exited %d on SIGTERM", code)
	}
}

// freeze pauses a process of this test's own Postgres.
func freeze(t *testing.T, pid int) (resume func()) {
	t.Helper()
	if pid == 0 {
		t.Fatal("no process to pause")
	}
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	resume = sync.OnceFunc(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	t.Cleanup(resume)
	return resume
}
