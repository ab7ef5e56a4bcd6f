package replication

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// End returns where the WAL ended when the slot was read.
func (s *Slot) End() LSN { return s.Confirmed + LSN(s.LagBytes) }

// Transaction is an open transaction that has written. No logical slot can free the
// WAL from its first write on.
type Transaction struct {
	Session
	XID string
	// GID names a prepared transaction, which has no process.
	GID, Database string
	// Began is nil if our role may not see it.
	Began *time.Time
}

// OldestTransaction returns the one that wrote first, in any database, or nil.
func (db *DB) OldestTransaction(ctx context.Context) (*Transaction, error) {
	var t Transaction
	err := db.QueryRow(ctx, `
		SELECT pid, coalesce(usename, ''), coalesce(application_name, ''), xid::text, gid, coalesce(datname, ''), xact_start FROM (
			SELECT pid, usename, application_name, backend_xid AS xid, '' AS gid, datname, xact_start
			FROM pg_stat_activity WHERE backend_xid IS NOT NULL
			UNION ALL SELECT 0, owner, '', transaction, gid, database, prepared FROM pg_prepared_xacts) open
		ORDER BY age(xid) DESC LIMIT 1`).Scan(&t.PID, &t.Role, &t.Application, &t.XID, &t.GID, &t.Database, &t.Began)
	return Optional(&t, err)
}

// Neighbour is another slot of the server.
type Neighbour struct {
	Name             string
	Physical, Active bool
	// Awaited is set if synchronized_standby_slots makes our stream wait for it.
	Awaited       bool
	RetainedBytes int64
}

// Neighbours returns the lasting slots other than the named one, greediest first.
func (db *DB) Neighbours(ctx context.Context, slot string) ([]Neighbour, error) {
	rows, _ := db.Query(ctx, `
		SELECT slot_name::text, slot_type = 'physical', active, coalesce(slot_name = ANY (`+awaitedSQL+`), false),
		       greatest(`+db.FormatWALPosition(WALWritten)+` - restart_lsn, 0)::int8
		FROM pg_replication_slots WHERE slot_name <> $1 AND NOT temporary ORDER BY 5 DESC`, slot)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Neighbour])
	if err != nil {
		return nil, fmt.Errorf("list the replication slots: %w", err)
	}
	return found, nil
}

const awaitedSQL = `string_to_array(translate(current_setting('synchronized_standby_slots', true), ' "', ''), ',')`
