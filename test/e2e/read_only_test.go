package e2e

import (
	"testing"

	"github.com/walpost/walpost/test/shop"
)

func TestRelayStartedOnAReadOnlyDatabaseStoresDeadLettersOnceItIsWritable(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Stop(s.Relay())
	s.Set("default_transaction_read_only", "on")
	relay := s.Relay()
	s.Exec(`BEGIN READ WRITE; ` + s.InsertSQL("a1") + `; COMMIT`)
	s.Expect("a1")

	s.Set("default_transaction_read_only", "off")
	s.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, headers) VALUES ('b1', $1, 'b', '[1]')`, s.Aggregate)
	s.Insert("a2")
	s.ExpectFirsts("a1", "a2")
	s.Walpost(0, "dead-letters list", "b1", "headers are malformed")

	s.Stop(relay)
	relay = s.Relay()
	s.Insert("a3")
	s.ExpectFirsts("a1", "a2", "a3")
	expectNoFalseGap(t, s, relay)
}
