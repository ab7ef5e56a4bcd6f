package remedies

import (
	"regexp"
	"testing"

	"github.com/walpost/walpost/test/rig"
)

// insertMalformed inserts an event whose headers are no JSON object. Its key is the id's first letter.
func (s *scenario) insertMalformed(id string) {
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ($1, $2, left($1, 1), '[1]')`, id, s.Aggregate)
}

func (s *scenario) waitForOpenLetters(expectedCount int) {
	s.t.Helper()
	rig.Eventually(s.t, "the open dead letters", func() bool {
		return rig.Value[int](s.Postgres, `SELECT count(*) FROM walpost.dead_letters WHERE resolved_at IS NULL`) == expectedCount
	})
}

// createDeadLetter leaves a running relay with dead letter 1, and one event parked behind it.
func (s *scenario) createDeadLetter() {
	s.t.Helper()
	s.startRelay()
	s.insertMalformed("a1")
	s.insertExpected("a2")
	s.waitForOpenLetters(2)
}

// discardListedLetter takes the first dead letter's number from the printed list command, and discards it.
func (s *scenario) discardListedLetter() {
	s.t.Helper()
	match := listedLetterPattern.FindStringSubmatch(s.runPrintedCommand("dead-letters list"))
	if match == nil {
		s.t.Fatal("the printed command lists no dead letter")
	}
	s.Walpost(0, "dead-letters discard --yes "+match[1])
	if s.command != relayLog && s.command != relayReadyz {
		s.command = "dead-letters show " + match[1]
	}
}

var listedLetterPattern = regexp.MustCompile(`(?m)^(\d+) +dead `)

func TestDeadLetterRemedies(t *testing.T) {
	reachLimit := func(s *scenario) {
		s.Config = "dead_letters: {limit: 2}"
		s.createDeadLetter()
		s.insertExpected("a3")
	}
	runCases(t, []remedyCase{{
		name:    "dead letter",
		provoke: (*scenario).createDeadLetter,
		command: relayLog, cause: "later events of its key are parked", remedy: "then retry or discard it",
		apply: (*scenario).discardListedLetter,
	}, {
		name: "more dead letters than log lines",
		provoke: func(s *scenario) {
			s.startRelay()
			s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id) SELECT i, 'no spaces', 'a' FROM generate_series(1, 11) i`)
			s.insertExpected("a2")
		},
		command: relayLog, cause: "more dead letters were stored than logged", remedy: "then retry or discard them",
		apply: func(s *scenario) {
			s.runPrintedCommand("list")
			s.stopRelay()
			s.Config = "mapping: {topic: " + s.Topic + "}"
			s.Walpost(0, "dead-letters retry --all --yes")
			s.expectedIDs = append(s.expectedIDs, "1", "11")
		},
	}, {
		name:    "limit, then discard",
		provoke: reachLimit,
		command: relayReadyz, cause: "dead_letters.limit (2)", remedy: "then retry or discard them, or raise the limit",
		apply: (*scenario).discardListedLetter,
	}, {
		name:    "limit, then a higher limit",
		provoke: reachLimit,
		command: relayReadyz, cause: "dead_letters.limit (2)", remedy: "then retry or discard them, or raise the limit",
		apply: func(s *scenario) {
			s.stopRelay()
			s.Config, s.expectedIDs = "dead_letters: {limit: 10}", nil
		},
	}, {
		name: "halt mode",
		provoke: func(s *scenario) {
			s.Config = "dead_letters: {mode: halt}"
			s.startRelay()
			s.insertMalformed("a1")
			s.insertExpected("b1")
		},
		command: relayReadyz, cause: "dead_letters.mode is halt", remedy: "or set dead_letters.mode: store, and restart",
		apply: func(s *scenario) {
			s.stopRelay()
			s.Config = "dead_letters: {mode: store}"
		},
	}, {
		name: "role cannot write dead letters", cluster: &rig.PostgresOptions{},
		provoke: func(s *scenario) {
			s.Exec(`CREATE ROLE reader LOGIN REPLICATION; CREATE PUBLICATION walpost FOR TABLE outbox WITH (publish = 'insert')`)
			s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
			s.URL = s.URLWith(rig.URLOptions{User: "reader"})
			s.startRelay()
			s.insertMalformed("a1")
			s.insertExpected("b1")
		},
		command: relayReadyz, cause: "cannot write dead letters", remedy: "run the SQL from `walpost init --print`",
		apply: func(s *scenario) { s.Exec(s.runPrintedCommand("init")) },
	}, {
		name: "parked topic",
		provoke: func(s *scenario) {
			s.startRelay()
			s.Walpost(0, "dead-letters park --topic "+s.Topic)
			s.relay.WaitLog("topic parked")
			s.insertExpected("a1")
			s.waitForOpenLetters(1)
		},
		command: relayLog, cause: "topic parked", remedy: "release it with `walpost dead-letters retry --topic",
	}, {
		name: "misspelled topic",
		provoke: func(s *scenario) {
			s.startRelay()
			s.insertExpected("a1")
		},
		command: "dead-letters park --topic misspelled", cause: "no recent event or dead letter has topic", remedy: "if the name is misspelled, run",
		apply: func(s *scenario) {
			s.runPrintedCommand("retry")
			s.command = "dead-letters park --topic " + s.Topic
		},
		verify: func(s *scenario) {
			s.Walpost(0, "dead-letters retry --yes --all", "Released topic "+s.Topic)
			s.verifyDelivery()
		},
	}, {
		name:    "wrong slot",
		provoke: (*scenario).createDeadLetter,
		command: "dead-letters discard --yes --slot other 1", cause: "no relay has run on slot", remedy: "give the same --postgres and --slot as the relay",
		apply: func(s *scenario) { s.command = "dead-letters discard --yes --slot " + s.slot + " 1" },
	}, {
		name:    "event id in place of a letter's number",
		provoke: (*scenario).createDeadLetter,
		command: "dead-letters discard --yes a1", cause: "is not a dead letter's number", remedy: "take it from the ID column of",
		apply: (*scenario).discardListedLetter,
	}, {
		name:    "unknown letter",
		provoke: (*scenario).createDeadLetter,
		command: "dead-letters discard --yes 99", cause: "there is no open letter 99", remedy: "see `walpost dead-letters list`",
		apply: (*scenario).discardListedLetter,
	}, {
		name: "park before the first start",
		provoke: func(s *scenario) {
			s.Walpost(0, "init")
			s.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, s.slot)
			s.insertExpected("a1")
			s.command += s.Topic
		},
		command: "dead-letters park --topic ", cause: "first start has not finished", remedy: "start the relay, and repeat this command once it streams",
		apply: func(s *scenario) { s.startRelay() },
		verify: func(s *scenario) {
			s.Walpost(0, "dead-letters retry --yes --all")
			s.verifyDelivery()
		},
	}})
}

// preparePolling configures polling, and gives the outbox a mark.
func (s *scenario) preparePolling() {
	s.Config = "source: poll\n"
	s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
}

// stopPoller is stopRelay for a relay without a slot.
func (s *scenario) stopPoller() {
	s.Stop(s.relay)
	s.relay = nil
}

func TestPollingRemedies(t *testing.T) {
	streamThenPoll := func(s *scenario) {
		s.createSlot()
		s.preparePolling()
	}
	runCases(t, []remedyCase{{
		name:    "no mark column",
		provoke: func(s *scenario) { s.Config = "source: poll" },
		command: "run", cause: "polling needs a boolean or timestamp column", remedy: "ADD published_at timestamptz; then set it on the rows",
	}, {
		name: "two mark columns",
		provoke: func(s *scenario) {
			s.preparePolling()
			s.Exec(`ALTER TABLE outbox ADD sent_at timestamptz`)
		},
		command: "run", cause: "could be the mark", remedy: "name the one that means sent in poll.mark",
		apply: func(s *scenario) { s.Config += "poll: {mark: sent_at}" },
	}, {
		name: "changed mark column",
		provoke: func(s *scenario) {
			s.preparePolling()
			s.startRelay()
			s.stopPoller()
			s.Exec(`ALTER TABLE outbox ADD sent_at timestamptz`)
			s.Config += "poll: {mark: sent_at}"
		},
		command: "run", cause: "have been marking", remedy: "copy the marks over, then run",
		apply: func(s *scenario) {
			s.Exec(`UPDATE outbox SET sent_at = published_at`)
			s.runPrintedCommand("init")
		},
	}, {
		name:    "no index of unsent rows",
		provoke: (*scenario).preparePolling,
		command: "check", cause: "has no partial index", remedy: "CREATE INDEX CONCURRENTLY ON",
	}, {
		name: "role cannot mark rows",
		provoke: func(s *scenario) {
			s.preparePolling()
			s.Exec(`CREATE ROLE ` + s.slot + ` LOGIN`)
			s.Walpost(0, "init --role "+s.slot)
			s.Exec(`REVOKE ALL ON outbox FROM ` + s.slot)
			s.URL = s.URLWith(rig.URLOptions{User: s.slot})
		},
		command: "run", cause: "cannot read and mark the rows", remedy: "GRANT SELECT, UPDATE (",
	}, {
		name: "trigger undoes the mark",
		provoke: func(s *scenario) {
			s.preparePolling()
			s.Exec(`CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
				CREATE TRIGGER undo BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION undo()`)
			s.insertExpected("a1")
		},
		command: relayReadyz, cause: "has no effect", remedy: "remove the trigger that undoes it, and restart",
		apply: func(s *scenario) {
			s.Exec(`DROP TRIGGER undo ON outbox`)
			s.stopPoller()
		},
	}, {
		name:    "streamed outbox, then the WAL",
		provoke: streamThenPoll,
		command: "run", cause: "is read from the WAL", remedy: "set source: wal. To go back to polling",
		apply: func(s *scenario) { s.Config = "source: wal" },
	}, {
		name:    "streamed outbox, then polling",
		provoke: streamThenPoll,
		command: "run", cause: "is read from the WAL", remedy: "set source: wal. To go back to polling",
		apply: func(s *scenario) {
			s.Exec(`UPDATE outbox SET published_at = now()`)
			s.runPrintedCommand("drop")
			s.command = "run --slot " + s.slot + "_polled"
		},
	}, {
		name: "no free slot for the switch to the WAL", cluster: &rig.PostgresOptions{},
		provoke: func(s *scenario) {
			s.preparePolling()
			s.startRelay()
			s.stopPoller()
			s.insertExpected("a1")
			s.Exec(`SELECT pg_create_physical_replication_slot('unused_' || i) FROM generate_series(2, current_setting('max_replication_slots')::int) i`)
			s.Config = "source: wal"
		},
		command: "run", cause: "the switch from polling needs", remedy: "drop an unused slot or raise max_replication_slots",
		apply: func(s *scenario) {
			s.Exec(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name LIKE 'unused%'`)
		},
	}})
}
