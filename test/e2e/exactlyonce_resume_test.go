package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// recoverAndAssertNoDivergence accepts the gap, and requires that neither the next session nor a new process reports it again.
func recoverAndAssertNoDivergence(t *testing.T, s *shop.Shop, relay *rig.Relay) {
	t.Helper()
	s.Walpost(0, "recover --accept-gap --yes")
	relay.WaitReady()
	s.Stop(relay)
	s.Relay()
	assertNoGap(t, 3*time.Second, s)
}

func TestCheckpointShowsAFailoverWithoutARunningRelayOrANewEvent(t *testing.T) {
	s, standby, wire := withStandby(t, true)
	relay := exactlyOnce(t, s).Relay()
	if s.Version >= 17 {
		standby.WaitSlotSynced(s.Postgres, "walpost")
	}
	s.Stop(relay)
	standby.WaitReplayed(s.Postgres)
	wire.Cut()
	relay = s.Relay() // the failover also erases this process from the slot's holders
	s.Insert("erased")
	s.Expect("erased")
	relay.Kill()
	failOver(s, standby)
	if s.Version < 17 {
		s.Walpost(0, "recover --accept-gap --yes")
	}
	relay = s.Launch()
	waitForGap(t, s, relay, "diverged", "no longer exist")
	recoverAndAssertNoDivergence(t, s, relay)
}

// The copy has the original's system id, timeline, slot and holders, and its WAL passes the checkpoint's LSN.
func TestCopyOfTheDatabaseSkipsNoEventByTheOriginalsCheckpoint(t *testing.T) {
	for name, ids := range map[string][]string{"with events": {"b1", "b2"}, "without events": nil} {
		t.Run(name, func(t *testing.T) {
			s := shop.Open(t, kafka)
			s.Config = "delivery: exactly-once\nkafka: {checkpoint_topic: " + s.Aggregate + "}" // the default transactional id
			relay := s.Relay()
			clone := new(*s)
			clone.Postgres = s.StartCopy()
			clone.URL = clone.Postgres.URL()
			clone.Insert(ids...)
			// The original commits later than the copy, and at a higher LSN.
			const switchWAL = `SELECT pg_logical_emit_message(false, 'padding', ''), pg_switch_wal()`
			for s.CurrentLSN() <= clone.CurrentLSN() {
				s.Exec(switchWAL)
			}
			s.Insert("a1")
			s.Expect("a1")
			s.Stop(relay)
			for clone.CurrentLSN() <= s.CurrentLSN() {
				clone.Exec(switchWAL)
			}
			relay = clone.Launch()
			clone.Expect(append([]string{"a1"}, ids...)...)
			waitForGap(t, clone, relay, "diverged", "copy of the database")
			recoverAndAssertNoDivergence(t, clone, relay)
			clone.Expect(append([]string{"a1"}, ids...)...)
		})
	}
}

func TestChangingTheMessagePrefixInsideATransactionNeitherSkipsNorRepeatsARow(t *testing.T) {
	const prefix = "messages: {prefix: outbox}\n"
	for name, prefixes := range map[string][2]string{"removed": {prefix, ""}, "added": {"", prefix}} {
		t.Run(name, func(t *testing.T) {
			s := exactlyOnce(t, shop.Open(t, kafka))
			config := s.Config + "buffer: 64kB\n"
			s.Config = config + prefixes[0] + "max_rate: 200\n"
			relay := s.Relay()
			s.Exec(fmt.Sprintf(`SELECT pg_logical_emit_message(true, 'other', '') FROM generate_series(1, 50);
				INSERT INTO outbox (id, aggregate_type, aggregate_id) SELECT 'e' || i, '%s', 'e' FROM generate_series(1, 4000) i`, s.Aggregate))
			kafka.WaitRecords(t, 100, s.Topic)
			relay.Kill()
			if len(kafka.Read(t, s.Topic)) > 3900 {
				t.Fatal("the kill came after the whole transaction")
			}
			waitFree(t, s)
			s.Config = config + prefixes[1]
			s.Walpost(0, "init --update-sources --yes")
			s.Relay()
			s.Expect(shop.Numbered("e", 4000)...)
			equal(t, "gap", readGapKind(s), "")
		})
	}
}

func TestCheckpointOfThePreviousReleaseIsHonouredUnderTheDefaultID(t *testing.T) {
	s := shop.Open(t, kafka)
	config := "delivery: exactly-once\nkafka: {checkpoint_topic: " + s.Aggregate + "}\n"
	s.Config = config + "max_rate: 200\n"
	command := s.Command()
	command.Binary = rig.PreviousBinary(t)
	previous := rig.StartRelay(t, command)
	previous.WaitLog(`"streaming"`)
	s.InsertMany("e", 4000, 10)
	kafka.WaitRecords(t, 100, s.Topic)
	previous.Kill()
	s.Config = config
	s.Relay()
	s.Expect(shop.Numbered("e", 4000)...)
	equal(t, "gap", readGapKind(s), "")
}

func TestStatusColumnInAPartitionKeyIsRefusedUnderExactlyOnceAndAWarningOtherwise(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `, status text DEFAULT 'new') PARTITION BY RANGE (created_at);
		CREATE TABLE recent PARTITION OF outbox DEFAULT PARTITION BY LIST (lower(status));
		CREATE TABLE recent_new PARTITION OF recent FOR VALUES IN ('new');
		CREATE TABLE recent_other PARTITION OF recent DEFAULT`)
	const finding = `partitioned by status column "status"`
	output := s.Walpost(0, "check", finding)
	equal(t, "findings", strings.Count(output, "partitioned by status column"), 1)

	// The stream has the moved row as a second insert.
	relay := s.Relay()
	s.Insert("a1")
	s.Exec(`UPDATE outbox SET status = 'done'`)
	equal(t, "records", slices.Equal(rig.IDs(s.Delivered()), []string{"a1", "a1"}), true)
	s.Stop(relay)

	exactlyOnce(t, s).Walpost(1, "check", "cannot deliver exactly once", finding)
	_, comment, _ := strings.Cut(s.Launch().WaitUnready(finding), "is never updated, run ")
	comment, _, _ = strings.Cut(comment, ";")
	s.Exec(comment)
	s.Insert("a2")
	kafka.WaitIDs(t, []string{"a2"}, s.Topic)
}
