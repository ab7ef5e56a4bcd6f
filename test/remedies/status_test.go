package remedies

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

// fillWALSegments moves the WAL on by three segments.
func (s *scenario) fillWALSegments() {
	s.t.Helper()
	for range 3 {
		s.Exec(`SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
	}
}

// holdWAL runs holdSQL beside a relay, and then lets the relay confirm three more segments.
func holdWAL(holdSQL string) func(*scenario) {
	return func(s *scenario) {
		s.startRelay()
		s.Exec(holdSQL)
		s.confirmMoreWAL()
	}
}

func (s *scenario) confirmMoreWAL() {
	s.t.Helper()
	s.fillWALSegments()
	s.insertExpected("a1")
	s.WaitConfirmed(s.slot)
}

// waitForStatus repeats status until it prints the cause, which can need some seconds of lag.
func (s *scenario) waitForStatus(cause string) {
	s.t.Helper()
	rig.Eventually(s.t, "status to print "+cause, func() bool { return strings.Contains(s.runCommand("status").Stdout, cause) })
}

func TestStatusRemedies(t *testing.T) {
	startRelay := func(s *scenario) { s.startRelay() }
	var link *rig.Link
	cases := []remedyCase{{
		name: "another slot name",
		provoke: func(s *scenario) {
			s.startRelay()
			s.command = "status --slot misspelled"
		},
		cause: "use other slots", remedy: "name one with --slot or --config",
		apply: func(s *scenario) {
			s.runPrintedCommand("--slot")
			s.command = "status --slot " + s.slot
		},
	}, {
		name: "no relay", provoke: (*scenario).createSlot, apply: startRelay,
		command: "status", cause: "none can reach Postgres", remedy: "to give up the slot and free its WAL",
	}, {
		name: "no poller",
		provoke: func(s *scenario) {
			s.preparePolling()
			s.startRelay()
			s.stopPoller()
		},
		command: "status", cause: "none can reach both servers", remedy: "start `walpost run`", apply: startRelay,
	}, {
		name: "stall of a relay on another address", cluster: ownCluster(),
		provoke: func(s *scenario) {
			link = s.Link()
			s.startRelay()
			link.Cut()
			s.insertExpected("a1")
			s.waitForStatus("waits for Kafka")
		},
		command: "status", cause: "waits for Kafka, or works through", remedy: "point --listen at the leading relay",
		apply: func(s *scenario) {
			s.Walpost(0, "status --listen "+s.relay.Addr, "cannot reach Kafka broker")
			link.Restore()
			s.WaitConfirmed(s.slot)
		},
	}, {
		name: "abandoned logical slot", cluster: ownCluster(),
		provoke: holdWAL(`SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')`),
		command: "status", cause: "of WAL, and nothing reads it", remedy: "let its consumer catch up",
	}, {
		name: "abandoned physical slot", cluster: ownCluster(),
		provoke: holdWAL(`SELECT pg_create_physical_replication_slot('forgotten', true)`),
		command: "status", cause: "the standby's slot", remedy: "let the standby catch up",
	}, {
		name: "prepared transaction", cluster: ownCluster("max_prepared_transactions", "1"),
		provoke: holdWAL(`BEGIN; CREATE TABLE other (); PREPARE TRANSACTION 'forgotten'`),
		command: "status", cause: "prepared transaction", remedy: "or ROLLBACK PREPARED",
		apply: func(s *scenario) {
			_, statement, _ := strings.Cut(s.printed.remedy, "; or ")
			s.Exec(statement)
		},
	}, {
		name: "open transaction", cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.startRelay()
			s.Begin().Exec(`CREATE TABLE other ()`)
			s.confirmMoreWAL()
		},
		command: "status", cause: "the transaction of", remedy: "let it finish, or end it: SELECT pg_terminate_backend(",
	}, {
		name: "slot past its WAL limit", cluster: ownCluster("max_slot_wal_keep_size", "1MB"),
		provoke: func(s *scenario) {
			s.createSlot()
			s.insertExpected("a1")
			s.fillWALSegments()
		},
		command: "status", cause: "the next checkpoint will invalidate it", remedy: "if the disk has room, now",
		apply: func(s *scenario) {
			s.executePrintedSQL()
			s.waitForReload()
			s.Exec(`CHECKPOINT`)
		},
	}, {
		name: "dead letter", provoke: (*scenario).createDeadLetter,
		command: "status", cause: "set aside until an operator decides", remedy: "then retry or discard them",
		apply: func(s *scenario) {
			s.discardListedLetter()
			s.startRelay()
			s.waitForOpenLetters(0)
		},
	}, {
		name: "read-only database", cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.Exec(`CREATE ROLE relay LOGIN SUPERUSER; ALTER ROLE relay SET default_transaction_read_only = on`)
			s.createSlot()
			s.URL = s.URLWith(rig.URLOptions{User: "relay"})
			s.startRelay()
			s.connectDirectly()
			s.insertExpected("a1")
			s.waitForStatus("gap detection is off")
		},
		command: "status", cause: "gap detection is off", remedy: "make the database writable, or run the SQL",
		apply: func(s *scenario) {
			s.Exec(`ALTER ROLE relay RESET default_transaction_read_only`)
			s.waitForCondition(`(SELECT delivered_lsn >= confirmed_flush_lsn AND holder <> '' FROM walpost.slots, pg_replication_slots)`)
		},
	}}
	// synchronized_standby_slots exists from Postgres 17.
	if rig.PostgresVersion(t) >= 17 {
		cases = append(cases, remedyCase{
			name: "stopped standby", cluster: ownCluster(),
			provoke: func(s *scenario) {
				s.startRelay()
				s.requireStoppedStandby()
				s.Reload()
				s.insertExpected("a1")
			},
			command: "status", cause: "events wait for the standby of slot", remedy: "bring the standby back, or take it out",
			apply: func(s *scenario) {
				s.Set("synchronized_standby_slots", "")
				s.executePrintedSQL()
				s.waitForReload()
			},
		})
	}
	runCases(t, cases)
}
