package rig

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Pool holds the superuser's connections to the default database.
func (pg *Postgres) Pool() *pgxpool.Pool { return pg.PoolFor(pg.database) }

// PoolFor holds the superuser's connections to a database.
func (pg *Postgres) PoolFor(database string) *pgxpool.Pool {
	pg.t.Helper()
	pg.mu.Lock()
	defer pg.mu.Unlock()
	if pg.pools[database] == nil {
		// Cached statements would fail after a test alters a table.
		pool, err := pgxpool.New(context.Background(), pg.URLWith(URLOptions{Database: database, Params: map[string]string{
			"application_name": "rig", "client_encoding": "UTF8", "pool_max_conns": "32", "default_query_exec_mode": "describe_exec",
		}}))
		must(pg.t, "create a pool", err)
		pg.pools[database] = pool
	}
	return pg.pools[database]
}

func (pg *Postgres) resetPools() {
	pg.mu.Lock()
	defer pg.mu.Unlock()
	for _, pool := range pg.pools {
		pool.Reset()
	}
}

// closePools gives up on a pool from which a failed test still holds a connection.
func (pg *Postgres) closePools() {
	pg.mu.Lock()
	defer pg.mu.Unlock()
	for _, pool := range pg.pools {
		if poll(time.Second, func() bool { return pool.Stat().AcquiredConns() == 0 }) {
			pool.Close()
		}
	}
}

// Exec runs SQL as the superuser. Without args it may hold several statements,
// which then form one transaction.
func (pg *Postgres) Exec(sql string, args ...any) {
	pg.t.Helper()
	pg.ExecIn(pg.database, sql, args...)
}

// ExecIn is Exec in another database.
func (pg *Postgres) ExecIn(database, sql string, args ...any) {
	pg.t.Helper()
	_, err := pg.PoolFor(database).Exec(context.Background(), sql, args...)
	must(pg.t, sql, err)
}

// Tx is an open transaction whose errors fail the test.
type Tx struct {
	t  T
	tx pgx.Tx
}

// Begin opens a transaction, which is rolled back if the test leaves it open.
func (pg *Postgres) Begin() *Tx {
	pg.t.Helper()
	tx, err := pg.Pool().Begin(context.Background())
	must(pg.t, "begin", err)
	pg.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return &Tx{t: pg.t, tx: tx}
}

// Exec runs SQL in the transaction.
func (tx *Tx) Exec(sql string, args ...any) {
	tx.t.Helper()
	_, err := tx.tx.Exec(context.Background(), sql, args...)
	must(tx.t, sql, err)
}

// Commit commits the transaction.
func (tx *Tx) Commit() {
	tx.t.Helper()
	must(tx.t, "commit", tx.tx.Commit(context.Background()))
}

// Rollback aborts the transaction.
func (tx *Tx) Rollback() {
	tx.t.Helper()
	must(tx.t, "roll back", tx.tx.Rollback(context.Background()))
}

// Value runs a query that returns one row of one column.
func Value[V any](pg *Postgres, sql string, args ...any) V {
	pg.t.Helper()
	var value V
	must(pg.t, sql, pg.Pool().QueryRow(context.Background(), sql, args...).Scan(&value))
	return value
}

// Values runs a query that returns one column.
func Values[V any](pg *Postgres, sql string, args ...any) []V {
	pg.t.Helper()
	rows, _ := pg.Pool().Query(context.Background(), sql, args...) // CollectRows reports the error
	values, err := pgx.CollectRows(rows, pgx.RowTo[V])
	must(pg.t, sql, err)
	return values
}

// Set changes a setting with ALTER SYSTEM and waits until the server has
// reloaded. A setting that is read only at start still needs Restart.
func (pg *Postgres) Set(name, value string) {
	pg.t.Helper()
	pg.Exec("ALTER SYSTEM SET " + name + " = " + quoteLiteral(value))
	pg.Reload()
}

// Reload makes the server read its configuration files again.
func (pg *Postgres) Reload() {
	pg.t.Helper()
	asked := Value[time.Time](pg, "SELECT now() FROM pg_reload_conf()")
	Eventually(pg.t, "Postgres to reload", func() bool {
		return Value[bool](pg, "SELECT pg_conf_load_time() >= $1", asked)
	})
}

const walEnd = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END"

// CurrentLSN is the end of the WAL that is written, or on a standby replayed.
func (pg *Postgres) CurrentLSN() pglogrepl.LSN {
	pg.t.Helper()
	return pglogrepl.LSN(Value[int64](pg, "SELECT ("+walEnd+" - '0/0')::bigint"))
}

// Slot is a row of pg_replication_slots, or the zero value if there is none.
type Slot struct {
	Exists                   bool
	Active                   bool
	ActivePID                int
	ConfirmedLSN, RestartLSN pglogrepl.LSN
	LagBytes, RetainedBytes  int64
	WALStatus                string
	// Failover and Synced are false before Postgres 17. Synced also means that
	// the standby's copy is permanent, and so survives promotion.
	Failover, Synced bool
}

// Slot returns the present state of a replication slot.
func (pg *Postgres) Slot(name string) Slot {
	pg.t.Helper()
	var slot Slot
	var confirmed, restart int64
	err := pg.Pool().QueryRow(context.Background(), `
		SELECT true, active, coalesce(active_pid, 0),
		       coalesce(confirmed_flush_lsn - '0/0', 0)::bigint, coalesce(restart_lsn - '0/0', 0)::bigint,
		       coalesce(wal.lsn - confirmed_flush_lsn, 0)::bigint, coalesce(wal.lsn - restart_lsn, 0)::bigint,
		       coalesce(wal_status, ''), to_jsonb(s) @> '{"failover": true}', to_jsonb(s) @> '{"synced": true}' AND NOT temporary
		FROM pg_replication_slots s, (SELECT `+walEnd+`) wal(lsn) WHERE slot_name = $1`, name).
		Scan(&slot.Exists, &slot.Active, &slot.ActivePID, &confirmed, &restart,
			&slot.LagBytes, &slot.RetainedBytes, &slot.WALStatus, &slot.Failover, &slot.Synced)
	if !errors.Is(err, pgx.ErrNoRows) {
		must(pg.t, "read slot "+name, err)
	}
	slot.ConfirmedLSN, slot.RestartLSN = pglogrepl.LSN(confirmed), pglogrepl.LSN(restart)
	return slot
}

// WaitConfirmed waits until the slot has confirmed all WAL written so far.
func (pg *Postgres) WaitConfirmed(slot string) {
	pg.t.Helper()
	lsn := pg.CurrentLSN()
	Eventually(pg.t, "slot "+slot+" to confirm "+lsn.String(), func() bool { return pg.Slot(slot).ConfirmedLSN >= lsn })
}
