package remedies

import (
	"syscall"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestStallRemedies(t *testing.T) {
	var link *rig.Link
	var walsenderPID int
	runCases(t, []remedyCase{{
		name: "pending events without progress",
		provoke: func(s *scenario) {
			s.Config, link = "stall_timeout: 1s", s.Link()
			s.verifyDelivery()
			link.Blackhole()
			s.insertExpected("a1")
			s.command = relayLog // in /readyz, the broker's timeout soon replaces it
		},
		cause: "have made no progress", remedy: "restart the relay, which sends them again",
		apply: func(s *scenario) {
			s.relay.Signal(syscall.SIGQUIT)
			s.relay.WaitExit()
			shop.Mentions(s.t, s.relay.Stderr(), "goroutine ")
			s.Brokers = s.Kafka.Addr()
		},
	}, {
		name: "walsender without progress", cluster: &rig.PostgresOptions{},
		provoke: func(s *scenario) {
			s.Config = "stall_timeout: 1s\npostgres: {timeout: 80s}"
			s.startRelay()
			walsenderPID = rig.Value[int](s.Postgres, `SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'walpost'`)
			_ = syscall.Kill(walsenderPID, syscall.SIGSTOP)
			s.t.Cleanup(func() { _ = syscall.Kill(walsenderPID, syscall.SIGCONT) })
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "the stream has not advanced", remedy: "in pg_stat_activity: end whatever it waits for",
		apply: func(*scenario) { _ = syscall.Kill(walsenderPID, syscall.SIGCONT) },
	}, {
		name: "dropped schema",
		provoke: func(s *scenario) {
			s.startRelay()
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ('a1', $1, 'a', '[1]')`, s.Aggregate)
			s.insertExpected("a2")
			rig.Eventually(s.t, "a2 to be parked", func() bool { return s.relay.Metric("walpost_parked_events") == 1 })
			s.Exec(`DROP SCHEMA walpost CASCADE`)
		},
		command: relayReadyz, cause: "the walpost schema was dropped", remedy: "walpost recover --resend",
		apply: func(s *scenario) {
			s.Exec(`UPDATE outbox SET headers = NULL`)
			s.expectedIDs = append(s.expectedIDs, "a1")
			s.runPrintedCommand("--resend")
		},
	}, {
		name: "two-phase slot at a start", cluster: twoPhaseCluster, provoke: createTwoPhaseSlot,
		command: "run", cause: "has two_phase set", remedy: "replace it with a copy at the same position",
	}, {
		name: "two-phase slot in check", cluster: twoPhaseCluster, provoke: createTwoPhaseSlot,
		command: "check", cause: "has two_phase set", remedy: "replace it with a copy at the same position",
	}, {
		name: "temp_file_limit in a backfill", provoke: exceedTempFileLimit,
		command: relayReadyz, cause: "temp_file_limit", remedy: "SET temp_file_limit = -1;",
	}, {
		name: "temp_file_limit in check", provoke: exceedTempFileLimit,
		command: "check", cause: "is larger than temp_file_limit", remedy: "SET temp_file_limit = -1;",
	}, {
		name: "locked schema", cluster: &rig.PostgresOptions{Settings: map[string]string{"max_prepared_transactions": "1"}},
		provoke: func(s *scenario) {
			s.createSlot()
			s.Exec(`BEGIN; LOCK walpost.slots; PREPARE TRANSACTION 'lock'`)
		},
		command: relayReadyz, cause: "lock timeout", remedy: "let the transaction that holds the lock finish",
		apply: func(s *scenario) { s.Exec(`ROLLBACK PREPARED 'lock'`) },
	}, {
		name: "refused statement",
		provoke: func(s *scenario) {
			s.createSlot()
			s.Exec(`ALTER TABLE walpost.slots ADD CONSTRAINT no_holder CHECK (holder = '')`)
		},
		command: relayReadyz, cause: "no_holder", remedy: "remove the cause that Postgres names",
		apply: func(s *scenario) { s.Exec(`ALTER TABLE walpost.slots DROP CONSTRAINT no_holder`) },
	}})
}

var twoPhaseCluster = &rig.PostgresOptions{Settings: map[string]string{"max_prepared_transactions": "2"}}

func createTwoPhaseSlot(s *scenario) {
	s.Exec(`CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert')`)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput', false, true)`)
	s.Exec(`BEGIN; ` + s.InsertSQL("a1") + `; PREPARE TRANSACTION 'a1'`)
	s.Exec(`COMMIT PREPARED 'a1'`)
	s.Exec(`DELETE FROM outbox`)
	s.expectedIDs = []string{"a1"}
}

func exceedTempFileLimit(s *scenario) {
	role := s.Aggregate + "_relay"
	s.Exec(`CREATE ROLE ` + role + ` LOGIN SUPERUSER; ALTER ROLE ` + role + ` SET temp_file_limit = '64kB'; ALTER ROLE ` + role + ` SET work_mem = '64kB'`)
	s.URL, s.Config = s.URLWith(rig.URLOptions{User: role}), "backfill: {mode: all}"
	s.InsertMany("old", 1000, 500)
	s.expectedIDs = shop.Numbered("old", 1000)
}
