package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/decoder"
)

// PeekBacklog yields the inserts that the slot has yet to confirm, as far as the WAL is
// flushed. It reads a temporary copy, so it needs a free slot beyond SetupSlots.
func (db *DB) PeekBacklog(ctx context.Context, slot, publication string, yield func(*decoder.Envelope) error) error {
	err := db.withBriskSession(ctx, func(ctx context.Context, conn *pgconn.PgConn) error {
		copyName := fmt.Sprint("walpost_verify_", backendPID(conn))
		copied, err := conn.ExecParams(ctx, copySlotSQL, [][]byte{[]byte(slot), []byte(copyName)}, nil, nil, nil).Close()
		if err != nil {
			return err
		}
		if copied.RowsAffected() == 0 {
			return errNoSpareSlot
		}
		const binary = 1
		var stream decoder.Decoder
		messages := conn.ExecParams(ctx, `
			SELECT data FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1', 'publication_names', $2)`,
			[][]byte{[]byte(copyName), []byte(Quote(publication))}, nil, nil, []int16{binary})
		for messages.NextRow() {
			kind, err := stream.Decode(messages.Values()[0])
			if err == nil && kind == decoder.Event {
				err = yield(stream.Envelope())
			}
			if err != nil {
				return err
			}
		}
		_, err = messages.Close()
		return err
	})
	if err != nil {
		return fmt.Errorf("read what slot %q has yet to deliver: %w", slot, err)
	}
	return nil
}

// CatalogXmin returns 32 bits of an id below which the slot has confirmed every
// transaction. It trails the slot's position, often by half a minute.
func (db *DB) CatalogXmin(ctx context.Context, slot string) (xmin uint32, err error) {
	err = db.QueryRow(ctx, `SELECT catalog_xmin::text::int8 FROM pg_replication_slots WHERE slot_name = $1`, slot).Scan(&xmin)
	return xmin, err
}
