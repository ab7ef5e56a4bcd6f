package ops

import (
	"testing"
	"time"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestPeekFindsTheFirstEventAndLeavesNoTrace(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"max_replication_slots": "4"}}).WithOutbox()
	s.Exec(`CREATE TABLE other (n int); CREATE PUBLICATION everything FOR ALL TABLES`)
	s.Exec(`SELECT pg_create_logical_replication_slot('walpost', 'pgoutput')`)
	confirmed := s.Slot("walpost").ConfirmedLSN
	db, err := replication.Open(config.Postgres{URL: s.URL, Timeout: rig.Patience})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	peek := func(prefix string, limit time.Duration) (time.Time, error) {
		begin, err := db.FirstCommit(t.Context(), replication.Peek{
			Slot: "walpost", Publication: "everything", Messages: prefix != "", Prefix: prefix, End: s.CurrentLSN(), Limit: limit,
			Tables: []uint32{rig.Value[uint32](s.Postgres, `SELECT 'outbox'::regclass::oid`)},
		})
		rig.Eventually(t, "the copy to be gone", func() bool {
			return rig.Value[int](s.Postgres, `SELECT count(*) FROM pg_replication_slots WHERE temporary`) == 0
		})
		return begin.CommitTime, err
	}
	now := func() time.Time { return rig.Value[time.Time](s.Postgres, `SELECT clock_timestamp()`) }

	for range 50 {
		s.Exec(`INSERT INTO other VALUES (1)`)
	}
	s.Exec(`SELECT pg_logical_emit_message(true, 'outbox2', '{}'), pg_logical_emit_message(false, 'outbox', '{}')`)
	if committed, err := peek("outbox", rig.Patience); err != nil || !committed.IsZero() {
		t.Fatalf("among other tables' rows and other messages, a peek found %v, %v", committed, err)
	}

	start := now()
	s.Exec(`SELECT pg_logical_emit_message(true, 'outbox', '{}')`)
	between := now()
	s.Insert("a1")
	end := now()
	s.Insert("a2")
	for prefix, window := range map[string][2]time.Time{"outbox": {start, between}, "": {between, end}} {
		if committed, err := peek(prefix, rig.Patience); err != nil || committed.Before(window[0]) || committed.After(window[1]) {
			t.Errorf("with prefix %q a peek found %v, %v; want a time in %v", prefix, committed, err, window)
		}
	}
	if s.Slot("walpost").ConfirmedLSN != confirmed {
		t.Error("peeking moved the slot")
	}

	s.Exec(`SELECT pg_replication_slot_advance('walpost', pg_current_wal_lsn())`)
	s.InsertMany("b", 30_000, 10)
	if committed, err := peek("", 5*time.Millisecond); err == nil {
		t.Errorf("out of time, a peek found %v instead of failing", committed)
	}

	s.Exec(`SELECT pg_create_physical_replication_slot('taken')`)
	if _, err := peek("", rig.Patience); err == nil {
		t.Error("a peek took one of the two slots that a first start needs")
	}
}
