package postgres

import (
	"context"
	"fmt"

	"github.com/walpost/walpost/replication"
)

// AssignXID gives the transaction of tx an id, and reports whether an earlier transaction is still in progress.
func AssignXID(ctx context.Context, tx *replication.DB) (xid replication.XID, earlierRunning bool, err error) {
	if err := tx.QueryRow(ctx, `SELECT pg_current_xact_id()::text::int8`).Scan(&xid); err != nil {
		return 0, false, fmt.Errorf("assign a transaction id: %w", err)
	}
	horizon, err := tx.Horizon(ctx)
	return xid, horizon.XID < xid, err
}

// FlushWAL flushes all WAL, after appending a non-transactional message of paddingBytes. It needs Postgres 17.
func FlushWAL(ctx context.Context, db *replication.DB, paddingBytes int) error {
	if _, err := db.Exec(ctx, `SELECT pg_logical_emit_message(false, 'walpost.padding', repeat(' ', $1), true)`, paddingBytes); err != nil {
		return fmt.Errorf("flush the WAL: %w", err)
	}
	return nil
}

// MayHavePendingEvents reports whether the flushed WAL that slot has not confirmed has a transactional
// message, or an insert outside the walpost schema that publication sends. It does not move the slot.
func MayHavePendingEvents(ctx context.Context, db *replication.DB, slot, publication string) (pending bool, err error) {
	// The server materializes the result, so a larger backlog is not read.
	const maxMessages = 100_000
	err = db.QueryRow(ctx, `
		SELECT count(*) >= $3::int OR coalesce(bool_or(CASE chr(get_byte(data, 0))
			WHEN 'M' THEN get_byte(data, 1) = 1
			WHEN 'I' THEN substr(data, 2, 4) <> ALL (ARRAY(SELECT oidsend(oid) FROM pg_class WHERE relnamespace = 'walpost'::regnamespace))
		END), false)
		FROM pg_logical_slot_peek_binary_changes($1, NULL, $3::int, 'proto_version', '1', 'messages', 'true', 'publication_names', quote_ident($2))`,
		slot, publication, maxMessages).Scan(&pending)
	if err != nil {
		return false, fmt.Errorf("decode slot %q: %w", slot, err)
	}
	return pending, nil
}

// AdvanceSlot confirms lsn for a slot that no connection holds.
func AdvanceSlot(ctx context.Context, db *replication.DB, slot string, lsn replication.LSN) error {
	if _, err := db.Exec(ctx, `SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)`, slot, lsn.String()); err != nil {
		return fmt.Errorf("advance slot %q to %s: %w", slot, lsn, err)
	}
	return nil
}

// ReadOldClusterNextXID returns the low 32 bits of the next transaction id of the cluster from
// which pg_upgrade made this one. pg_upgrade stores that id as relfrozenxid of the system catalogs.
// VACUUM only raises it, so the result is never too low.
func ReadOldClusterNextXID(ctx context.Context, db *replication.DB) (xid uint32, err error) {
	// pg_upgrade restores the earlier values of the large object catalogs.
	err = db.QueryRow(ctx, `
		SELECT relfrozenxid::text::int8 FROM pg_class
		WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND relname NOT LIKE 'pg\_largeobject%'
		ORDER BY age(relfrozenxid) DESC LIMIT 1`).Scan(&xid)
	if err != nil {
		return 0, fmt.Errorf("read relfrozenxid of the system catalogs: %w", err)
	}
	return xid, nil
}

// HasWritesAfterUpgrade reports whether a row was written to table on this cluster, whose
// transactions start at firstXID. The statistics, which pg_upgrade resets, also count deleted rows,
// but a crash discards them. So the table is scanned too.
func HasWritesAfterUpgrade(ctx context.Context, db *replication.DB, table *replication.Table, firstXID replication.XID) (written bool, err error) {
	err = db.QueryRow(ctx, fmt.Sprintf(`
		SELECT EXISTS (SELECT FROM unnest($1::oid[]) relation WHERE pg_stat_get_tuples_inserted(relation) > 0)
		    OR EXISTS (SELECT FROM %s WHERE NOT (%s))`, table.SQL(), firstXID.Below("xmin")),
		append([]uint32{table.OID}, table.Partitions...)).Scan(&written)
	if err != nil {
		return false, fmt.Errorf("look for new rows in table %s: %w", table, err)
	}
	return written, nil
}
