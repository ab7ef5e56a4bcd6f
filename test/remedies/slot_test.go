package remedies

import (
	"os/exec"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

// createForeignSlot creates the case's slot by calling function in the shared cluster's own
// database, and drops it when the case ends.
func (s *scenario) createForeignSlot(function string) {
	s.t.Helper()
	slot := s.slot
	s.ExecIn("postgres", "SELECT "+function, slot)
	s.t.Cleanup(func() { s.ExecIn("postgres", `SELECT pg_drop_replication_slot($1)`, slot) })
}

func TestSlotOwnershipRemedies(t *testing.T) {
	var consumer *exec.Cmd
	runCases(t, []remedyCase{{
		name:    "physical slot",
		provoke: func(s *scenario) { s.createForeignSlot(`pg_create_physical_replication_slot($1)`) },
		command: "check", cause: "it is a physical slot", remedy: "give this relay its own with --slot",
		apply: (*scenario).switchToOtherSlot,
	}, {
		name:    "slot of another database",
		provoke: func(s *scenario) { s.createForeignSlot(`pg_create_logical_replication_slot($1, 'pgoutput')`) },
		command: "check", cause: "it belongs to database", remedy: "give this relay its own with --slot",
		apply: (*scenario).switchToOtherSlot,
	}, {
		name:    "slot of another plugin",
		provoke: withSQL(`SELECT pg_create_logical_replication_slot('{slot}', 'test_decoding')`),
		command: "check", cause: ", not pgoutput", remedy: "give this relay its own with --slot",
		apply: (*scenario).switchToOtherSlot,
	}, {
		name:    "slot of another publication",
		provoke: inSequence((*scenario).createSlot, withConfig("postgres: {publication: other}")),
		command: "check", cause: "it reads publication", remedy: "give this relay its own with --slot",
		apply: (*scenario).switchToOtherSlot,
	}, {
		name:    "slot of another message prefix",
		provoke: inSequence((*scenario).createSlot, withConfig("tables: [public.outbox]\nmessages: {prefix: outbox}")),
		command: "check", cause: "its message prefix is", remedy: "To change this slot's sources on purpose",
	}, {
		name: "adopted slot whose publication has another table",
		provoke: inSequence(withSQL(`CREATE TABLE other (LIKE outbox); CREATE PUBLICATION {slot} FOR TABLE outbox, other WITH (publish = 'insert')`),
			withSQL(`SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')`)),
		command: "check", cause: "also carries table", remedy: "To change this slot's sources on purpose",
	}, {
		name: "slot that walpost did not create",
		provoke: inSequence(withSQL(`CREATE PUBLICATION {slot} FOR TABLE outbox`),
			withSQL(`SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')`)),
		command: "check", cause: "it will adopt it", remedy: "if the slot belongs to another consumer",
		apply: (*scenario).switchToOtherSlot,
	}, {
		name: "slot held by another consumer",
		provoke: func(s *scenario) {
			s.createSlot()
			consumer = exec.CommandContext(s.t.Context(), s.Bin("pg_recvlogical"), "--dbname", s.URL, "--slot", s.slot, "--start", "--no-loop",
				"--file=-", "--option=proto_version=1", "--option=publication_names="+s.slot, "--status-interval=0", "--fsync-interval=0")
			s.requireNoError(consumer.Start())
			rig.Eventually(s.t, "the slot to be active", func() bool { return s.Slot(s.slot).Active })
		},
		command: relayReadyz, cause: "is not a walpost relay", remedy: "stop that consumer",
		apply: func(s *scenario) {
			s.requireNoError(consumer.Process.Kill())
			_ = consumer.Wait() // reports the kill
		},
	}, {
		name:    "update of a slot that does not exist",
		command: "init --update-sources", cause: "has no sources to update", remedy: "run `walpost init` or `walpost run`",
		apply: inSequence((*scenario).applyPrintedRemedy, withCommand("run")),
	}, {
		name: "update during a backfill",
		provoke: func(s *scenario) {
			s.startSlowBackfill()
			s.stopRelay()
		},
		command: "init --update-sources", cause: "in the middle of its first start", remedy: "reach the stream with the old tables first",
		apply: func(s *scenario) {
			s.relay = s.Relay()
			s.stopRelay()
		},
	}})
}

// startSlowBackfill starts a relay with args whose backfill is throttled to one row a second.
func (s *scenario) startSlowBackfill(args ...string) {
	s.t.Helper()
	s.InsertMany("e", 500, 1)
	s.expectedIDs = append(s.expectedIDs, "e500")
	config := s.Config
	s.Config = "max_rate: 1\nshutdown_timeout: 100ms"
	s.relay = s.Launch(append(args, "--backfill", "all")...)
	s.Config = config
	s.Kafka.WaitRecords(s.t, 1, s.Topic)
}
