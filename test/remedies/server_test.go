package remedies

import (
	"testing"
	"time"

	"github.com/walpost/walpost/test/rig"
)

func TestServerSettingRemedies(t *testing.T) {
	postgres18 := func(settings ...string) *rig.PostgresOptions {
		options := ownCluster(settings...)
		options.BinDir = rig.PostgresBinDir(t, 18)
		return options
	}
	runCases(t, []remedyCase{{
		name:    "wal_level replica",
		cluster: postgres18("wal_level", "replica"),
		command: "run", cause: "wal_level is", remedy: "ALTER SYSTEM SET wal_level = logical;",
		apply: (*scenario).executeSQLAndRestart,
	}, {
		name:    "synchronous_standby_names matches walpost",
		cluster: ownCluster(),
		provoke: func(s *scenario) {
			s.StartStandby(rig.StandbyOptions{Name: "standby1"})
			s.Set("synchronous_standby_names", "*")
		},
		command: "check", cause: "would make walpost a synchronous standby", remedy: "list only the real standbys",
		apply: inSequence((*scenario).executePrintedSQL, (*scenario).waitForReload),
	}, {
		name:    "no WAL sender, in check",
		cluster: ownCluster("max_wal_senders", "0"),
		command: "check", cause: "WAL senders are in use", remedy: "and restart Postgres",
		apply: (*scenario).executeSQLAndRestart,
	}, {
		name:    "no WAL sender, in a relay",
		cluster: ownCluster("max_wal_senders", "0"),
		command: relayReadyz, cause: "max_wal_senders", remedy: "raise max_wal_senders or max_connections",
		apply: func(s *scenario) {
			s.Set("max_wal_senders", "10")
			s.Restart()
		},
	}, {
		name:    "too few free slots, in check",
		cluster: ownCluster("max_replication_slots", "1"),
		command: "check", cause: "replication slots are free", remedy: "drop an unused slot, or ",
		apply: (*scenario).executeSQLAndRestart,
	}, {
		name:    "too few free slots, in a relay",
		cluster: ownCluster("max_replication_slots", "2"),
		provoke: withSQL(`SELECT pg_create_physical_replication_slot('unused')`),
		command: "run", cause: "all replication slots are in use", remedy: "drop an unused slot or raise max_replication_slots",
		apply: withSQL(`SELECT pg_drop_replication_slot('unused')`),
	}, {
		name:    "unlimited max_slot_wal_keep_size",
		cluster: ownCluster(),
		command: "check", cause: "max_slot_wal_keep_size is unlimited", remedy: "choose what the disk can spare",
		apply: inSequence((*scenario).executePrintedSQL, (*scenario).waitForReload),
	}, {
		name:    "idle_replication_slot_timeout",
		cluster: postgres18("idle_replication_slot_timeout", "1h"),
		command: "check", cause: "idle_replication_slot_timeout is", remedy: "unless that is meant",
		apply: inSequence((*scenario).executePrintedSQL, (*scenario).waitForReload),
	}, {
		name:    "empty synchronized_standby_slots",
		cluster: postgres18(),
		provoke: func(s *scenario) { s.StartStandby(rig.StandbyOptions{SyncSlots: true}) },
		command: "check", cause: "synchronized_standby_slots is empty", remedy: "On each standby set sync_replication_slots",
		apply: inSequence((*scenario).executePrintedSQL, (*scenario).waitForReload),
	}, {
		name:    "synchronized_standby_slots names a stopped standby",
		cluster: postgres18(),
		provoke: (*scenario).requireStoppedStandby,
		command: "check", cause: "from which no standby streams", remedy: "start that standby, or",
		apply: inSequence((*scenario).executePrintedSQL, (*scenario).waitForReload),
	}, {
		name:    "stream waits for a stopped standby",
		cluster: postgres18(),
		provoke: func(s *scenario) {
			s.deliverEvent()
			s.requireStoppedStandby()
			// check finds no relay at this address, so it diagnoses the stall from the database.
			s.Env = append(s.Env, "WALPOST_LISTEN="+rig.FreeAddr(s.t))
			s.insertExpected("a2")
			rig.Eventually(s.t, "a stall", func() bool {
				time.Sleep(time.Second)
				return s.ReadStatus().Verdict == "stalled"
			})
		},
		command: "check", cause: "events wait for the standby of slot", remedy: "synchronized_standby_slots and run SELECT",
		apply: inSequence(withSQL(`ALTER SYSTEM RESET synchronized_standby_slots`), (*scenario).executePrintedSQL,
			func(s *scenario) { s.WaitConfirmed(s.slot) }),
	}, {
		name:    "checkpoint waits for a stopped standby",
		cluster: postgres18(),
		provoke: func(s *scenario) {
			link := s.Link()
			s.deliverEvent()
			link.Cut()
			s.insertExpected("a2")
			rig.Eventually(s.t, "the relay to read a2", func() bool { return s.relay.Metric("walpost_pending_bytes") > 0 })
			s.requireStoppedStandby()
			link.Restore()
		},
		command: relayReadyz, cause: "cannot store the checkpoint", remedy: "bring the standby back, or take it out",
		apply: inSequence(withSQL(`ALTER SYSTEM RESET synchronized_standby_slots`), (*scenario).executePrintedSQL),
	}})
}

// requireStoppedStandby puts an inactive physical slot in synchronized_standby_slots.
func (s *scenario) requireStoppedStandby() {
	s.t.Helper()
	s.Exec(`SELECT pg_create_physical_replication_slot('stopped', true)`)
	s.Set("synchronized_standby_slots", "stopped")
}

// waitForReload waits until the postmaster, and so each new session, has the reloaded settings.
// It sends no signal of its own, so the remedy must have requested the reload.
func (s *scenario) waitForReload() {
	s.t.Helper()
	s.waitForCondition(`pg_conf_load_time() >= (pg_stat_file('postgresql.auto.conf')).modification`)
}
