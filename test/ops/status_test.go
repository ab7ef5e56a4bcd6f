package ops

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/walpost/walpost/internal/status"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestStatusWithNoRelay(t *testing.T) {
	s := shop.Open(t, kafka)
	wantVerdict(t, statusOf(t, s, ""), status.NotStarted)
	stopped(s).Insert("a1")

	output := s.Walpost(0, "status --json --listen "+rig.FreeAddr(t))
	report := decode[status.Report](t, output)
	wantVerdict(t, report, status.Stopped)
	wantCause(t, report, "no_relay", "walpost run", "walpost drop")
	if report.LagSeconds == nil || *report.LagSeconds < 1 || report.Slot.LagBytes == 0 || report.Relay != nil {
		t.Errorf("the waiting event does not show: %s", output)
	}
	fields := slices.Sorted(maps.Keys(decode[map[string]json.RawMessage](t, output)))
	if got := strings.Join(fields, " "); got != "causes dead_letters lag_seconds relay rows slot summary time trend verdict" {
		t.Errorf("the fields are %s", got)
	}

	s.Exec(`SELECT pg_drop_replication_slot('walpost')`)
	report = statusOf(t, s, "")
	wantVerdict(t, report, status.Gap)
	wantCause(t, report, "gap", "walpost recover")
}

func TestStatusNeedsNoConfigAndIgnoresAnotherSlotsRelay(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`CREATE TABLE billing (` + shop.Columns + `)`)
	s.Config = "{postgres: {slot: billing, publication: bills}, tables: [billing]}"
	relay := s.Relay()
	s.Config = ""
	s.Walpost(0, "status --slot billing --listen "+relay.Addr, "OK: events flow", "leader on "+relay.Addr)
	s.Walpost(0, "status --listen "+relay.Addr, "NOT STARTED", "none of this slot answers")
}

func TestStatusNamesWhatHoldsWAL(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"max_prepared_transactions": "2"}}).WithOutbox()
	relay := s.Relay()
	s.Exec(`SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput'), pg_create_physical_replication_slot('replica', true)`)
	tx := s.Begin()
	tx.Exec(s.InsertSQL("a1"))
	s.Exec(`BEGIN; ` + s.InsertSQL("b1") + "; PREPARE TRANSACTION 'two\x1b[31m'")
	for range 3 {
		s.Exec(`SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()`)
	}
	s.Insert("c1")
	s.WaitConfirmed("walpost")

	report := statusOf(t, s, relay.Addr)
	wantVerdict(t, report, status.Attention)
	pid := rig.Value[int](s.Postgres, `SELECT pid FROM pg_stat_activity WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL`)
	wantCause(t, report, "transaction", fmt.Sprintf("pg_terminate_backend(%d)", pid))
	wantCause(t, report, "other_slot", "pg_drop_replication_slot('forgotten')")
	wantCause(t, report, "standby", "pg_drop_replication_slot('replica')")

	tx.Commit()
	s.Walpost(0, "status --listen "+relay.Addr, "prepared_transaction", `ROLLBACK PREPARED 'two\x1b[31m'`)
}

func TestWatchShowsACatchUp(t *testing.T) {
	s := stopped(shop.Open(t, kafka))
	s.Exec(`DO $$ BEGIN FOR i IN 1..5000 LOOP ` + s.InsertSQL("a") + `; COMMIT; END LOOP; END $$`)
	s.Config = "max_rate: 50"
	watch := s.Command("status", "--watch", "--listen", s.Relay().Addr).Start(t)
	watch.WaitLog("BEHIND")
	watch.WaitLog("caught up in")
	shop.Mentions(t, watch.Stdout(), "events/s", "shrinking by")
}

func TestStandbysAndFailoverSettings(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`SELECT pg_create_physical_replication_slot('replica', true)`)
	relay := s.Relay()
	risk := "synchronized_standby_slots is empty"
	if s.Version < 17 {
		risk = "a failover loses the slot"
	}
	for _, warning := range []string{"max_slot_wal_keep_size is unlimited", risk} {
		relay.WaitLog(warning)
		s.Walpost(0, "check", warning)
	}
	if s.Version >= 17 {
		s.Set("synchronized_standby_slots", "replica")
		s.Insert("a1")
		s.Walpost(0, "check", `names "replica", from which no standby streams`)
		rig.Eventually(t, "a stall", func() bool { return statusOf(t, s, relay.Addr).Verdict == status.Stalled })
		wantCause(t, statusOf(t, s, relay.Addr), "standby", "synchronized_standby_slots")
		s.Set("synchronized_standby_slots", "")
	}
}
