package replication

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/jackc/pgx/v5"
)

// memberLock is held, shared, by every member of a group. Lower numbers are pollers' buckets.
const memberLock = Buckets

// Member is a connection that shows others that its process is alive: Postgres ends it,
// with all its locks, once it has been silent for postgres.timeout. One goroutine uses it.
type Member struct {
	db    *DB
	conn  *pgx.Conn
	space int32
}

// lockSpace is the first key of a group's advisory locks.
func lockSpace(group string) int32 { return int32(crc32.ChecksumIEEE([]byte("walpost "+group)) >> 1) }

// Join connects as a member of the group.
func (db *DB) Join(ctx context.Context, group string) (*Member, error) {
	ctx, cancel := context.WithTimeout(ctx, db.conf.Timeout)
	defer cancel()
	pooled, err := db.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	m := &Member{db: db, conn: pooled.Hijack(), space: lockSpace(group)}
	_, err = m.conn.Exec(ctx, fmt.Sprintf(`SET idle_session_timeout = %d; SET idle_in_transaction_session_timeout = %[1]d;
		SELECT pg_advisory_lock_shared(%d, %d)`, db.conf.Timeout.Milliseconds(), m.space, memberLock))
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("take an advisory lock: %w", err)
	}
	return m, nil
}

// Ping keeps the membership.
func (m *Member) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, m.db.conf.Timeout)
	defer cancel()
	return m.conn.Ping(ctx)
}

// Close leaves the group.
func (m *Member) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = m.conn.Close(ctx)
}

// PID returns the member's server process.
func (m *Member) PID() uint32 { return backendPID(m.conn.PgConn()) }

// Members returns the server processes of the group's members, in order.
func (db *DB) Members(ctx context.Context, group string) (pids []uint32, err error) {
	err = db.QueryRow(ctx, `
		SELECT array(SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ($1::int::oid, $2::int::oid, 2)
		             AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY pid)`,
		lockSpace(group), memberLock).Scan(&pids)
	if err != nil {
		return nil, fmt.Errorf("read pg_locks: %w", err)
	}
	return pids, nil
}
