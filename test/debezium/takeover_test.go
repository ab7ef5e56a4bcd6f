package debezium_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// goBack takes the steps of docs/debezium.md. What is written while neither runs must come from the slot.
func (s *site) goBack(relay *rig.Relay, load *load, config ...string) {
	s.t.Helper()
	s.Stop(relay)
	load.goOn()
	connect.ResetOffsets(s.t, s.Aggregate)
	s.set(append(config, "snapshot.mode=no_data")...)
	connect.Create(s.t, s.Aggregate, s.keys)
	connect.Resume(s.t, s.Aggregate)
	s.waitDebezium()
	load.flow(s.slot())
}

func TestDebeziumAndWalpostTakeTurnsOnOneSlotUnderLoad(t *testing.T) {
	s := newSite(t)
	s.Insert("z-in-the-snapshot")
	s.startDebezium()
	connector := connect.URL() + "/connectors/" + s.Aggregate
	rig.Eventually(t, "the offsets to show the snapshot's end", func() bool {
		_, offsets := ask(t, http.MethodGet, connector+"/offsets")
		return strings.Contains(offsets, `"snapshot_completed":true`)
	})
	load := s.startLoad()
	load.flow(slot)

	standby := s.Launch(s.flags()...)
	standby.WaitLog("standby: waiting for the slot")
	standby.WaitReady()
	load.flow(slot)
	equal(t, "the number of senders beside a standby", senders(kafka.Read(t, s.Topic)), 1)
	equal(t, "what the database holds beside a standby", s.footprint(), "dbz_publication debezium")

	ask(t, http.MethodPut, connector+"/pause")
	rig.Eventually(t, "the task to pause", func() bool { return connect.Status(t, s.Aggregate).Task == "PAUSED" })
	load.goOn()
	s.waitDebezium()
	connect.Stop(t, s.Aggregate)
	standby.WaitLog(`"streaming"`)
	load.flow(slot)

	s.goBack(standby, load)

	// Debezium has moved the slot past delivered_lsn, which is no gap once a standby has seen it hold the slot.
	standby = s.Launch(s.flags()...)
	standby.WaitLog("standby: waiting for the slot")
	connect.Stop(t, s.Aggregate)
	standby.WaitLog(`"streaming"`)
	load.flow(slot)
	standby.WaitReady()

	records := load.verify("z-in-the-snapshot")
	equal(t, "the number of senders", senders(records), 4)
	equal(t, "copies of the snapshot's row", strings.Count(strings.Join(rig.IDs(records), " "), "snapshot"), 1)
}

// printedFlags returns those of the relay that takeover says to start.
func printedFlags(t *testing.T, output string) []string {
	t.Helper()
	line := regexp.MustCompile(`(?m)^ +walpost run (.*)$`).FindStringSubmatch(output)
	if line == nil {
		t.Fatalf("no command to run in:\n%s", output)
	}
	return strings.Fields(line[1])
}

func TestTakeoverOutlivesASlotThatDebeziumDrops(t *testing.T) {
	s := newSite(t, "slot.drop.on.stop=true", "publication.autocreate.mode=filtered")
	s.startDebezium()
	load := s.startLoad()
	s.Walpost(2, "run --debezium "+s.files(), "slot.drop.on.stop", "walpost debezium takeover")

	output := s.Walpost(0, "debezium takeover "+s.files(), "Debezium has delivered everything", "drops slot")
	connect.Stop(t, s.Aggregate)
	rig.Eventually(t, "Debezium to drop its slot", func() bool { return !s.Slot(slot).Exists })
	load.goOn()
	relay := s.Relay(printedFlags(t, output)...)
	load.flow("walpost")
	s.goBack(relay, load, "slot.name=walpost", "slot.drop.on.stop=")

	// Under a converted config, a moved slot is no gap if walpost has seen Debezium hold it.
	s.Config = s.converted()
	standby := s.Launch()
	standby.WaitLog("standby: waiting for the slot")
	connect.Stop(t, s.Aggregate)
	standby.WaitLog(`"streaming"`)
	load.flow("walpost")
	standby.WaitReady()
	equal(t, "the number of senders", senders(load.verify()), 4)
}

func TestAConvertedConfigReportsASlotThatMovedUnseen(t *testing.T) {
	s := newSite(t)
	s.asDebeziumLeftIt()
	s.Config = s.converted()
	s.Stop(s.Relay())
	s.Insert("a1")
	rig.Eventually(t, "the slot to be free", func() bool { return !s.Slot(slot).Active })
	s.Exec(`SELECT pg_replication_slot_advance($1, pg_current_wal_flush_lsn())`, slot)
	relay := s.Launch()
	s.WaitGapKind(relay, "slot_advanced")
	s.Walpost(0, "recover --accept-gap --yes")
	relay.WaitReady()
}

// test_decoding stands in for decoderbufs, which Postgres does not ship, and the test moves its slot.
func TestTakeoverWaitsUntilAnotherPluginsSlotHasPassedTheNewOne(t *testing.T) {
	s := newSite(t, "plugin.name=")
	s.Exec(`SELECT pg_create_logical_replication_slot($1, 'test_decoding')`, slot)
	s.Insert("a-debeziums")
	s.Walpost(2, "run --debezium "+s.files(), "reads only pgoutput", "walpost debezium takeover")
	s.Walpost(2, "debezium takeover "+s.files("table.include.list="), "captures every table")
	s.Walpost(2, "debezium takeover "+s.files("slot.name=mistyped"), `no slot "mistyped"`)
	s.Walpost(2, "debezium takeover --to debezium "+s.files(), "already exists")
	equal(t, "what the refusals left", s.footprint(), "debezium")

	// compare needs a publication, which such a connector never made.
	s.Walpost(2, "debezium compare "+s.files(), "walpost init")
	s.Walpost(0, "init --slot walpost --debezium "+s.files())
	s.Walpost(1, "debezium compare --duration 100ms "+s.files(), "no record was compared")

	output := s.Walpost(1, "debezium takeover --wait 1s "+s.files(), "stopping Debezium now could lose events")
	if strings.Contains(output, "walpost run") {
		t.Fatalf("it says to go ahead:\n%s", output)
	}
	s.Insert("a1", "b1")
	waiting := s.Command(strings.Fields("debezium takeover " + s.files())...).Start(t)
	waiting.WaitLog("Keep Debezium running")
	rig.Consistently(t, time.Second, "takeover waits", waiting.Running)
	s.Exec(`SELECT pg_replication_slot_advance($1, pg_current_wal_flush_lsn())`, slot)
	equal(t, "the exit code", waiting.WaitExit(), 0)
	shop.Mentions(t, waiting.Stdout(), "pg_drop_replication_slot('debezium')")

	s.Relay(printedFlags(t, waiting.Stdout())...)
	s.Insert("a2")
	s.Expect("a1", "b1", "a2")
	equal(t, "what the database holds", s.footprint(), "dbz_publication debezium schema walpost")
}

func TestKilledTakeoverLeavesNoSlotWithoutARowAndCanRunAgain(t *testing.T) {
	t.Parallel()
	for name, blockingSQL := range map[string]string{
		"while it writes the row":   `LOCK walpost.slots IN SHARE MODE`,
		"while it creates the slot": `SELECT pg_current_xact_id()`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "plugin.name=")
			s.Exec(`SELECT pg_create_logical_replication_slot($1, 'test_decoding')`, slot)
			s.Walpost(0, "init --slot walpost --debezium "+s.files())
			blocker := s.Begin()
			blocker.Exec(blockingSQL)
			args := strings.Fields("debezium takeover " + s.files())
			takeover := s.Command(args...).Start(t)
			rig.Eventually(t, "takeover to wait for a lock", func() bool {
				return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'walpost' AND wait_event_type = 'Lock')`)
			})
			takeover.Kill()
			s.TerminateBackends()
			blocker.Rollback()
			equal(t, "the slots without a row", s.query(`SELECT slot_name::text FROM pg_replication_slots EXCEPT SELECT slot FROM walpost.slots`), slot)

			takeover = s.Command(args...).Start(t)
			takeover.WaitLog("Keep Debezium running")
			s.Insert("a1")
			s.SkipBacklog(slot)
			equal(t, "the exit code", takeover.WaitExit(), 0)
			s.Relay(printedFlags(t, takeover.Stdout())...)
			s.Expect("a1")
		})
	}
}

func TestTakeoverLeavesAPgoutputSlotAlone(t *testing.T) {
	s := newSite(t)
	s.asDebeziumLeftIt()
	output := s.Walpost(0, "debezium takeover "+s.files(), "no new slot is needed", "/connectors/"+s.Aggregate+"/stop")
	equal(t, "what the database holds", s.footprint(), "dbz_publication debezium")
	flags := printedFlags(t, output)
	equal(t, "the slot to run on", flags[slices.Index(flags, "--slot")+1], slot)
}
