package housekeeping

import (
	"syscall"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

// gate makes a trigger function wait until the returned transaction ends.
func gate(s *shop.Shop, returns string) *rig.Tx {
	s.Exec(`CREATE FUNCTION gate() RETURNS ` + returns + ` LANGUAGE plpgsql SET lock_timeout = 0 AS
		'BEGIN PERFORM pg_advisory_xact_lock(1); ` + map[string]string{"trigger": "RETURN NULL;"}[returns] + ` END'`)
	closed := s.Begin()
	closed.Exec(`SELECT pg_advisory_xact_lock(1)`)
	return closed
}

func waitEvent(t *testing.T, s *shop.Shop, event string) {
	t.Helper()
	rig.Eventually(t, "walpost's backend to wait for "+event, func() bool {
		return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'walpost' AND wait_event = $1)`, event)
	})
}

func waitUnlocked(t *testing.T, s *shop.Shop) {
	t.Helper()
	rig.Eventually(t, "the outbox to be free of locks", func() bool {
		return rig.Value[bool](s.Postgres, `SELECT NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox'::regclass)`)
	})
}

func TestRelayFrozenInADropLeavesTheOutboxWritable(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY RANGE (created_at); CREATE TABLE rest PARTITION OF outbox DEFAULT;
		CREATE TABLE old PARTITION OF outbox FOR VALUES FROM ('2020-01-01') TO ('2020-01-02')`)
	closed := gate(s, "event_trigger")
	s.Exec(`CREATE EVENT TRIGGER gate ON sql_drop EXECUTE FUNCTION gate()`)
	s.Config = "cleanup: {retain: 1h, drop_partitions: true}\n"
	relay := s.Relay()
	waitEvent(t, s, "advisory")
	relay.Signal(syscall.SIGSTOP)
	defer relay.Signal(syscall.SIGCONT)
	closed.Commit()
	waitUnlocked(t, s)
	s.Insert("a1")
}

func TestRelayFrozenInABatchLosesItsLocksAndResumes(t *testing.T) {
	s := shop.Open(t, kafka)
	closed := gate(s, "trigger")
	s.Exec(`CREATE TRIGGER gate AFTER DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION gate()`)
	s.Config = eager
	relay := s.Relay()
	s.Insert("a1")
	waitEvent(t, s, "advisory")
	relay.Signal(syscall.SIGSTOP)
	defer relay.Signal(syscall.SIGCONT)
	closed.Commit()
	waitUnlocked(t, s)
	relay.Signal(syscall.SIGCONT)
	waitKept(t, s, "")
}

// The rows must be more than the sockets can take. Replay reads a copy, and so needs no limit.
func TestFrozenVerifyAndReplayKeepNoLock(t *testing.T) {
	s := shop.Open(t, kafka)
	s.InsertMany("n", 2000, 100_000)
	for _, args := range [][]string{{"verify"}, {"replay", "--dry-run"}} {
		p := s.Command(args...).Start(t)
		rig.Eventually(t, "it to read rows", func() bool {
			return rig.Value[bool](s.Postgres, `SELECT EXISTS (SELECT FROM pg_stat_activity
				WHERE application_name = 'walpost' AND state = 'active' AND query ~ 'xmin, \(true|FETCH')`)
		})
		p.Signal(syscall.SIGSTOP)
		t.Cleanup(func() { p.Signal(syscall.SIGCONT) })
		waitEvent(t, s, "ClientWrite")
		waitUnlocked(t, s)
		p.Signal(syscall.SIGCONT)
		p.WaitExit()
	}
}
