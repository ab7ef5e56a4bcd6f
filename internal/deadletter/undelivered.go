package deadletter

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/store"
)

// Undelivered is the events that the slot has set aside instead of sending: dead,
// parked or discarded. Every command that reads kept rows recognizes them by topic and id.
type Undelivered map[undelivered]struct{}

type undelivered struct{ topic, id string }

// ReadUndelivered returns them, or none if the role cannot read the schema.
func ReadUndelivered(ctx context.Context, s store.Store, access store.Access) (Undelivered, error) {
	found := Undelivered{}
	if access < store.Readable {
		return found, nil
	}
	var topic string
	var id []byte
	rows, _ := s.DB.Query(ctx, `SELECT coalesce(topic, ''), event_id FROM walpost.dead_letters WHERE slot = $1 AND state <> 'delivered'`, s.Slot)
	_, err := pgx.ForEachRow(rows, []any{&topic, &id}, func() error {
		found[undelivered{topic, string(id)}] = struct{}{}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the dead letters: %w", err)
	}
	return found, nil
}

// Has reports whether the event is one of them. A letter without a topic stands for any.
func (u Undelivered) Has(topic string, id []byte) bool {
	if len(u) == 0 {
		return false
	}
	_, here := u[undelivered{topic, string(id)}]
	_, anywhere := u[undelivered{"", string(id)}]
	return here || anywhere
}
