package replication

import (
	"context"
	"fmt"
	"strings"
)

// Settings is what decides whether a slot can be made, and whether it is safe.
type Settings struct {
	MaxSlots, FreeSlots     int
	MaxSenders, FreeSenders int
	// KeepSize is max_slot_wal_keep_size, with its unit; "-1" is no limit.
	KeepSize string
	// IdleTimeout is idle_replication_slot_timeout; "0" is none, as before Postgres 18.
	IdleTimeout string
	// Awaited lists synchronized_standby_slots.
	Awaited []string
	// HasStandby is set if a physical slot exists or a standby streams without one.
	HasStandby bool
	// MayCreate is our role's CREATE privilege on the database.
	MayCreate bool
}

// Settings reads them.
func (db *DB) Settings(ctx context.Context) (s Settings, err error) {
	err = db.QueryRow(ctx, `
		SELECT slots, slots - (SELECT count(*) FROM pg_replication_slots), senders, senders - (SELECT count(*) FROM pg_stat_replication),
		       current_setting('max_slot_wal_keep_size'), coalesce(current_setting('idle_replication_slot_timeout', true), '0'), `+awaitedSQL+`,
		       EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary)
		       OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity a USING (pid)
		                  WHERE datid IS NULL AND a.application_name <> 'pg_basebackup'),
		       has_database_privilege(current_database(), 'CREATE')
		FROM (SELECT current_setting('max_replication_slots')::int, current_setting('max_wal_senders')::int) limits(slots, senders)`,
	).Scan(&s.MaxSlots, &s.FreeSlots, &s.MaxSenders, &s.FreeSenders, &s.KeepSize, &s.IdleTimeout, &s.Awaited, &s.HasStandby, &s.MayCreate)
	if err != nil {
		return s, fmt.Errorf("read the server's settings: %w", err)
	}
	return s, nil
}

// FindExceededTempFileLimit returns our role's temp_file_limit if the table and its partitions are larger, and otherwise "".
func (db *DB) FindExceededTempFileLimit(ctx context.Context, t *Table) (limit string, err error) {
	err = db.QueryRow(ctx, `
		SELECT CASE WHEN setting = '-1' THEN ''
		            WHEN pg_size_bytes(setting) < (SELECT sum(pg_table_size(relid)) FROM unnest($1::oid[] || $2::oid) relid) THEN setting ELSE '' END
		FROM current_setting('temp_file_limit') setting`, t.Partitions, t.OID).Scan(&limit)
	return limit, err
}

// Owns reports whether our role may put the table in a publication.
func (db *DB) Owns(ctx context.Context, t *Table) (owns bool, err error) {
	err = db.QueryRow(ctx, `SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1`, t.OID).Scan(&owns)
	return owns, err
}

// Pooled reports whether a pooler answers for Postgres. It gives clients a process id
// of its own making, by which the relay could not tell that it holds the slot.
func (db *DB) Pooled(ctx context.Context) (bool, error) {
	conn, err := db.Acquire(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Release()
	var pid uint32
	err = conn.QueryRow(ctx, `SELECT pg_backend_pid()`).Scan(&pid)
	return err == nil && pid != conn.Conn().PgConn().PID(), err
}

// LikelyPooler names the pooler that the URL's host or port suggests, or returns "".
func (db *DB) LikelyPooler() string {
	conf := db.Config().ConnConfig
	switch host := strings.ToLower(conf.Host); {
	case strings.HasSuffix(host, ".pooler.supabase.com"):
		return "Supavisor"
	case strings.Contains(host, ".proxy-") && strings.HasSuffix(host, ".rds.amazonaws.com"):
		return "RDS Proxy"
	case strings.Contains(host, "pooler"), strings.Contains(host, "pgbouncer"), conf.Port == 6432, conf.Port == 6543:
		return "PgBouncer"
	}
	return ""
}
