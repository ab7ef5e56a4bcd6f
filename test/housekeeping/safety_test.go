package housekeeping

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/walpost/walpost/internal/cleanup"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/metrics"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestCleanupKeepsRowsUntilKafkaHasThem(t *testing.T) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.Config = eager
	s.Relay()
	keepsOnly(t, s, "")
	link.Cut()
	s.Insert("a1")
	stays(t, s, "a1")
	link.Restore()
	waitKept(t, s, "")
	s.ExpectFirsts("zz", "a1")
}

// Their ids and times are older than those of rows already delivered.
func TestCleanupKeepsLateCommitsOfLongAndPreparedTransactions(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"max_prepared_transactions": "1"}}).WithOutbox()
	link := s.Link()
	s.Config = eager
	s.Relay()
	long := s.Begin()
	long.Exec(s.InsertSQL("a1") + "; SAVEPOINT s; " + s.InsertSQL("a2") + "; RELEASE s")
	s.Exec("BEGIN; " + s.InsertSQL("b1") + "; PREPARE TRANSACTION 'p'")
	s.Insert("c1")
	s.Expect("c1")
	waitKept(t, s, "")

	link.Cut()
	long.Commit()
	s.Exec("COMMIT PREPARED 'p'")
	stays(t, s, "a1 a2 b1")
	link.Restore()
	waitKept(t, s, "")
	s.ExpectFirsts("c1", "a1", "a2", "b1")
}

func TestCleanupKeepsRowsFromBeforeTheSlotHoweverTheyAreRewritten(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1", "a2", "a3")
	// Cleanup is off while the first of them changes, and while b1 is sent.
	relay := s.Relay("--backfill", "none")
	s.Insert("b1")
	s.Expect("b1")
	s.Stop(relay)
	s.Exec(`UPDATE outbox SET event_type = 'Marked' WHERE id = 'a1'`)
	s.Config = eager
	s.Relay()
	s.Exec(`UPDATE outbox SET event_type = 'Marked' WHERE id = 'a2'`)
	keepsOnly(t, s, "a1 a2 a3 b1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 4})
	s.Exec(`ALTER TABLE outbox ADD noise float DEFAULT random()`)
	keepsOnly(t, s, "a1 a2 a3 b1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 4})

	s.Walpost(0, "verify --record", "matched         1", "missing         3")
	keepsOnly(t, s, "a1 a2 a3")
	s.Walpost(0, "replay --yes --aggregate a")
	s.Walpost(0, "verify --record")
	waitKept(t, s, "")
}

func TestCleanupKeepsRowsThatFellInAGap(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = eager
	relay := s.Relay()
	keepsOnly(t, s, "")
	s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox; ` + s.InsertSQL("a1") + `; ALTER PUBLICATION walpost ADD TABLE outbox`)
	relay.WaitUnready("gap")
	s.Walpost(0, "recover --accept-gap --yes")
	relay.WaitReady()
	keepsOnly(t, s, "a1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 1})

	s.Walpost(0, "replay --yes --id a1")
	s.Walpost(0, "verify --record")
	waitKept(t, s, "")
}

// The relay keeps streaming during a divergence.
func TestCleanupPausesWhileAGapIsRecorded(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = eager
	relay := s.Relay()
	s.Exec(`UPDATE walpost.slots SET gap = '{"kind": "diverged", "cause": "a failover"}'`)
	s.Insert("a1")
	s.Expect("a1")
	stays(t, s, "a1")
	relay.WaitLog("cleanup is held up")
	waitMetric(t, relay, "walpost_cleanup_blocked", 1)
}

func TestCleanupKeepsDeadAndParkedRows(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = eager
	s.Relay()
	insertMalformed(s, "a1")
	s.Insert("a2", "b1")
	s.Exec(`INSERT INTO outbox (aggregate_type) VALUES ($1)`, s.Aggregate)
	keepsOnly(t, s, "a1 a2")

	dead := rig.Value[string](s.Postgres, `SELECT id::text FROM walpost.dead_letters WHERE event_id = 'a1'`)
	s.Walpost(0, "dead-letters discard --yes "+dead)
	waitKept(t, s, "a1")
	if !rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM outbox WHERE id IS NULL)`) {
		t.Fatal("cleanup removed the row without an id")
	}
}

func TestCleanupWaitsForAForeignSlot(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Config = eager
	relay := s.Relay()
	s.Exec(`SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')`)
	s.Insert("a1")
	s.Expect("a1")
	stays(t, s, "a1")
	relay.WaitLog(`slot \"debezium\" has yet to confirm`)
	rig.Eventually(t, "the row to go once that slot has moved", func() bool {
		s.Exec(`SELECT pg_replication_slot_advance('debezium', pg_current_wal_flush_lsn())`)
		return idsIn(s, "outbox") == ""
	})
}

func TestCleanupRespectsAnotherRelaysGap(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a1")
	second := s.Relay("--slot", "second", "--backfill", "none")
	s.Config = eager
	relay := s.Relay("--backfill", "all")
	// This slot has delivered a1, and the second one never needs it.
	keepsOnly(t, s, "")

	// Nobody records this gap, and the slot looks up to date.
	s.Stop(second)
	s.Exec(`ALTER PUBLICATION second DROP TABLE outbox; ` + s.InsertSQL("b1"))
	rig.Eventually(t, "the second slot to be free", func() bool { return !s.Slot("second").Active })
	rig.Consistently(t, severalRounds, "b1 stays", func() bool {
		s.Exec(`SELECT pg_replication_slot_advance('second', pg_current_wal_flush_lsn())`)
		return idsIn(s, "outbox") == "b1"
	})
	relay.WaitLog("walpost recover --slot second")
}

func TestCleanupKeepsRowsThatCameWithAnAttachedPartition(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY LIST (aggregate_id); CREATE TABLE rest PARTITION OF outbox DEFAULT`)
	s.Config = eager
	relay := s.Relay()
	waitRowCounts(t, s, shop.RowCounts{})
	s.Stop(relay)
	s.Exec(`CREATE TABLE late (` + shop.Columns + `)`)
	s.Exec(`INSERT INTO late (id, aggregate_type, aggregate_id) VALUES ('a1', $1, 'a')`, s.Aggregate)
	s.Exec(`ALTER TABLE outbox ATTACH PARTITION late FOR VALUES IN ('a')`)
	// Made, filled and attached at once.
	s.Exec(`CREATE TABLE sudden (` + shop.Columns + `); INSERT INTO sudden (id, aggregate_id) VALUES ('b1', 'b');
		ALTER TABLE outbox ATTACH PARTITION sudden FOR VALUES IN ('b')`)
	// A new name in the same transaction makes an old table look new in pg_type.
	s.Exec(`CREATE TABLE former (` + shop.Columns + `); INSERT INTO former (id, aggregate_id) VALUES ('c1', 'c')`)
	s.Exec(`ALTER TABLE former RENAME TO renamed; ALTER TABLE outbox ATTACH PARTITION renamed FOR VALUES IN ('c')`)
	s.Exec(`UPDATE outbox SET event_type = 'Marked' WHERE id IN ('a1', 'c1')`)
	// Made and attached at once, as pg_partman does, and filled later.
	s.Exec(`CREATE TABLE ahead (` + shop.Columns + `); ALTER TABLE outbox ATTACH PARTITION ahead FOR VALUES IN ('d')`)
	s.Insert("d1")
	s.Exec(`CREATE TABLE blank (` + shop.Columns + `)`)
	s.Exec(`ALTER TABLE outbox ATTACH PARTITION blank FOR VALUES IN ('e')`)
	relay = s.Launch()
	s.WaitGapKind(relay, "partition_attached")
	s.Expect("d1")
	waitRowCounts(t, s, shop.RowCounts{Undelivered: 3})
	s.Walpost(0, "recover --accept-gap --yes")
	keepsOnly(t, s, "a1 b1 c1")
	s.Insert("e1")
	waitKept(t, s, "a1 b1 c1")
	waitRowCounts(t, s, shop.RowCounts{Skipped: 3})
}

// A row keeps 32 bits of its transaction's id for ever, and the counter wraps.
func TestHorizonOrdersIDsAcrossWraparound(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	now := rig.Value[int64](s.Postgres, `SELECT pg_current_xact_id()::text::int8`)
	// The second horizon lies before the counter's zero, so the ids since then straddle a wrap.
	for _, horizon := range []int64{now - 10, -1000} {
		for xid, want := range map[int64]bool{
			horizon - 1: true, horizon - 1<<31 - 5: true, horizon - 1<<32 + 1e6: true, horizon: false, horizon + 5: false, now: false,
		} {
			below := replication.XID(horizon).Below(fmt.Sprintf("'%d'::xid", uint32(xid)))
			if got := rig.Value[bool](s.Postgres, "SELECT "+below); got != want {
				t.Errorf("%d is below %d: %t, want %t", xid, horizon, got, want)
			}
		}
	}
}

// The test marks the rows in place of a poller, which does so once a row is sent or dead-lettered.
func TestCleanupByConditionRemovesOnlyMarkedRowsWithoutALetter(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
	s.Config = "source: poll\n"
	poller := s.Launch()
	poller.WaitLog(`"polling"`)
	s.Stop(poller)
	s.Insert("a1", "b1", "c1")
	s.Exec(`INSERT INTO walpost.dead_letters (slot, era, lsn, ordinal, digest, state, reason, event_id, relation, row_bytes, committed_at)
		VALUES ('walpost', 0, '0/0', 0, '', 'dead', '', 'b1', '{"schema": "public", "name": "outbox"}', 0, now())`)
	s.Exec(`UPDATE outbox SET published_at = now() WHERE id <> 'c1'`)

	v := survey(t, s)
	v.Config.Source, v.Config.Cleanup.Retain = config.SourcePoll, time.Millisecond
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	board, monitor := health.New(log), source.NewMonitor(v.Source)
	cleaner := cleanup.New(v, cleanup.Options{Sent: v.Sent(), Monitor: monitor, Log: log, Board: board, Metrics: metrics.New(v.Source, monitor, "test", board).Cleanup})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { cleaner.Run(t.Context()) })
	waitKept(t, s, "b1 c1")
	s.Exec(`UPDATE outbox SET published_at = now()`)
	waitKept(t, s, "b1")
}

func TestCleanupNamesAPollerOfTheSameTable(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
	s.Config = "source: poll\n"
	poller := s.Launch("--slot", "poller")
	poller.WaitReady()
	s.Stop(poller)
	s.Config = eager
	relay := s.Relay("--backfill", "all")
	s.Insert("a1")
	relay.WaitLog(`the relays named \"poller\" poll it too`)
	shop.Mentions(t, relay.Log(), `DELETE FROM walpost.slots WHERE slot = 'poller';`)
	stays(t, s, "a1")
	s.Exec(`DELETE FROM walpost.slots WHERE slot = 'poller'`)
	waitKept(t, s, "")
}

func TestCleanupAcrossTheSwitchFromPollingToTheWAL(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
	s.Config = "source: poll\n"
	poller := s.Launch()
	poller.WaitReady()
	s.Insert("a1")
	insertMalformed(s, "b1")
	s.Insert("b2")
	rig.Eventually(t, "every row to be marked", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT bool_and(published_at IS NOT NULL) FROM outbox`)
	})
	s.Stop(poller)
	s.Insert("c1")

	link := s.Link()
	link.Cut()
	s.Config = eager
	relay := s.Launch()
	stays(t, s, "a1 b1 b2 c1")
	link.Restore()
	relay.WaitLog(`"streaming"`)
	keepsOnly(t, s, "b1 b2")
	s.ExpectFirsts("a1", "c1", "zz")
}
