package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func expectUntouched(t *testing.T, s *shop.Shop) {
	t.Helper()
	equal(t, "objects created", rig.Value[int](s.Postgres, `SELECT (SELECT count(*) FROM pg_publication WHERE pubname = 'walpost')
		+ (SELECT count(*) FROM pg_namespace WHERE nspname = 'walpost') + (SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ 'walpost')`), 0)
}

func TestUnmarkedRowsAreBackfilledInTimeOrder(t *testing.T) {
	for _, c := range []struct{ column, mark, config string }{
		{"published boolean", "published = true", ""},
		{`"ProcessedAt" timestamptz`, `"ProcessedAt" = now()`, ""},
		{"status text", "status = 'SENT'", `backfill: {where: "status IS NULL -- not yet sent"}`},
	} {
		t.Run(c.column, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Config = c.config
			s.Exec(`ALTER TABLE outbox ADD ` + c.column)
			s.Insert("a2", "a-sent", "a1")
			s.Exec(`UPDATE outbox SET created_at = created_at - interval '1 day' WHERE id = 'a1'; UPDATE outbox SET ` + c.mark + ` WHERE id = 'a-sent'`)
			s.Relay()
			s.Insert("a3")
			s.Expect("a1", "a2", "a3")
			equal(t, "position of a backfilled row", rig.Header(s.Delivered()[0], "position"), "")
		})
	}
}

func TestRowsWithoutAMarkNeedADecisionBeforeAnythingChanges(t *testing.T) {
	for mode, want := range map[string][]string{"all": {"a1", "a2"}, "none": {"a2"}} {
		t.Run(mode, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Insert("a1")
			s.Walpost(2, "run", "already holds rows", "--backfill all", "--backfill none")
			expectUntouched(t, s)
			relay := s.Relay("--backfill", mode)
			s.Insert("a2")
			s.Expect(want...)
			s.Stop(relay)
			s.Relay("--backfill", "all") // matters only at the first start
			s.Expect(want...)
		})
	}
}

func TestRowsThatAnotherSlotPublishedNeedADecisionDespiteAMark(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD published boolean; CREATE PUBLICATION theirs FOR TABLE outbox`)
	s.Exec(`SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')`)
	s.Insert("a1")
	s.Walpost(2, "run", `slot "debezium" may have been publishing them`)
	expectUntouched(t, s)
}

func TestBackfillHandsOverWithNoGapOrOverlapUnderWrites(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("old", 5000, 100)
	relay := s.Launch("--backfill", "all")
	want := shop.Numbered("old", 5000)
	for i := 0; !relay.Ready() || !s.Slot("walpost").Active; i++ {
		want = append(want, fmt.Sprint("n", i))
		s.Insert(want[len(want)-1])
		time.Sleep(5 * time.Millisecond)
	}
	s.Expect(want...)
}

// stalledBackfill returns a relay that has sent part of 3,000 rows and cannot go on.
func stalledBackfill(t *testing.T) (*shop.Shop, *rig.Link, *rig.Relay) {
	s := shop.Open(t, kafka)
	link := s.Link()
	s.InsertMany("old", 3000, 2000)
	s.Config = "max_rate: 100"
	relay := s.Launch("--backfill", "all")
	relay.WaitLog(`"of":3000`)
	link.Cut()
	return s, link, relay
}

func TestBackfillKilledHalfwayStartsAgainAndLosesNothing(t *testing.T) {
	s, link, relay := stalledBackfill(t)
	relay.Kill()
	link.Restore()
	s.Insert("n1")
	s.Exec(s.InsertSQL("n2") + `; DELETE FROM outbox WHERE id = 'n2'`)
	s.Config = ""
	s.Relay() // the decision to send all is on record
	s.ExpectFirsts(slices.Concat(shop.Numbered("old", 3000), []string{"n1", "n2"})...)
}

func TestSlotDroppedDuringABackfillIsAGap(t *testing.T) {
	s, _, relay := stalledBackfill(t)
	s.Walpost(0, "drop --yes")
	equal(t, "slots", rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots`), 0)
	s.WaitGapKind(relay, "slot_lost")
}

func TestStalledBackfillHoldsUpNeitherAMigrationNorVacuum(t *testing.T) {
	s, _, _ := stalledBackfill(t)
	s.Exec(`SET LOCAL lock_timeout = '30s'; ALTER TABLE outbox ADD note text`)
	equal(t, "snapshots", rig.Value[int](s.Postgres, `SELECT count(backend_xmin) + (SELECT count(xmin) FROM pg_replication_slots)
		FROM pg_stat_activity WHERE backend_type = 'walsender'`), 0)
}

func TestSlowReadOfTheWaitingRowsGivesWayToAMigration(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("old", 5000, 10)
	s.Config = `backfill: {where: "pg_sleep(0.02) IS NOT NULL"}`
	relay := s.Launch()
	rig.Eventually(t, "the read", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event = 'PgSleep')`)
	})
	s.Exec(`SET LOCAL lock_timeout = '30s'; ALTER TABLE outbox ADD note text`)
	relay.WaitLog("gave way")
}

func TestStandbyTakesOverTheBackfillOfAFrozenRelay(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("old", 3000, 100)
	s.Config = quick + "max_rate: 100"
	frozen := s.Launch("--backfill", "all")
	frozen.WaitLog(`"of":3000`)
	s.Config = quick
	standby := standBy(t, s)
	rig.Consistently(t, 5*time.Second, "a slow backfill to be left alone", func() bool { return standby.Metric("walpost_backfill_rows") == 0 })
	frozen.Signal(syscall.SIGSTOP)
	standby.WaitLog(`"streaming"`)
	s.ExpectFirsts(shop.Numbered("old", 3000)...)
}

func TestRecoveryFromAGapLeavesAnInterruptedBackfillDue(t *testing.T) {
	s, link, relay := stalledBackfill(t)
	s.Exec(`ALTER PUBLICATION walpost SET (publish = 'insert')`)
	relay.WaitUnready("whether it published inserts throughout")
	relay.Kill()
	link.Restore()
	rig.Eventually(t, "the setup slot to go", func() bool { return rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots`) == 1 })
	s.Config = ""
	s.Walpost(0, "recover --accept-gap --yes")
	s.Relay()
	s.ExpectFirsts(shop.Numbered("old", 3000)...)
}

func TestPostgresShutsDownDuringAStalledBackfill(t *testing.T) {
	s, _, _ := stalledBackfill(t)
	expectPromptStop(t, s, rig.Fast)
}

func TestFirstStartNamesTheTransactionItWaitsForAndLeavesNoOrphan(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE TABLE other (x int)`)
	tx := s.Begin()
	tx.Exec(`SET LOCAL application_name = 'nightly-report'; INSERT INTO other VALUES (1)`)
	noSlot := func() bool { return rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots`) == 0 }

	relay := s.Launch()
	shop.Mentions(t, relay.WaitUnready("nightly-report"), "pg_terminate_backend")
	s.Stop(relay)
	rig.Eventually(t, "no slot to remain after a stop", noSlot)

	relay = s.Launch()
	relay.WaitUnready("nightly-report")
	relay.Kill()
	rig.Eventually(t, "no slot to remain after a kill", noSlot)

	relay = s.Launch()
	relay.WaitUnready("nightly-report")
	tx.Exec(s.InsertSQL("a1"))
	tx.Commit()
	relay.WaitLog(`"streaming"`)
	s.Expect("a1")
}

func TestTwoFirstStartsAtOnceBackfillOnce(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("old", 2000, 100)
	relays := []*rig.Relay{s.Launch("--backfill", "all"), s.Launch("--backfill", "all")}
	rig.Eventually(t, "a leader", func() bool { return s.Slot("walpost").Active })
	s.Expect(shop.Numbered("old", 2000)...)
	for _, relay := range relays {
		relay.WaitReady()
	}
}

func TestAdoptedSlotSendsNothingOlderThanItselfAndSaysSo(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Insert("a0")
	s.Exec(`CREATE PUBLICATION walpost FOR ALL TABLES`)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	s.Insert("a1")
	s.Exec(`CREATE TABLE other (x int PRIMARY KEY); INSERT INTO other VALUES (1); UPDATE other SET x = 2; DELETE FROM other; TRUNCATE other`)
	shop.Mentions(t, s.Relay().Log(), "rows older than its position are not sent")
	s.Expect("a1")
}

func TestColumnThatEveryNewRowHasSetIsNoMark(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ADD sent_time timestamptz NOT NULL DEFAULT now(), ADD published boolean DEFAULT true`)
	s.Insert("a1")
	s.Walpost(2, "run", "no column marks the sent ones")
}
