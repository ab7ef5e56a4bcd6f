// Package replication is walpost's side of Postgres: the slot, the publication,
// the stream, and reads of the outbox table.
package replication

import (
	"context"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// LSN is a position in the WAL.
type LSN = pglogrepl.LSN

// DB is the source database. The pool serves ordinary SQL.
type DB struct {
	*pgxpool.Pool
	conf config.Postgres
	// tx is set in the DB that InTransaction passes on.
	tx pgx.Tx
	// rejectsWALFunctions is set by probeWALFunctions.
	rejectsWALFunctions *atomic.Bool
	// hasSlot is set once this process has read a slot, and so must never take 0/0 for a position.
	hasSlot *atomic.Bool
}

// pinned settings make the text of values independent of the database's defaults,
// and keep its timeouts and row security from cutting a read short.
var pinned = map[string]string{
	"client_encoding":                     "UTF8",
	"DateStyle":                           "ISO",
	"TimeZone":                            "UTC",
	"IntervalStyle":                       "postgres",
	"bytea_output":                        "hex",
	"extra_float_digits":                  "3",
	"standard_conforming_strings":         "on",
	"client_min_messages":                 "warning", // Postgres 18 reports a missing publication only so
	"row_security":                        "off",
	"statement_timeout":                   "0",
	"idle_in_transaction_session_timeout": "0",
}

// sqlConnLifetime is short because a smart shutdown waits for every ordinary
// session; the refused reconnect then tells the relay to let go.
const sqlConnLifetime = 10 * time.Second

// Open checks the URL. It does not connect.
func Open(conf config.Postgres) (*DB, error) {
	poolConf, err := pgxpool.ParseConfig(conf.URL)
	if err != nil {
		return nil, urlFault(err)
	}
	db := &DB{conf: conf, rejectsWALFunctions: new(atomic.Bool), hasSlot: new(atomic.Bool)}
	poolConf.MaxConns = 6
	poolConf.MaxConnLifetime, poolConf.HealthCheckPeriod = sqlConnLifetime, sqlConnLifetime/2
	// The default pings after one idle second, which would double an idle relay's statements.
	poolConf.ShouldPing = func(_ context.Context, p pgxpool.ShouldPingParams) bool { return p.IdleDuration > sqlConnLifetime/2 }
	poolConf.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		fresh, err := db.connConfig()
		if err != nil {
			return err
		}
		c.Config = *fresh
		// Giving way before deadlock_timeout means that a migration never loses to us.
		c.RuntimeParams["lock_timeout"] = "500ms"
		c.RuntimeParams["jit"] = "off"
		return nil
	}
	poolConf.AfterConnect = func(ctx context.Context, c *pgx.Conn) error {
		if err := adjust(ctx, c.PgConn()); err != nil {
			return err
		}
		return db.probeWALFunctions(ctx, c.PgConn())
	}
	db.Pool, err = pgxpool.NewWithConfig(context.Background(), poolConf)
	return db, err
}

// CloseSoon closes the pool, but does not let a dead link delay the exit.
func (db *DB) CloseSoon() {
	closed := make(chan struct{})
	go func() {
		db.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(200 * time.Millisecond):
	}
}

// connConfig parses the URL anew, which rereads the password file and certificates.
func (db *DB) connConfig() (*pgconn.Config, error) {
	parsed, err := pgxpool.ParseConfig(db.conf.URL)
	if err != nil {
		return nil, urlFault(err)
	}
	c := &parsed.ConnConfig.Config
	if db.conf.Password != "" || db.conf.PasswordFile != "" {
		if c.Password, err = config.Secret(db.conf.Password, db.conf.PasswordFile); err != nil {
			return nil, err
		}
	}
	for _, host := range append([]*pgconn.FallbackConfig{{TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
		if host.TLSConfig == nil {
			continue
		}
		if err := db.conf.Stores.Apply(host.TLSConfig); err != nil {
			return nil, err
		}
	}
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = min(db.conf.Timeout, 5*time.Second)
	}
	// A standby lacks the slot or cannot use it, which must not look like a lost slot.
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	c.BuildFrontend = newFrontend
	if c.RuntimeParams["application_name"] == "" {
		c.RuntimeParams["application_name"] = "walpost"
	}
	delete(c.RuntimeParams, "replication")
	delete(c.RuntimeParams, "timezone") // from PGTZ; it would compete with the pinned one
	maps.Copy(c.RuntimeParams, pinned)
	return c, nil
}

// adjust sets what can be chosen only once the server is known.
func adjust(ctx context.Context, conn *pgconn.PgConn) error {
	major := majorVersion(conn)
	if major < 14 {
		return fault.New(fault.Setup, "Postgres %s is too old", conn.ParameterStatus("server_version")).
			Fix("upgrade to Postgres 14 or later")
	}
	sql := "SET idle_session_timeout = 0"
	if major >= 17 {
		sql += "; SET transaction_timeout = 0"
	}
	// Converting from SQL_ASCII makes one invalid byte a permanent stream error.
	if conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		sql += "; SET client_encoding = 'SQL_ASCII'"
	}
	results, err := conn.Exec(ctx, "SELECT pg_backend_pid(), current_setting('wal_level'); "+sql).ReadAll()
	if err != nil {
		return err
	}
	pid, err := strconv.ParseUint(string(results[0].Rows[0][0]), 10, 32)
	conn.CustomData()["pid"], conn.CustomData()["wal_level"] = uint32(pid), string(results[0].Rows[0][1])
	return err
}

// backendPID is the id that the server gave to adjust. A proxy may announce one of its own.
func backendPID(conn *pgconn.PgConn) uint32 { return conn.CustomData()["pid"].(uint32) }

func majorVersion(conn *pgconn.PgConn) int {
	version := conn.ParameterStatus("server_version")
	digits := 0
	for digits < len(version) && version[digits] >= '0' && version[digits] <= '9' {
		digits++
	}
	major, _ := strconv.Atoi(version[:digits])
	return major
}

// Quote returns a quoted, possibly qualified, SQL identifier.
func Quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }
