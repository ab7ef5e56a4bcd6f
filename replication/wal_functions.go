package replication

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// WALPosition names a function that returns one of the server's current WAL positions.
type WALPosition string

// The positions up to which the WAL has been inserted, written and flushed.
const (
	WALInserted WALPosition = "pg_current_wal_insert_lsn()"
	WALWritten  WALPosition = "pg_current_wal_lsn()"
	WALFlushed  WALPosition = "pg_current_wal_flush_lsn()"
)

// FormatWALPosition returns the SQL for position, or for LSN 0/0 on a server that rejects the
// WAL functions, as Aurora does unless wal_level is logical. Polling must work on such a server.
func (db *DB) FormatWALPosition(position WALPosition) string {
	if db.rejectsWALFunctions.Load() && !db.hasSlot.Load() {
		return "'0/0'::pg_lsn"
	}
	return string(position)
}

// probeWALFunctions updates db.rejectsWALFunctions from a new connection. Under wal_level = logical
// the functions are always used, because 0/0 must never reach a checkpoint. A rejected call is
// not repeated until then, because the server logs each error.
func (db *DB) probeWALFunctions(ctx context.Context, conn *pgconn.PgConn) error {
	if conn.CustomData()["wal_level"] == "logical" {
		db.rejectsWALFunctions.Store(false)
		return nil
	}
	if db.rejectsWALFunctions.Load() {
		return nil
	}
	_, err := conn.Exec(ctx, string("SELECT "+WALInserted+", "+WALWritten+", "+WALFlushed)).ReadAll()
	// Classes 0A, 42 and 55: not supported, not permitted or undefined, and not in the prerequisite state.
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		if class := pgErr.Code[:2]; class == "0A" || class == "42" || class == "55" {
			db.rejectsWALFunctions.Store(true)
			return nil
		}
	}
	return err
}
