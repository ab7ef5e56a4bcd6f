package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// ReadBrokerPositions returns the slot's positions in Kafka as JSON, or nil if it has none.
func (s Store) ReadBrokerPositions(ctx context.Context) (positions []byte, err error) {
	err = s.DB.QueryRow(ctx, `SELECT (SELECT positions::text FROM walpost.broker_positions WHERE slot = $1)`, s.Slot).Scan(&positions)
	if err != nil {
		return nil, fmt.Errorf("read walpost.broker_positions: %w", err)
	}
	return positions, nil
}

// PositionsUpdate replaces a slot's positions in Kafka, unless the stored JSON differs from
// Previous. Pollers, `recover` and a deposed leader can all write the row concurrently.
type PositionsUpdate struct {
	Previous, Next []byte
	// Applied is the result, which WriteCheckpoint sets.
	Applied bool
}

func (s Store) queuePositions(statements *pgconn.Pipeline, update *PositionsUpdate) {
	statements.SendQueryParams(`
		INSERT INTO walpost.broker_positions AS stored (slot, positions) VALUES ($1, $3::jsonb)
		ON CONFLICT (slot) DO UPDATE SET positions = excluded.positions WHERE stored.positions = $2::jsonb`,
		[][]byte{[]byte(s.Slot), update.Previous, update.Next}, nil, nil, nil)
}
