package e2e

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestWALLevelReplicaIsEnoughFromPostgres19(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{Settings: map[string]string{"wal_level": "replica"}}).WithOutbox()
	if rig.PostgresVersion(t) < 19 {
		s.Walpost(1, "run", `wal_level is "replica"`, "ALTER SYSTEM SET wal_level = logical")
		expectUntouched(t, s)
		return
	}
	waitForEffectiveLevel := func(level string) {
		rig.Eventually(t, "effective_wal_level to be "+level, func() bool { return rig.Value[string](s.Postgres, `SHOW effective_wal_level`) == level })
	}
	s.Walpost(0, "check", "failures: 0")
	s.Walpost(0, "init", "Ready")
	s.Insert("a1")
	relay := s.Relay("--backfill", "all")
	waitForEffectiveLevel("logical")
	s.Insert("a2")
	s.Expect("a1", "a2")
	s.Stop(relay)

	s.Walpost(0, "drop --yes")
	waitForEffectiveLevel("replica")
	s.Insert("a3")
	s.Walpost(0, "recover --resend --yes")
	s.Relay()
	s.Insert("a4")
	s.ExpectFirsts("a1", "a2", "a3", "a4")
}

// Aurora rejects the WAL functions unless wal_level is logical.
func TestPollingWorksWhereWALFunctionsFail(t *testing.T) {
	s := polled(t)
	s.Exec(`CREATE ROLE relay LOGIN; GRANT DELETE ON outbox TO relay; SELECT pg_create_physical_replication_slot('standby', true);
		REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn, pg_current_wal_insert_lsn, pg_current_wal_flush_lsn FROM PUBLIC`)
	s.Walpost(0, "init --role relay")
	s.URL = s.URLWith(rig.URLOptions{User: "relay"})
	s.Walpost(0, "check", "failures: 0")

	relay := s.Launch()
	rig.Eventually(t, "the relay to be ready", func() bool {
		if strings.Contains(relay.Log(), "permission denied for function") {
			t.Fatal("the relay called a WAL function")
		}
		return relay.Ready()
	})
	s.Insert("a1")
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ('b1', $1, 'b', '[1]')`, s.Aggregate)
	expectPolled(t, s, "a1")
	s.Walpost(0, "status --listen "+relay.Addr, "1 dead")
	s.Walpost(0, "verify")
	s.Walpost(0, "dead-letters discard --all --yes")
	s.Stop(relay)

	s.Config += "cleanup: {retain: 1ms}\n"
	relay = s.Launch()
	s.Insert("a2")
	rig.Eventually(t, "cleanup to delete the delivered rows", func() bool {
		return rig.Value[int](s.Postgres, `SELECT count(*) FROM outbox WHERE aggregate_id = 'a'`) == 0
	})
	shop.InOrder(t, kafka.Read(t, s.Topic), []string{"a1", "a2"})
	equal(t, "whether a WAL function was called", strings.Contains(relay.Log(), "permission denied"), false)

	s.Config = ""
	s.Walpost(1, "check --slot other", `wal_level is "replica"`)
}
