package e2e

import (
	"testing"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

func TestScanTimeoutOfAttachedPartitionsIsARecoverableGap(t *testing.T) {
	s := shop.Bare(t, kafka, rig.PostgresOptions{})
	s.Config = "postgres: {timeout: 6s}"
	// The scan evaluates the partition key for each row. The low COST makes it the first condition.
	defineKeyFunction := func(body string) {
		s.Exec(`CREATE OR REPLACE FUNCTION get_key(value text) RETURNS text IMMUTABLE COST 0.001 LANGUAGE plpgsql
			AS $$ BEGIN ` + body + ` RETURN value; END $$`)
	}
	defineKeyFunction("")
	s.Exec(`CREATE TABLE outbox (` + shop.Columns + `) PARTITION BY LIST (get_key(aggregate_id));
		CREATE TABLE part_a PARTITION OF outbox FOR VALUES IN ('a'); CREATE PUBLICATION walpost FOR TABLE outbox` + publicationOptions)
	withSlot(t, s)
	for _, key := range []string{"b", "c", "d"} {
		s.Exec(`CREATE TABLE part_` + key + ` (LIKE outbox); ALTER TABLE outbox ATTACH PARTITION part_` + key + ` FOR VALUES IN ('` + key + `')`)
		s.Insert(key + "1")
	}
	defineKeyFunction("PERFORM pg_sleep(10);")

	const cause = "could not be scanned within half of postgres.timeout"
	s.Walpost(0, "status", cause)
	relay := s.Launch()
	relay.WaitUnready(cause)
	equal(t, "walpost_gap", relay.Metric("walpost_gap", "kind=partition_attached"), 1)
	kafka.WaitIDs(t, []string{"b1", "c1", "d1"}, s.Topic)
	s.Walpost(0, "recover --accept-gap --yes")
	relay.WaitReady()
	waitUntilLeafIsStored(t, s, "part_d")
}
