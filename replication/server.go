package replication

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/walpost/walpost/internal/fault"
)

// Server is what walpost must know of the server and of its own session.
type Server struct {
	Major           int
	Database, Role  string
	WALLevel        string
	SyncStandbys    string
	ApplicationName string
	// Encoding is server_encoding: the character set of the database.
	Encoding string
	// ReadOnly is transaction_read_only: the session cannot write.
	ReadOnly bool
	// WALEnd is where the next WAL record goes, or 0 if the server rejects the WAL functions.
	WALEnd LSN
	// Snapshot is pg_current_snapshot() as text, taken before WALEnd was read.
	Snapshot string
	// Now is the server's clock.
	Now time.Time
}

// Server reads them as they are now; a reload can change the settings.
func (db *DB) Server(ctx context.Context) (Server, error) {
	for {
		// Opening a connection for the query can change the result of FormatWALPosition.
		walEndSQL := db.FormatWALPosition(WALInserted)
		if s, err := db.readServer(ctx, walEndSQL); walEndSQL == db.FormatWALPosition(WALInserted) {
			return s, err
		}
	}
}

func (db *DB) readServer(ctx context.Context, walEndSQL string) (s Server, err error) {
	err = db.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int / 10000, current_database(), current_user,
		       current_setting('wal_level'), current_setting('synchronous_standby_names'),
		       current_setting('application_name'), `+walEndSQL+`::text, clock_timestamp(),
		       current_setting('server_encoding'), current_setting('transaction_read_only')::bool, pg_current_snapshot()::text`,
	).Scan(&s.Major, &s.Database, &s.Role, &s.WALLevel, &s.SyncStandbys, &s.ApplicationName, &s.WALEnd, &s.Now,
		&s.Encoding, &s.ReadOnly, &s.Snapshot)
	if err != nil {
		return s, fmt.Errorf("query Postgres: %w", err)
	}
	return s, nil
}

// CheckWALLevel fails unless the server writes WAL that can be decoded. From Postgres 19,
// replica is enough: effective_wal_level is logical while a logical slot exists.
func (s Server) CheckWALLevel() error {
	if s.WALLevel == "logical" || s.WALLevel == "replica" && s.Major >= 19 && s.WALEnd != 0 {
		return nil
	}
	return fault.New(fault.Setup, "wal_level is %q, not \"logical\"", s.WALLevel).
		Fix("run ALTER SYSTEM SET wal_level = logical; and restart Postgres " +
			"(RDS: rds.logical_replication=1; Cloud SQL: cloudsql.logical_decoding=on; Azure: wal_level=logical)")
}

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()]+`)

// CheckNotSynchronous fails if streaming would make walpost a synchronous standby.
// Commits would then wait for Kafka, and its ack would stand in for a real replica's.
func (s Server) CheckNotSynchronous() error {
	for _, name := range standbyName.FindAllString(s.SyncStandbys, -1) {
		if name = unquote(name); name == "*" || strings.EqualFold(name, s.ApplicationName) {
			return fault.New(fault.Setup, "synchronous_standby_names is %q, which would make walpost a synchronous standby", s.SyncStandbys).
				Fix("list only the real standbys, by name: ALTER SYSTEM SET synchronous_standby_names = 'standby1'; SELECT pg_reload_conf();")
		}
	}
	return nil
}

func unquote(name string) string {
	if len(name) < 2 || name[0] != '"' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// Session is another backend, as far as our role may see it.
type Session struct {
	PID               int32
	Role, Application string
}

func (s Session) String() string {
	if s.PID == 0 {
		return "a prepared transaction"
	}
	return fmt.Sprintf("pid %d (role %q, application %q)", s.PID, s.Role, s.Application)
}

// Blocker returns a session that the backend pid waits for, or nil.
func (db *DB) Blocker(ctx context.Context, pid uint32) (*Session, error) {
	return db.session(ctx, `unnest(pg_blocking_pids($1)) b(pid) LEFT JOIN pg_stat_activity a USING (pid)`, pid)
}

// Blocked returns a session that waits for a lock of the backend pid, or nil.
func (db *DB) Blocked(ctx context.Context, pid uint32) (*Session, error) {
	return db.session(ctx, `(SELECT DISTINCT pid FROM pg_locks WHERE NOT granted) w LEFT JOIN pg_stat_activity a USING (pid)
		WHERE $1 = ANY (pg_blocking_pids(pid))`, pid)
}

func (db *DB) session(ctx context.Context, from string, pid uint32) (*Session, error) {
	var s Session
	err := db.QueryRow(ctx, `SELECT pid, coalesce(usename, ''), coalesce(application_name, '') FROM `+from+` LIMIT 1`, pid).
		Scan(&s.PID, &s.Role, &s.Application)
	return Optional(&s, err)
}
