package e2e

import (
	"slices"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// rewriteDuringSlotCreation calls start, which must create a slot, and commits a rewrite of
// the outbox that the slot's snapshot cannot see. Postgres waits for the open transactions
// twice, and the snapshot excludes any that begins during the second wait.
func rewriteDuringSlotCreation(t *testing.T, s *shop.Shop, start func()) {
	t.Helper()
	begin := func(name, sql string) *rig.Tx {
		tx := s.Begin()
		tx.Exec(`SET LOCAL application_name = '` + name + `'; SET LOCAL lock_timeout = '30s'; ` + sql)
		return tx
	}
	waitBlockedBy := func(name string) {
		t.Helper()
		rig.Eventually(t, "walpost to wait for transaction "+name, func() bool {
			return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_stat_activity waiter, pg_stat_activity blocker
				WHERE waiter.application_name = 'walpost' AND blocker.application_name = $1 AND blocker.pid = ANY (pg_blocking_pids(waiter.pid)))`, name)
		})
	}
	first := begin("first", `SELECT pg_current_xact_id()`)
	start()
	waitBlockedBy("first")
	second := begin("second", `SELECT pg_current_xact_id()`)
	first.Commit()
	waitBlockedBy("second")
	migration := begin("migration", `ALTER TABLE outbox ADD noise float DEFAULT random()`)
	second.Commit()
	waitBlockedBy("migration")
	migration.Commit()
}

func TestBackfillSendsEveryRowOfATableRewrittenDuringSlotCreation(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("old", 100, 10)
	var relay *rig.Relay
	rewriteDuringSlotCreation(t, s, func() { relay = s.Launch("--backfill", "all") })
	relay.WaitLog(`"streaming"`)
	s.Expect(shop.Numbered("old", 100)...)
	expectNoFalseGap(t, s, relay)
}

func TestResendSendsEveryRowOfATableRewrittenDuringSlotCreation(t *testing.T) {
	s := withSlot(t, shop.Open(t, kafka))
	s.Walpost(0, "drop --yes")
	s.InsertMany("old", 100, 10)
	var recovery *rig.Process
	rewriteDuringSlotCreation(t, s, func() { recovery = s.Command("recover", "--resend", "--yes").Start(t) })
	equal(t, "exit code", recovery.WaitExit(), 0)
	relay := s.Relay()
	s.Expect(shop.Numbered("old", 100)...)
	expectNoFalseGap(t, s, relay)
}

func TestRecoverDoesNotClearAGapThatArisesWhileItRuns(t *testing.T) {
	t.Parallel()
	unpublish := func(s *shop.Shop) {
		s.Exec(`ALTER PUBLICATION walpost DROP TABLE outbox; ` + s.InsertSQL("late") + `; ALTER PUBLICATION walpost ADD TABLE outbox`)
	}
	for name, missEvent := range map[string]func(*shop.Shop){
		"table unpublished": unpublish,
		"table unpublished beside a waiting relay": func(s *shop.Shop) {
			unpublish(s)
			s.Launch("--kafka", kafka.Addr()).WaitUnready("walpost recover")
		},
		// A divergence leaves no evidence but the count of reports in the stored gap.
		"divergence recorded": func(s *shop.Shop) {
			s.Insert("late")
			s.Exec(`UPDATE walpost.slots SET gap = gap || '{"reports": 1}'`)
		},
		"slot advanced": func(s *shop.Shop) {
			s.Insert("late")
			s.SkipBacklog("walpost")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withSlot(t, shop.Open(t, kafka))
			link := s.Link()
			s.InsertMany("e", 300, 10)
			s.SkipBacklog("walpost")
			s.Config = "max_rate: 100"
			recovery := s.Command("recover", "--resend", "--yes").Start(t)
			recovery.WaitLog("sending rows from the table")
			link.Cut()
			s.Config = ""
			missEvent(s)
			equal(t, "recover is still running", recovery.Running(), true)
			link.Restore()
			recovery.WaitExit()

			equal(t, "verdict", s.ReadStatus().Verdict, "gap")
			s.Walpost(0, "recover --resend --yes")
			kafka.WaitIDs(t, append(shop.Numbered("e", 300), "late"), s.Topic)
			equal(t, "status reports a gap", s.ReadStatus().Verdict == "gap", false)
		})
	}
}

func TestDiscardedEventIsNeverSentAfterAColumnIsAdded(t *testing.T) {
	s := shop.Open(t, kafka)
	kafka.CreateTopic(t, s.Topic, 1)
	relay := s.Relay()
	s.Exec(oversizedSQL(s, "a1"))
	s.Insert("b1")
	waitLetters(t, s, "a1:dead")
	s.Walpost(0, "dead-letters discard --yes "+letterID(s, "a1"))
	waitLetters(t, s, "")
	s.Stop(relay)
	kafka.AlterTopic(t, s.Topic, "max.message.bytes", "3000000")
	s.Exec(`ALTER TABLE outbox ADD note text DEFAULT 'added'`)

	s.Walpost(0, "drop --yes")
	for _, command := range []string{"recover --resend --yes", "replay --yes", "recover --resend --missing --yes"} {
		s.Walpost(0, command)
		equal(t, "a1 is in Kafka after "+command, slices.Contains(rig.IDs(kafka.Read(t, s.Topic)), "a1"), false)
	}
	s.Walpost(0, "verify", "matched         1", "dead-lettered   1")
	s.Relay()
	s.Insert("a2")
	s.ExpectFirsts("b1", "a2")
	equal(t, "letters", openLetters(s), "")
}
