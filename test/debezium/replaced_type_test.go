package debezium_test

import (
	"strings"
	"testing"

	"github.com/walpost/walpost/test/shop"
)

func TestBacklogOfAReplacedTypeIsDelivered(t *testing.T) {
	s := newSite(t, ".table.fields.additional.placement=kind:envelope")
	s.Exec(`CREATE TYPE first_kind AS ENUM ('placed', 'retired'); ALTER TABLE outbox ADD kind first_kind DEFAULT 'placed'`)
	s.asDebeziumLeftIt()
	s.Stop(s.Relay(s.flags()...))

	s.Insert("a1")
	s.Exec(`ALTER TABLE outbox DROP kind; DROP TYPE first_kind;
		CREATE TYPE pair AS (x int, y int); ALTER TABLE outbox ADD kind pair DEFAULT '(1,2)'`)
	s.Insert("a2")
	// interval stays in the catalog, but has no Debezium form in walpost.
	s.Exec(`ALTER TABLE outbox DROP kind; DROP TYPE pair; ALTER TABLE outbox ADD kind interval DEFAULT '1 day'`)
	s.Insert("a3")
	s.Exec(`CREATE TYPE second_kind AS ENUM ('placed', 'paid'); ALTER TABLE outbox DROP kind, ADD kind second_kind DEFAULT 'paid'`)
	s.Insert("a4")

	s.Relay(s.flags()...)
	s.expect("a1", "a2", "a3", "a4")
	records := kafka.Read(t, s.Topic)
	for i, expected := range []string{"placed", "(1,2)", "1 day", "paid"} {
		shop.Mentions(t, string(records[i].Value), `"kind":"`+expected+`"`)
	}
	equal(t, "a1 has the new enum's schema", strings.Contains(string(records[0].Value), `"allowed":"placed,paid"`), true)
}
