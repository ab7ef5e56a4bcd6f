package remedies

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
)

const eagerCleanup = "cleanup: {retain: 1ms}"

// deliverEventWithCleanup is deliverEvent, with these further keys under cleanup.
func deliverEventWithCleanup(keys string) func(*scenario) {
	return inSequence(withConfig("cleanup: {retain: 1ms, "+keys+"}"), (*scenario).deliverEvent)
}

// verifyCleanup is verifyDelivery, and then waits until cleanup has emptied the outbox.
func (s *scenario) verifyCleanup() {
	s.t.Helper()
	s.verifyDelivery()
	s.waitForCondition(`NOT EXISTS (TABLE outbox)`)
}

func TestCleanupRemedies(t *testing.T) {
	var lock *rig.Tx
	var peer *rig.Relay
	runCases(t, []remedyCase{{
		name:    "archive is the outbox",
		provoke: inSequence(withSQL(`CREATE TABLE archive (LIKE outbox)`), deliverEventWithCleanup("archive: public.outbox")),
		command: relayLog, cause: "is an outbox", remedy: "name another table in cleanup.archive",
		apply:  withConfig("cleanup: {retain: 1ms, archive: public.archive}"),
		verify: (*scenario).verifyCleanup,
	}, {
		name:    "archive lacks a column",
		provoke: inSequence(withSQL(`CREATE TABLE archive (LIKE outbox); ALTER TABLE archive DROP headers`), deliverEventWithCleanup("archive: public.archive")),
		command: relayLog, cause: "lacks column", remedy: "add the column to it",
		apply:  withSQL(`ALTER TABLE archive ADD headers jsonb`),
		verify: (*scenario).verifyCleanup,
	}, {
		name:    "drop_partitions without partitions",
		provoke: deliverEventWithCleanup("drop_partitions: true"),
		command: relayLog, cause: "has no partitions by time", remedy: "or remove cleanup.drop_partitions",
		apply:  withConfig(eagerCleanup),
		verify: (*scenario).verifyCleanup,
	}, {
		name: "partition of another owner",
		provoke: inSequence((*scenario).partitionOutbox,
			withSQL(`CREATE TABLE expired PARTITION OF outbox FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')`),
			withInitializedRole("REPLICATION"), withSQL(`GRANT DELETE ON outbox TO {name}`), deliverEventWithCleanup("drop_partitions: true")),
		command: relayLog, cause: "drop partition", remedy: "only its owner can",
		verify: inSequence((*scenario).verifyCleanup, func(s *scenario) { s.waitForCondition(`to_regclass('expired') IS NULL`) }),
	}, {
		name: "dropped id column",
		provoke: func(s *scenario) {
			s.Config = eagerCleanup
			s.startRelay()
			s.Exec(`ALTER TABLE outbox DROP id, ADD serial_code text`)
		},
		command: relayLog, cause: "has no id column by which", remedy: "name one in mapping.columns.id",
		apply: withConfig(eagerCleanup + "\nmapping: {columns: {id: serial_code}}"),
		verify: func(s *scenario) {
			s.Exec(`INSERT INTO outbox (serial_code, aggregate_type) VALUES ('a1', $1)`, s.Aggregate)
			s.Kafka.WaitIDs(s.t, []string{"a1"}, s.Topic)
			s.waitForCondition(`NOT EXISTS (TABLE outbox)`)
		},
	}, {
		name:    "locked outbox",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.Config = "cleanup: {retain: 24h}"
			s.deliverEvent()
			s.replaceConfig(eagerCleanup)
			lock = s.Begin()
			lock.Exec(`LOCK outbox IN SHARE MODE`)
		},
		command: relayLog, cause: "lock timeout", remedy: "cleanup gives way to other sessions' locks",
		apply:  func(*scenario) { lock.Commit() },
		verify: (*scenario).verifyCleanup,
	}, {
		name: "another slot in its backfill",
		provoke: func(s *scenario) {
			s.Config = eagerCleanup
			s.startSlowBackfill("--slot", s.slot+"_peer")
			peer, s.relay = s.relay, s.Launch("--backfill", "all")
		},
		command: relayLog, cause: "is in a first start or a recovery", remedy: "let it finish",
		apply: func(s *scenario) {
			peer.Stop()
			s.Config = ""
			s.Launch("--slot", s.slot+"_peer")
		},
		verify: (*scenario).verifyCleanup,
	}, {
		name: "another slot with a gap",
		provoke: func(s *scenario) {
			peerSlot := s.slot + "_peer"
			s.Stop(s.Relay("--slot", peerSlot))
			rig.Eventually(s.t, "the other slot to be inactive", func() bool { return !s.Slot(peerSlot).Active })
			s.Exec(`SELECT pg_drop_replication_slot($1)`, peerSlot)
			deliverEventWithCleanup("")(s)
		},
		command: relayLog, cause: "reads it too and has a gap", remedy: "or if that slot is retired",
		apply: func(s *scenario) {
			s.Config = ""
			s.runPrintedCommand("recover")
			s.Launch("--slot", s.slot+"_peer")
		},
		verify: (*scenario).verifyCleanup,
	}, {
		name: "table that a Debezium config captured later",
		provoke: func(s *scenario) {
			s.Exec(`ALTER TABLE outbox RENAME TO outbox_first`)
			s.Config = formatDebeziumConfig("table.include.list=public.outbox.*") + eagerCleanup
			s.startRelay("--new-slot")
			s.stopRelay()
			s.execSQL(`CREATE TABLE outbox (LIKE outbox_first INCLUDING DEFAULTS); ALTER PUBLICATION {slot} ADD TABLE outbox`)
		},
		command: relayLog, cause: "not among the slot's recorded tables", remedy: "stop the relay and run `walpost init --update-sources`",
		apply:  inSequence((*scenario).stopRelay, (*scenario).applyPrintedRemedy),
		verify: (*scenario).verifyCleanup,
	}})
}
