package housekeeping

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestCleanupRemovesDeliveredRowsThatWereUpdatedOrRewritten(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD processed boolean`)
	s.Config = retainAll
	relay := s.Relay()
	s.Insert("a1", "a2")
	s.Exec("BEGIN; SAVEPOINT s; " + s.InsertSQL("a3") + "; COMMIT")
	s.Exec(`UPDATE outbox SET processed = true WHERE id = 'a1'`)
	s.Exec(`ALTER TABLE outbox ADD noise float DEFAULT random()`)
	s.Insert("a4")
	s.Exec(`VACUUM FULL outbox`)
	s.Expect("a1", "a2", "a3", "a4")
	waitRowCounts(t, s, shop.RowCounts{})
	s.Stop(relay)
	s.Config = eager
	waitMetric(t, s.Relay(), "walpost_cleanup_removed_rows_total", 4)
	waitKept(t, s, "")
}

func TestCleanupRemovesRowsOfEveryIDTypeWithOrWithoutAnIndex(t *testing.T) {
	const rowCount = 3000
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	tables := []struct{ name, idType, idSQL string }{
		{"int_indexed", "int PRIMARY KEY", "i - 10"},
		{"bigint_unindexed", "bigint", "i + 5000000000"},
		{"uuid_indexed", "uuid PRIMARY KEY", "gen_random_uuid()"},
		{"padded_indexed", "char(12) PRIMARY KEY", "'c' || i"},
		// These are special in an array literal.
		{"text_unindexed", "text", `coalesce((ARRAY['NULL', '{a,b}', '"', '\', ' x ', '''', 'é'])[i], 't' || i)`},
	}
	var names []string
	for _, table := range tables {
		s.Exec(`CREATE TABLE ` + table.name + ` (id ` + table.idType + `, aggregate_type text, aggregate_id text, payload jsonb)`)
		names = append(names, table.name)
	}
	// On a busy machine, reading the catalog of five tables can exceed the default timeout, and a reconnect repeats events.
	s.Config = eager + "postgres: {timeout: 60s}\ntables: [" + strings.Join(names, ", ") + "]\n"
	relay := s.Relay()
	for _, table := range tables {
		s.Exec(`INSERT INTO `+table.name+` SELECT `+table.idSQL+`, $1, i % 50, '{}' FROM generate_series(1, $2::int) i`, s.Aggregate, rowCount)
	}
	waitMetric(t, relay, "walpost_cleanup_removed_rows_total", float64(len(tables)*rowCount))
	for _, name := range names {
		if ids := idsIn(s, name); ids != "" {
			t.Errorf("%s still holds %.200s", name, ids)
		}
	}
	if recordCount := len(s.Delivered()); recordCount != len(tables)*rowCount {
		t.Errorf("Kafka has %d records, expected %d", recordCount, len(tables)*rowCount)
	}
	rig.Eventually(t, "the delivery log to be empty", func() bool {
		return rig.Value[int](s.Postgres, `SELECT count(*) FROM walpost.deliveries`) == 0
	})
}

func TestBackfillRetryAndResendAppendToTheDeliveryLog(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	s.Insert("a1")
	s.Config = eager
	relay := s.Relay("--backfill", "all")
	waitKept(t, s, "")

	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, payload) VALUES ('b1', $1, 'b', to_jsonb(repeat('x', 1500000)))`, s.Aggregate)
	s.Insert("b2")
	waitMetric(t, relay, "walpost_dead_letters", 1)
	keepsOnly(t, s, "b1 b2")
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.Walpost(0, "dead-letters retry --all --yes")
	waitKept(t, s, "")

	s.Stop(relay)
	s.Insert("c1")
	s.SkipBacklog("walpost")
	s.Walpost(0, "recover --resend --yes")
	relay = s.Relay()
	waitKept(t, s, "")
	waitMetric(t, relay, "walpost_undelivered_rows", 0)
	s.Expect("a1", "zz", "b1", "b2", "c1")
}

// After the restart the Kafka checkpoint skips these events, so no acknowledgement logs them.
func TestExactlyOnceLogsTheEventsThatItSkipsAfterAKill(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = eager + "delivery: exactly-once\nkafka: {transactional_id: " + s.Aggregate + "}\n"
	relay := s.Relay()
	keepsOnly(t, s, "")
	locker := s.Begin()
	locker.Exec(`LOCK walpost.slots IN SHARE MODE`)
	s.InsertMany("e", 100, 10)
	kafka.WaitIDs(t, shop.Numbered("e", 100), s.Topic)
	relay.Kill()
	s.TerminateBackends()
	locker.Rollback()

	s.Relay()
	waitKept(t, s, "")
	s.Expect(append([]string{"zz"}, shop.Numbered("e", 100)...)...)
}

func TestResendMissingSendsOnlyTheUndeliveredRows(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"cleanup on": retainAll, "cleanup off": ""} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Config = config
			// Only cleanup records which rows the first start left out.
			if config != "" {
				s.Insert("s1")
			}
			relay := s.Relay("--backfill", "none")
			s.Insert("a1", "b1")
			s.Expect("a1", "b1")
			if config != "" {
				waitMetric(t, relay, "walpost_skipped_rows", 1)
			}
			if verdict := s.ReadStatus().Verdict; verdict != "ok" {
				t.Fatalf("the verdict is %q with a skipped row, expected ok", verdict)
			}
			s.Stop(relay)
			s.Insert("a2", "c1")
			s.SkipBacklog("walpost")
			relay = s.Launch()
			s.WaitGapKind(relay, "slot_advanced")
			if config == "" {
				s.Walpost(0, "verify --record", "matched         2", "missing         2")
			} else {
				shop.Mentions(t, relay.WaitUnready("gap"), "`walpost recover --resend --missing`")
				// No leader scans during this gap, so the count may be unknown, but not wrong.
				if rows := s.ReadStatus().Rows; rows != nil && rows.Undelivered != 2 {
					t.Errorf("status reports %d undelivered rows, expected 2 or no count", rows.Undelivered)
				}
			}

			s.Walpost(0, "recover --resend --missing --yes", "Will resend 2 rows")
			relay.WaitReady()
			s.Expect("a1", "b1", "a2", "c1")
			if config != "" {
				waitMetric(t, relay, "walpost_undelivered_rows", 0)
				waitRowCounts(t, s, shop.RowCounts{Skipped: 1})
				s.Walpost(0, "recover --resend --missing --yes")
				s.Expect("a1", "b1", "a2", "c1")
			}
		})
	}
}

func TestRowsThatTheSlotHasYetToSendAreNotUndelivered(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = retainAll
	link := s.Link()
	relay := s.Relay()
	waitRowCounts(t, s, shop.RowCounts{})
	link.Cut()
	s.Insert("a1", "b1")
	rig.Consistently(t, 2*severalRounds, "no row to count as undelivered", func() bool { return relay.Metric("walpost_undelivered_rows") == 0 })
	link.Restore()
	s.Expect("a1", "b1")
}

func TestVerifyRecordsOnlyTheRowsThatKafkaHoldsUnaltered(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1", "b1", "c1")
	s.Walpost(0, "replay --yes --id a1,b1")
	s.Exec(`UPDATE outbox SET payload = '{"x": 1}' WHERE id = 'b1'`)
	s.Config = eager
	s.Relay("--backfill", "none")
	audit(t, s, 1, "matched=1 missing=1 altered=1")
	keepsOnly(t, s, "a1 b1 c1")
	audit(t, s, 0, "matched=1 missing=1 altered=1", "--record")
	keepsOnly(t, s, "b1 c1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 2})
}
