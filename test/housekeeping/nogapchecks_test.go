package housekeeping

import (
	"fmt"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// startRelayWithoutGapChecks starts a build that reports no gap, so that only the
// delivery log keeps cleanup from removing a missed row.
func startRelayWithoutGapChecks(t *testing.T, s *shop.Shop) *rig.Relay {
	t.Helper()
	cmd := s.Command()
	cmd.Binary = rig.BinaryWithTag(t, "nogapchecks")
	relay := rig.StartRelay(t, cmd)
	relay.WaitLog(`"streaming"`)
	return relay
}

func TestCleanupWithoutGapChecksRemovesNoUndeliveredRow(t *testing.T) {
	t.Parallel()
	const allPartitions = "advanced attached delivered rest unlogged"
	for name, c := range map[string]struct{ option, archivedIDs, partitions string }{
		"delete":  {partitions: allPartitions},
		"archive": {option: "archive: removed", archivedIDs: "a2 b2 c2 d2 zz", partitions: allPartitions},
		"drop":    {option: "drop_partitions: true", partitions: "advanced attached rest unlogged"},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Bare(t, kafka, rig.PostgresOptions{})
			bounds := func(day int) string {
				return fmt.Sprintf(` FOR VALUES FROM (now() - interval '%dh') TO (now() - interval '%dh');`, 24*day+6, 24*day-6)
			}
			s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY RANGE (created_at);
				CREATE TABLE rest PARTITION OF outbox DEFAULT; CREATE TABLE removed (LIKE outbox); CREATE TABLE attached (LIKE outbox);
				CREATE TABLE advanced PARTITION OF outbox` + bounds(1) + `
				CREATE TABLE unlogged PARTITION OF outbox` + bounds(2) + `
				CREATE TABLE delivered PARTITION OF outbox` + bounds(4))
			s.Config = retainAll
			relay := startRelayWithoutGapChecks(t, s)
			waitRowCounts(t, s, shop.RowCounts{}) // until its first scan, any row counts as older than the log
			relay.Kill()

			s.Exec(insertAt(s, "a1", "24h"))
			s.SkipBacklog("walpost")
			s.Exec(`ALTER TABLE unlogged SET UNLOGGED`)
			s.Exec(insertAt(s, "b1", "48h"))
			s.Exec(`ALTER TABLE unlogged SET LOGGED`)
			s.Exec(`INSERT INTO attached (id, aggregate_type, aggregate_id, created_at) VALUES ('c1', $1, 'c', now() - interval '72h')`, s.Aggregate)
			s.Exec(`ALTER TABLE outbox ATTACH PARTITION attached` + bounds(3))
			// Each partition also gets a row that is delivered.
			s.Exec(insertAt(s, "a2", "24h") + ";" + insertAt(s, "b2", "48h") + ";" + insertAt(s, "c2", "72h") + ";" + insertAt(s, "d2", "96h"))

			s.Config = "cleanup: {retain: 1ms, " + c.option + "}\n"
			relay = startRelayWithoutGapChecks(t, s)
			keepsOnly(t, s, "a1 b1 c1")
			s.ExpectFirsts("a2", "b2", "c2", "d2", "zz")
			waitMetric(t, relay, "walpost_undelivered_rows", 3)
			waitMetric(t, relay, "walpost_skipped_rows", 0)
			rig.Eventually(t, "the partitions to be "+c.partitions, func() bool { return listPartitions(s) == c.partitions })
			stays(t, s, "a1 b1 c1")
			if archivedIDs, gaps := idsIn(s, "removed"), relay.Metric("walpost_gap"); archivedIDs != c.archivedIDs || gaps != 0 {
				t.Fatalf("the archive holds %q and walpost_gap is %g, expected %q and 0", archivedIDs, gaps, c.archivedIDs)
			}

			// No gap is recorded, and the delivery log alone selects the rows.
			resend := s.Command("recover", "--resend", "--missing", "--yes")
			resend.Binary = rig.BinaryWithTag(t, "nogapchecks")
			shop.Mentions(t, resend.Run(t).Stdout, "Will resend 3 rows")
			waitKept(t, s, "")
			kafka.WaitIDs(t, []string{"a1", "b1", "c1"}, s.Topic)
		})
	}
}

func TestLogEntryDoesNotRemoveAMissedRowThatReusesItsID(t *testing.T) {
	t.Parallel()
	const insertSQL = `INSERT INTO outbox (id, aggregate_type, payload) OVERRIDING SYSTEM VALUE VALUES (%s, '%s', '%s')`
	for name, c := range map[string]struct{ removeSQL, id, payload string }{
		"identity restarted":   {`TRUNCATE outbox RESTART IDENTITY`, "DEFAULT", `{"n": 2}`},
		"deleted and inserted": {`DELETE FROM outbox`, "1", `{"n": 2}`},
		"only the time is new": {`DELETE FROM outbox`, "1", `{"n": 1}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Bare(t, kafka, rig.PostgresOptions{})
			s.Exec(`CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, aggregate_type text, aggregate_id text DEFAULT 'a',
				payload jsonb, created_at timestamptz DEFAULT now())`)
			s.Config = retainAll
			relay := startRelayWithoutGapChecks(t, s)
			s.Exec(fmt.Sprintf(insertSQL, "DEFAULT", s.Aggregate, `{"n": 1}`))
			s.Expect("1")
			waitRowCounts(t, s, shop.RowCounts{})
			relay.Kill()
			s.Exec(c.removeSQL)
			s.Exec(fmt.Sprintf(insertSQL, c.id, s.Aggregate, c.payload))
			s.SkipBacklog("walpost")
			s.Exec(fmt.Sprintf(insertSQL, "DEFAULT", s.Aggregate, `{"n": 3}`))

			s.Config = eager
			relay = startRelayWithoutGapChecks(t, s)
			waitKept(t, s, "1")
			waitMetric(t, relay, "walpost_undelivered_rows", 1)
			waitKept(t, s, "1")
		})
	}
}
