package remedies

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
)

func TestPgUpgradeRemedies(t *testing.T) {
	const prepare = "pg-upgrade prepare"
	postgres17 := ownCluster("autovacuum", "off")
	postgres17.BinDir = rig.PostgresBinDir(t, 17)
	runCases(t, []remedyCase{{
		name:    "prepare in another database",
		cluster: postgres17,
		provoke: inSequence((*scenario).createSlot, func(s *scenario) { s.URL = s.URLWith(rig.URLOptions{Database: "template1"}) }),
		command: prepare, cause: "no relay has run in database", remedy: "give the same --postgres as the relay",
		apply: (*scenario).connectDirectly,
	}, {
		name:    "prepare with a gap",
		cluster: postgres17,
		provoke: inSequence((*scenario).createSlot, func(s *scenario) { s.missEvent("a1") }),
		command: prepare, cause: "has a gap, noticed", remedy: "to send what the table still holds",
		apply: func(s *scenario) {
			s.runPrintedCommand("recover --resend")
			s.drainSlot()
		},
	}, {
		name:    "prepare during a backfill",
		cluster: postgres17,
		provoke: inSequence(func(s *scenario) { s.startSlowBackfill() }, (*scenario).stopRelay),
		command: prepare, cause: "has not finished its first start", remedy: "run the slot's relay until it has delivered everything",
		apply: (*scenario).drainSlot,
	}, {
		name:    "prepare for a poller",
		cluster: postgres17,
		provoke: inSequence((*scenario).deliverPolledEvent, (*scenario).stopRelay),
		command: prepare, cause: "has no walpost slot", remedy: "run pg_upgrade without this step",
		apply: func(s *scenario) {
			s.Postgres.Stop(rig.Fast)
			s.requireNoError(s.Upgrade(18))
			s.Start()
			s.command = "run"
		},
	}, {
		name:    "finish for another slot",
		provoke: (*scenario).createSlot,
		command: "pg-upgrade finish --slot mistyped", cause: "no relay has run on slot", remedy: "give the same --postgres and --slot as the relay",
		apply: func(s *scenario) { s.command = "pg-upgrade finish --slot " + s.slot },
	}})
}

// drainSlot runs a relay until the slot has confirmed everything, and stops it.
func (s *scenario) drainSlot() {
	s.t.Helper()
	s.relay = s.Relay()
	s.WaitConfirmed(s.slot)
	s.stopRelay()
}
