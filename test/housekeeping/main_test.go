// Package housekeeping drives cleanup, replay and verify in the built binary against
// real Postgres and real Apache Kafka.
package housekeeping

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/verify"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// kafka is shared by all tests. It creates missing topics with three partitions.
var kafka *rig.Kafka

func TestMain(m *testing.M) {
	rig.Main(func(p *rig.Program) int {
		kafka = rig.StartKafka(p, rig.KafkaOptions{Links: 4, Properties: map[string]string{"log.cleaner.backoff.ms": "200", "log.cleaner.enable": "true"}})
		return m.Run()
	})
}

// eager makes every delivered row due at once.
const eager = "cleanup: {retain: 1ms}\n"

// retainAll turns the delivery log on, and makes no row due.
const retainAll = "cleanup: {retain: 1000h}\n"

// severalRounds is time enough for cleanup to remove a row that it should not.
const severalRounds = 4 * time.Second

func idsIn(s *shop.Shop, table string) string {
	return rig.Value[string](s.Postgres, `SELECT coalesce(string_agg(id::text, ' ' ORDER BY id), '') FROM `+table)
}

// waitKept waits until the outbox holds exactly these ids.
func waitKept(t *testing.T, s *shop.Shop, want string) {
	t.Helper()
	rig.Eventually(t, "the outbox to hold only "+want, func() bool {
		got := idsIn(s, "outbox")
		for id := range strings.FieldsSeq(want) {
			if !strings.Contains(" "+got+" ", " "+id+" ") {
				t.Fatalf("cleanup removed %s; the outbox holds %q", id, got)
			}
		}
		return got == want
	})
}

// waitRowCounts waits until `walpost status` reports these counts.
func waitRowCounts(t *testing.T, s *shop.Shop, expected shop.RowCounts) {
	t.Helper()
	var actual *shop.RowCounts
	defer func() {
		if t.Failed() {
			t.Logf("status reports rows %+v", actual)
		}
	}()
	rig.Eventually(t, fmt.Sprintf("status to report rows %+v", expected), func() bool {
		actual = s.ReadStatus().Rows
		return actual != nil && *actual == expected
	})
}

// waitMetric waits until the relay exports the metric with this value.
func waitMetric(t *testing.T, relay *rig.Relay, name string, expected float64) {
	t.Helper()
	var actual float64
	defer func() {
		if t.Failed() {
			t.Logf("%s is %g", name, actual)
		}
	}()
	rig.Eventually(t, fmt.Sprint(name, " to be ", expected), func() (found bool) {
		actual, found = relay.LookupMetric(name)
		return found && actual == expected
	})
}

// keepsOnly proves that cleanup is at work, by a row that it removes, and leaves exactly these.
func keepsOnly(t *testing.T, s *shop.Shop, want string) {
	t.Helper()
	s.Insert("zz")
	waitKept(t, s, want)
}

// stays fails if any of the outbox's rows goes within several rounds.
func stays(t *testing.T, s *shop.Shop, want string) {
	t.Helper()
	rig.Consistently(t, severalRounds, "the outbox holds "+want, func() bool { return idsIn(s, "outbox") == want })
}

func insertAt(s *shop.Shop, id, age string) string {
	return fmt.Sprintf(`INSERT INTO outbox (id, aggregate_type, aggregate_id, created_at) VALUES ('%s', '%s', '%s', now() - interval '%s')`,
		id, s.Aggregate, id[:1], age)
}

// insertMalformed commits an event that becomes a dead letter.
func insertMalformed(s *shop.Shop, id string) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ($1, $2, $3, '[1]')`, id, s.Aggregate, id[:1])
}

// survey is for the tests that call a package instead of the binary.
func survey(t *testing.T, s *shop.Shop) *source.Survey {
	t.Helper()
	conf := config.Default()
	conf.Postgres.URL, conf.Kafka.Brokers = s.URL, config.SplitList(s.Brokers)
	db, err := replication.Open(conf.Postgres)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	v, err := source.Source{Config: &conf, DB: db}.Survey(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// audit runs verify, which must exit with code and find exactly what want lists, as in "matched=2 missing=1".
func audit(t *testing.T, s *shop.Shop, code int, want string, args ...string) verify.Report {
	t.Helper()
	result := s.Command(append([]string{"verify", "--json"}, args...)...).Run(t)
	var r verify.Report
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil {
		t.Fatalf("verify exited %d without a report: %s", result.Code, result.Stderr)
	}
	var got []string
	names := strings.Fields("matched missing altered duplicate in_flight dead_lettered past_retention compacted unbuildable")
	for i, n := range []int64{r.Matched, r.Missing.Count, r.Altered.Count, r.Duplicate.Count, r.InFlight.Count, r.DeadLettered.Count,
		r.PastRetention.Count, r.Compacted.Count, r.Unbuildable.Count} {
		if n > 0 {
			got = append(got, fmt.Sprint(names[i], "=", n))
		}
	}
	if strings.Join(got, " ") != want || result.Code != code {
		t.Fatalf("verify found %v and exited %d, want [%s] and %d", got, result.Code, want, code)
	}
	return r
}
