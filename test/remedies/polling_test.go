package remedies

import "testing"

const pollConfig = "source: poll\n"

// configurePolling adds the mark column published_at and selects source: poll.
func (s *scenario) configurePolling() {
	s.t.Helper()
	s.Exec(`ALTER TABLE outbox ADD published_at timestamptz`)
	s.Config = pollConfig
}

// deliverPolledEvent waits until a poller has marked the event "a1", and leaves it running.
func (s *scenario) deliverPolledEvent() {
	s.t.Helper()
	s.configurePolling()
	s.startRelay()
	s.insertExpected("a1")
	s.waitForCondition(`published_at IS NOT NULL FROM outbox`)
}

func TestPollingSetupRemedies(t *testing.T) {
	runCases(t, []remedyCase{{
		name:    "pooler",
		provoke: inSequence((*scenario).configurePolling, withTamperingProxy(poolerPID)),
		command: "check", cause: "pollers share the work by locks", remedy: "give --postgres the database's own host and port",
		apply: (*scenario).connectDirectly,
	}, {
		name:    "Debezium config",
		provoke: inSequence((*scenario).configurePolling, withConfig(pollConfig+formatDebeziumConfig())),
		command: "run --new-slot", cause: "a Debezium config needs source: wal", remedy: "remove source: poll",
		apply: withConfig(formatDebeziumConfig()),
	}})
}
