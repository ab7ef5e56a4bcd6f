package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walpost/walpost/test/rig"
)

// shop is the application, and the consumer of its events.
type shop struct {
	t     rig.T
	pg    *rig.Postgres
	kafka *rig.KafkaClient

	orders    int
	committed []string // event ids
	shown     int      // how many records showArrivals has printed
}

type order struct {
	item     string
	cents    int
	declined bool
}

func openShop(t rig.T, pg *rig.Postgres, kafka *rig.KafkaClient) *shop {
	pg.Exec("CREATE TABLE orders (id int PRIMARY KEY, item text NOT NULL, cents int NOT NULL)")
	return &shop{t: t, pg: pg, kafka: kafka}
}

func (s *shop) place(o order) {
	s.orders++
	eventID := rig.Value[string](s.pg, "SELECT gen_random_uuid()::text")
	tx := s.pg.Begin()
	tx.Exec("INSERT INTO orders VALUES ($1, $2, $3)", s.orders, o.item, o.cents)
	tx.Exec(`INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload)
	         SELECT $1, 'order', id::text, 'OrderPlaced', to_jsonb(orders) FROM orders WHERE id = $2`, eventID, s.orders)
	if o.declined {
		tx.Rollback()
		fmt.Printf("  ROLLBACK order %d, %s: card declined\n", s.orders, o.item)
		return
	}
	tx.Commit()
	s.committed = append(s.committed, eventID)
	fmt.Printf("  COMMIT   order %d, %s\n", s.orders, o.item)
}

// showArrivals waits for every committed event, and prints those that are new.
func (s *shop) showArrivals() {
	records := s.kafka.WaitIDs(s.t, s.committed, topic)
	slices.SortFunc(records, func(a, b *kgo.Record) int {
		return strings.Compare(rig.Header(a, "position"), rig.Header(b, "position"))
	})
	for _, r := range records[s.shown:] {
		fmt.Printf("        -> %s[%d] key=%s type=%s %s\n", r.Topic, r.Partition, r.Key, rig.Header(r, "type"), r.Value)
	}
	s.shown = len(records)
}
