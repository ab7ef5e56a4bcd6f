package remedies

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
)

func TestTableRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "unlogged table",
		provoke: withSQL(`ALTER TABLE outbox SET UNLOGGED`),
		command: "run", cause: "is unlogged or foreign", remedy: "SET LOGGED;",
	}, {
		name:    "inheritance",
		provoke: withSQL(`ALTER TABLE outbox RENAME TO parent; CREATE TABLE outbox () INHERITS (parent)`),
		command: "run --table parent", cause: "other tables inherit from", remedy: "name the child tables instead",
		apply: withCommand("run --table outbox"),
	}, {
		name:    "malformed table name",
		command: "run --table shop.public.outbox", cause: "is not a table name", remedy: "write it as SCHEMA.NAME",
		apply: withCommand("run --table public.outbox"),
	}, {
		name:    "no table",
		provoke: withSQL(`DROP TABLE outbox`),
		command: "run", cause: "no other looks like an outbox", remedy: "or name yours with --table",
		verify: func(s *scenario) {
			s.Exec(`INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ($1, 'a', 'Placed', '{}')`, s.Aggregate)
			s.Kafka.WaitRecords(s.t, 1, s.Topic)
		},
	}, {
		name:    "outbox in another schema",
		provoke: withSQL(`CREATE SCHEMA billing; ALTER TABLE outbox SET SCHEMA billing; CREATE VIEW outbox AS TABLE billing.outbox`),
		command: "run", cause: "these look like outboxes", remedy: "name one with --table",
		apply: (*scenario).applyPrintedYAML,
	}, {
		name:    "invalid backfill.where",
		provoke: inSequence(withConfig(`backfill: {where: "kind = 'Placed'"}`), func(s *scenario) { s.insertExpected("a1") }),
		command: "run", cause: `column "kind" does not exist`, remedy: "correct the condition",
		apply: withConfig(`backfill: {where: "event_type = 'Placed'"}`),
	}, {
		name: "generated key that the pinned mapping excludes",
		provoke: inSequence(
			withSQL(`ALTER TABLE outbox DROP aggregate_id, ADD aggregate_id text GENERATED ALWAYS AS (left(id, 1)) STORED`),
			withConfig("mapping: {columns: {key: []}}"), (*scenario).createSlot,
			// Without a stored mapping, as an earlier release left the slot, the next relay pins one.
			withConfig(""), withSQL(`UPDATE walpost.slots SET sources = sources #- '{tables,0,mapping}'`),
			func(s *scenario) {
				s.startRelay()
				s.waitForCondition(`sources #> '{tables,0,mapping}' IS NOT NULL FROM walpost.slots`)
			}),
		command: "check", cause: "is generated", remedy: ". Then, ",
		apply: func(s *scenario) {
			s.Exec(`ALTER TABLE outbox ALTER COLUMN aggregate_id DROP EXPRESSION`)
			s.WaitConfirmed(s.slot)
			s.applyPrintedYAML()
		},
	}})
}

func TestPublicationRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "publication without the table",
		provoke: withSQL(`CREATE PUBLICATION {slot}`),
		command: "check", cause: "does not include", remedy: " ADD TABLE ",
	}, {
		name:    "publication without inserts",
		provoke: withSQL(`CREATE PUBLICATION {slot} FOR TABLE outbox WITH (publish = 'truncate')`),
		command: "check", cause: "does not publish inserts into", remedy: "SET (publish = 'insert')",
	}, {
		name:    "partition that is published as its parent",
		provoke: inSequence((*scenario).partitionOutbox, withSQL(`CREATE PUBLICATION {slot} FOR TABLE outbox WITH (publish_via_partition_root)`)),
		command: "run --table outbox_default", cause: "does not include", remedy: "name the partitioned table that it belongs to",
		apply: withCommand("run --table outbox"),
	}, {
		name:    "tail without a publication",
		command: "tail --count 1", cause: "does not exist", remedy: "create it with `walpost init`",
		apply: func(s *scenario) {
			s.applyPrintedRemedy()
			tail := s.startCommand()
			tail.WaitLog("waiting for events")
			s.Insert("a1")
			s.requireSuccess(s.waitResult())
			s.command = "run --backfill all"
		},
	}, {
		name: "slot without a publication",
		provoke: func(s *scenario) {
			s.execSQL(`SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')`)
			s.insertExpected("a1")
		},
		command: "check", cause: "does not exist", remedy: "Creating it now would not help",
		apply: func(s *scenario) {
			s.runPrintedCommand("drop")
			s.runPrintedCommand("recover")
		},
	}})
}

// startSlowScan starts a check that stays in its scan of the outbox until delay.seconds is 0.
func (s *scenario) startSlowScan() {
	s.t.Helper()
	s.Exec(`CREATE TABLE delay AS SELECT 60 AS seconds`)
	s.insertExpected("a1")
	s.Config = `backfill: {where: "(SELECT pg_sleep(seconds) FROM delay) IS NOT NULL"}`
	s.startCommand()
	s.waitForCondition(`EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep')`)
}

func TestInterruptedScanRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "migration needs a lock",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.startSlowScan()
			s.Exec(`LOCK outbox; UPDATE delay SET seconds = 0`)
		},
		command: "check", cause: "which needs a lock on the outbox", remedy: "try again when it has finished",
		apply: func(*scenario) {}, // the migration has committed, and the runner repeats the command
	}, {
		name:    "Postgres shuts down",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.startSlowScan()
			s.Exec(`UPDATE delay SET seconds = 0`)
			s.Postgres.Stop(rig.Smart)
		},
		command: "check", cause: "gave way to a shutdown", remedy: "try again when it is back",
		apply: func(s *scenario) { s.Start() },
	}})
}
