package replication

import (
	"context"
	"fmt"
	"time"
)

// XID is a transaction id with its epoch, so it never wraps.
type XID int64

// Horizon is a moment in the database. Every transaction below XID had ended by At,
// with its commit record below LSN. That includes subtransactions, whose ids exceed
// their parent's, and a prepared transaction holds XID back like any open one.
type Horizon struct {
	XID XID
	// NextXID is above every transaction that had ended.
	NextXID XID
	LSN     LSN
	At      time.Time
}

// Horizon returns the present one.
func (db *DB) Horizon(ctx context.Context) (h Horizon, err error) {
	// The snapshot is taken before the statement reads the LSN. The write LSN would not
	// do: it can trail a visible asynchronous commit.
	err = db.QueryRow(ctx, `
		SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8, `+db.FormatWALPosition(WALInserted)+`::text, clock_timestamp()
		FROM pg_current_snapshot() s`).Scan(&h.XID, &h.NextXID, &h.LSN, &h.At)
	if err != nil {
		return h, fmt.Errorf("read the transaction horizon: %w", err)
	}
	return h, nil
}

// Nudge reports whether the WAL is flushed up to lsn, and if not, commits an empty
// transaction so that it soon is. An idle server can leave its last records unflushed,
// and so unconfirmed by every slot, for 15 seconds.
func (db *DB) Nudge(ctx context.Context, lsn LSN) (flushed bool, err error) {
	err = db.QueryRow(ctx, `SELECT CASE WHEN `+db.FormatWALPosition(WALFlushed)+` >= $1::text::pg_lsn THEN true ELSE pg_current_xact_id() IS NULL END`,
		lsn.String()).Scan(&flushed)
	return flushed, err
}

// Below returns an SQL condition: the xid in a visible row's column precedes x.
//
// Rows hold 32 bits, and keep them when frozen, so age() takes a row from over 2^31
// transactions ago for one of the future. This asks instead whether the id lies outside
// those given out from x on. An old row that collides with one of them merely waits.
func (x XID) Below(column string) string {
	return fmt.Sprintf("(%s::text::int8 - %d) & 4294967295 >= (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 - %[2]d)", column, x)
}
