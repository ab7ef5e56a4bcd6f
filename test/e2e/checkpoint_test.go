package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// expectNoFalseGap fails if `walpost status` or the relay reports a gap.
func expectNoFalseGap(t *testing.T, s *shop.Shop, relay *rig.Relay) {
	t.Helper()
	equal(t, "status reports a gap", s.ReadStatus().Verdict == "gap", false)
	equal(t, "walpost_gap", relay.Metric("walpost_gap"), 0)
	relay.WaitReady()
}

// Each function ends the leader's hold on the slot without a clean stop. The function that
// it returns starts or resumes the relays, and waits until each reports slot_advanced.
var uncleanSlotReleases = map[string]func(*testing.T, *shop.Shop, *rig.Relay) (resume func() *rig.Relay){
	"walsender terminated": func(t *testing.T, s *shop.Shop, leader *rig.Relay) func() *rig.Relay {
		standby := s.Launch("--kafka", kafka.Addr())
		standby.WaitLog("standby: waiting for the slot")
		// Suspended, so that neither relay takes the slot before the test has moved it.
		leader.Signal(syscall.SIGSTOP)
		standby.Signal(syscall.SIGSTOP)
		equal(t, "walsender terminated", rig.Value[bool](s.Postgres, `SELECT pg_terminate_backend($1)`, s.Slot("walpost").ActivePID), true)
		return func() *rig.Relay {
			// The standby goes first: unlike the leader, it has no position in memory.
			for _, relay := range []*rig.Relay{standby, leader} {
				relay.Signal(syscall.SIGCONT)
				s.WaitGapKind(relay, "slot_advanced")
			}
			s.Stop(leader)
			return standby
		}
	},
	"relay killed": func(_ *testing.T, s *shop.Shop, leader *rig.Relay) func() *rig.Relay {
		leader.Kill()
		return func() *rig.Relay { return launchIntoGap(s) }
	},
	"Postgres restarted": func(_ *testing.T, s *shop.Shop, leader *rig.Relay) func() *rig.Relay {
		s.Postgres.Stop(rig.Fast)
		leader.Stop()
		s.Start()
		return func() *rig.Relay { return launchIntoGap(s) }
	},
}

func launchIntoGap(s *shop.Shop) *rig.Relay {
	relay := s.Launch()
	s.WaitGapKind(relay, "slot_advanced")
	return relay
}

func TestEveryCommandReportsAMovedSlotHoweverItsLastHolderEnded(t *testing.T) {
	t.Parallel()
	for release, releaseSlot := range uncleanSlotReleases {
		for move, moveSQL := range map[string]string{
			"advanced":  `SELECT pg_replication_slot_advance('walpost', pg_current_wal_flush_lsn())`,
			"recreated": `SELECT pg_drop_replication_slot('walpost'), pg_create_logical_replication_slot('walpost', 'pgoutput')`,
		} {
			t.Run(release+", slot "+move, func(t *testing.T) {
				s := shop.Open(t, kafka)
				link := s.Link()
				s.Config = "shutdown_timeout: 1s\n"
				leader := s.Relay()
				s.Insert("a1")
				s.Expect("a1")
				link.Cut()
				s.InsertMany("e", 200, 10)
				resume := releaseSlot(t, s, leader)
				waitFree(t, s)
				s.Exec(moveSQL)

				// No relay has seen the moved slot yet, so each command has to find the gap itself.
				s.Brokers = kafka.Addr()
				equal(t, "verdict", s.ReadStatus().Verdict, "gap")
				s.Walpost(1, "check", "events may have been missed", "walpost recover")
				s.Walpost(1, "verify", "missing         200", "events may have been missed")

				relay := resume()
				s.Insert("a2")
				s.Walpost(0, "recover --resend --yes")
				s.ExpectFirsts(append(append([]string{"a1"}, shop.Numbered("e", 200)...), "a2")...)
				expectNoFalseGap(t, s, relay)
			})
		}
	}
}

// checkWriteAhead fails if the slot is past delivered_lsn, and returns the slot's position.
// Both only grow, so the slot is read first.
func checkWriteAhead(t *testing.T, s *shop.Shop) string {
	t.Helper()
	confirmed := s.Slot("walpost").ConfirmedLSN.String()
	if rig.Value[bool](s.Postgres, `SELECT $1::text::pg_lsn > delivered_lsn FROM walpost.slots`, confirmed) {
		t.Fatalf("confirmed_flush_lsn %s is past delivered_lsn", confirmed)
	}
	return confirmed
}

func TestSlotIsNeverConfirmedPastTheStoredCheckpoint(t *testing.T) {
	s := shop.Open(t, kafka)
	relay := s.Relay()
	positions := map[string]bool{}
	rig.Eventually(t, "the slot to advance 10 times", func() bool {
		for range 10 {
			s.InsertMany("e", 20, 10)
			positions[checkWriteAhead(t, s)] = true
		}
		return len(positions) > 10
	})

	// A checkpoint that cannot commit delays the confirmation, but not the event.
	locker := s.Begin()
	locker.Exec(`SELECT FROM walpost.slots FOR UPDATE`)
	s.Insert("a1")
	kafka.WaitIDs(t, []string{"a1"}, s.Topic)
	rig.Consistently(t, 2*time.Second, "the slot to stay at or before delivered_lsn", func() bool { return checkWriteAhead(t, s) != "" })
	locker.Rollback()
	s.WaitConfirmed("walpost")
	checkWriteAhead(t, s)
	expectNoFalseGap(t, s, relay)
}

// The checkpoint's own WAL follows the LSN that it stores. A standby that has that LSN but
// not the checkpoint must not receive the LSN as the position of its copy of the slot.
func TestFailoverBeforeTheCheckpointIsReplicatedRaisesNoGap(t *testing.T) {
	// Slot synchronization needs Postgres 17 or later, whichever version the suite runs on.
	s := shop.Bare(t, kafka, rig.PostgresOptions{BinDir: rig.PostgresBinDir(t, 18)}).WithOutbox()
	standby, wire := addStandby(t, s, true)
	link := s.Link()
	relay := s.Relay()
	s.Set("synchronized_standby_slots", "standby")
	standby.WaitSlotSynced(s.Postgres, "walpost")
	s.Insert("a1")
	s.Expect("a1")
	link.Cut()
	s.Insert("a2")
	rig.Eventually(t, "the relay to read a2", func() bool { return relay.Metric("walpost_pending_bytes") > 0 })

	// Suspending the standby's walsender stops WAL, and leaves slot synchronization running.
	walsenderPID := s.Slot("standby").ActivePID
	if walsenderPID == 0 {
		t.Fatal("the standby's slot is inactive")
	}
	if err := syscall.Kill(walsenderPID, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	link.Restore()
	kafka.WaitIDs(t, []string{"a2"}, s.Topic)
	for range 20 {
		standby.Exec(`SELECT pg_reload_conf(), pg_sleep(0.1)`) // wakes the slot sync worker
	}
	wire.Cut()
	if err := syscall.Kill(walsenderPID, syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	relay.Kill() // so that only the promoted standby's state decides
	failOver(s, standby)

	s.URL = standby.URL()
	checkWriteAhead(t, s)
	s.Insert("a3")
	relay = s.Relay()
	s.ExpectFirsts("a1", "a2", "a3")
	expectNoFalseGap(t, s, relay)
}

func TestIdleRelayWritesItsCheckpointAtAFallingRate(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Relay()
	readRowVersion := func() string { return rig.Value[string](s.Postgres, `SELECT xmin::text FROM walpost.slots`) }
	countWrites := func(period time.Duration) int {
		versions := map[string]bool{}
		for deadline := time.Now().Add(period); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
			versions[readRowVersion()] = true
		}
		return len(versions) - 1
	}
	initialVersion := readRowVersion()
	s.Insert("a1")
	s.Expect("a1")
	equal(t, "the event caused a write", readRowVersion() != initialVersion, true)
	// An interval that doubles allows one write in the second half of any idle period.
	earlyWrites, lateWrites := countWrites(4*time.Second), countWrites(4*time.Second)
	if lateWrites > 2 {
		t.Fatalf("the idle relay wrote %d times in the first 4s and %d times in the next 4s, expected at most 2", earlyWrites, lateWrites)
	}

	// The WAL of other tables is still released.
	s.Exec(`CREATE TABLE other AS SELECT generate_series(1, 50000)`)
	s.WaitConfirmed("walpost")
}

func TestRelayConfirmsWithoutGapDetectionWhileItsSchemaIsNotWritable(t *testing.T) {
	t.Parallel()
	const tables = ` INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA walpost `
	for name, setWritable := range map[string]func(*shop.Shop, bool){
		"read-only database": func(s *shop.Shop, writable bool) {
			s.Set("default_transaction_read_only", map[bool]string{true: "off", false: "on"}[writable])
		},
		"role without grants": func(s *shop.Shop, writable bool) {
			s.Exec(map[bool]string{true: "GRANT" + tables + "TO relay", false: "REVOKE" + tables + "FROM relay"}[writable])
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Exec(`CREATE ROLE relay LOGIN REPLICATION; GRANT DELETE ON outbox TO relay`)
			s.Walpost(0, "init --role relay")
			s.URL, s.Config = s.URLWith(rig.URLOptions{User: "relay"}), "cleanup: {retain: 1ms}\n"
			relay := s.Relay()
			hasRow := func(id string) bool {
				return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM outbox WHERE id = $1)`, id)
			}
			var ids []string
			deliver := func(id string, gapDetectionEnabled float64) {
				t.Helper()
				s.Exec(`BEGIN READ WRITE; ` + s.InsertSQL(id) + `; COMMIT`)
				ids = append(ids, id)
				s.ExpectFirsts(ids...)
				rig.Eventually(t, "walpost_gap_detection_enabled to change", func() bool {
					value, found := relay.LookupMetric("walpost_gap_detection_enabled")
					return found && value == gapDetectionEnabled
				})
				expectNoFalseGap(t, s, relay)
			}

			setWritable(s, false)
			deliver("a1", 0)
			_, body := relay.Get("/readyz")
			shop.Mentions(t, body, "gap detection is off")
			rig.Consistently(t, 2*time.Second, "a1 to stay in the outbox", func() bool { return hasRow("a1") })
			setWritable(s, true)
			deliver("a2", 1)

			// The same for a relay that starts while the slot is past delivered_lsn.
			setWritable(s, false)
			deliver("a3", 0)
			relay.Kill()
			relay = s.Relay()
			deliver("a4", 0)
			setWritable(s, true)
			deliver("a5", 1)

			relay.Kill()
			relay = s.Relay()
			deliver("a6", 1)
			rig.Eventually(t, "cleanup to resume", func() bool { return !hasRow("a6") })

			relay.Kill()
			s.Insert("b1")
			s.SkipBacklog("walpost")
			equal(t, "verdict after the slot was advanced", s.ReadStatus().Verdict, "gap")
		})
	}
}
