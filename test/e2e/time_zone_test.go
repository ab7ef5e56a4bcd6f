package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestNoSelectionSkipsARowBecauseOfItsZone(t *testing.T) {
	for zone, column := range map[string]string{
		"America/Los_Angeles": "timestamp DEFAULT now()",
		"Asia/Tokyo":          `text DEFAULT to_char(now(), 'YYYY-MM-DD"T"HH24:MI:SS')`,
	} {
		t.Run(zone, func(t *testing.T) {
			s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"TimeZone": zone}})
			s.Exec(`CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload text, created_at ` + column + `)`)
			insertRow := func(id, age string) {
				s.Exec(fmt.Sprintf(`SET LOCAL TimeZone = '%s'; %s; UPDATE outbox SET created_at = created_at::timestamp - interval '%s' WHERE id = '%s'`,
					zone, s.InsertSQL(id), age, id))
			}
			relay := s.Relay()
			s.Stop(relay)
			waitFree(t, s)
			s.Exec(`SELECT pg_drop_replication_slot('walpost')`)
			insertRow("a1", "3 days")
			insertRow("a2", "3 hours")
			insertRow("a3", "0")

			s.Walpost(0, "replay --yes --since 1h --until 0s --to-topic "+s.Topic+".any")
			shop.Mentions(t, listSortedIDs(kafka.Read(t, s.Topic+".any")), "a3")
			s.Walpost(0, "recover --resend --yes --since 6h")
			equal(t, "resent ids", listSortedIDs(kafka.Read(t, s.Topic)), "a2 a3")

			relay = s.Relay()
			relay.WaitLog("time_zone: " + zone)
			s.Stop(relay)
			s.Config = extractYAML(t, s.Walpost(0, "check", "default TimeZone is "+zone))
			equal(t, "check asks for time_zone", strings.Contains(s.Walpost(0, "check"), "time_zone"), false)
			s.Walpost(0, "replay --yes --since 1h --until 0s --to-topic "+s.Topic+".exact")
			equal(t, "replayed ids", listSortedIDs(kafka.Read(t, s.Topic+".exact")), "a3")

			s.Relay()
			insertRow("a4", "0")
			s.Exec(`INSERT INTO outbox VALUES ('a5', $1, 'a', '', 'infinity'), ('a6', $1, 'a', '', '0044-03-15 12:00:00 BC')`, s.Aggregate)
			records := shop.Firsts(kafka.WaitIDs(t, []string{"a4", "a5", "a6"}, s.Topic))[2:]
			occurredAt, err := time.Parse(time.RFC3339Nano, rig.Header(records[0], "occurred_at"))
			equal(t, "occurred_at is the present", err == nil && time.Since(occurredAt).Abs() < 10*time.Minute, true)
			equal(t, "infinity", rig.Header(records[1], "occurred_at"), "9999-12-31T23:59:59.999999Z")
			equal(t, "a time BC", rig.Header(records[2], "occurred_at"), "0001-01-01T00:00:00Z")
		})
	}
}

func TestPollingLagUsesTheConfiguredZone(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (id text, payload text, created_at timestamp, published_at timestamptz)`)
	s.Config = "source: poll\ntables: [{name: outbox, mapping: {time_zone: Asia/Tokyo}}]"
	link := s.Link()
	link.Cut()
	relay := s.Launch()
	s.Exec(`INSERT INTO outbox VALUES ('a1', '', now() AT TIME ZONE 'Asia/Tokyo' - interval '1 hour')`)
	rig.Eventually(t, "a lag of one hour", func() bool {
		lag := relay.Metric("walpost_lag_seconds")
		return lag >= 3600 && lag < 4000
	})
	s.Exec(`UPDATE outbox SET created_at = '-infinity'`)
	rig.Eventually(t, "a lag that counts from the first sighting", func() bool {
		lag, found := relay.LookupMetric("walpost_lag_seconds")
		return found && lag > 0 && lag < 3600
	})
}
