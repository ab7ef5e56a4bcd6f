package shop

import (
	"fmt"

	"github.com/walpost/walpost/test/rig"
)

// OpenSibling is Open for a further database and topic in the same test, so that one
// fault of Kafka can hit several relays.
func (s *Shop) OpenSibling() *Shop {
	s.t.Helper()
	pg, suffix := rig.StartPostgres(s.t, rig.PostgresOptions{}), fmt.Sprintf("-%d", opened.Add(1))
	sibling := Shop{Postgres: pg, Kafka: s.Kafka, Aggregate: s.Aggregate + suffix, Topic: s.Topic + suffix, URL: pg.URL(), Brokers: s.Kafka.Addr(), t: s.t}
	return sibling.WithOutbox()
}
