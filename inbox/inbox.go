// Package inbox applies each event once, however often Kafka delivers it. It records
// the event's id and makes the event's changes in one Postgres transaction.
//
// That covers only what the transaction holds. A call to another system can still
// repeat, so give it the event's id as its idempotency key.
package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// DB is a *pgxpool.Pool or a *pgx.Conn.
type DB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

// Inbox is one consumer's memory of the events that it has applied. It is safe for concurrent use.
type Inbox struct {
	// Consumer is required. Replicas of a service share it; different consumers share
	// a table, and each applies every event. After a rename, events apply again.
	Consumer string
	// Schema and Table are spelt as in the catalog, without quotes. The default is public.inbox.
	Schema, Table string
}

// ErrInvalidID marks an event id that the inbox cannot store. A retry fails the same way.
var ErrInvalidID = errors.New("invalid event id")

// invalidIDStates are the SQLSTATEs of an invalid byte sequence, of a character that the
// database's encoding lacks, and of a key that is too large for the index.
var invalidIDStates = []string{"22021", "22P05", "54000"}

// sqlError is implemented by the errors of both pgx and lib/pq.
type sqlError interface {
	error
	SQLState() string
}

var (
	errNoConsumer = errors.New("the inbox has no Consumer; name the service that reads the events")
	// All events without an id would count as repeats of the first.
	errNoID = fmt.Errorf("%w: the id is empty; pass the record's id header", ErrInvalidID)
)

func (in Inbox) name() string { return cmp.Or(in.Table, "inbox") }

func (in Inbox) table() string {
	return pgx.Identifier{cmp.Or(in.Schema, "public"), in.name()}.Sanitize()
}

// DDL returns the statements that create the table if it is missing.
func (in Inbox) DDL() string {
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS %[1]s (
    consumer   text,
    event_id   text,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, event_id)
);
CREATE INDEX IF NOT EXISTS %[2]s ON %[1]s (consumer, applied_at);`, in.table(), pgx.Identifier{"age_of_" + in.name()}.Sanitize())
}

// Apply runs effect in a new transaction unless the event has been applied, and reports
// whether it did. The effect must leave committing and rolling back to Apply.
//
// Commit the Kafka offset only after a nil error. After any other but ErrInvalidID, call
// Apply again: the id and the effect were stored together or not at all.
func (in Inbox) Apply(ctx context.Context, db DB, eventID string, effect func(pgx.Tx) error) (applied bool, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
		if applied, err = in.claim(ctx, pgxExec(tx), eventID); !applied {
			return err
		}
		return effect(tx)
	})
	return applied && err == nil, err
}

// ApplySQL is Apply for database/sql.
func (in Inbox) ApplySQL(ctx context.Context, db *sql.DB, eventID string, effect func(*sql.Tx) error) (applied bool, err error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if first, err := in.claim(ctx, sqlExec(tx.ExecContext), eventID); !first {
		return false, err
	}
	if err := effect(tx); err != nil {
		return false, err
	}
	err = tx.Commit()
	return err == nil, err
}

// claim comes before the effect, so that a replica with the same event waits on the
// primary key until this transaction ends, and runs the effect only if it failed.
func (in Inbox) claim(ctx context.Context, exec execFunc, eventID string) (first bool, err error) {
	switch {
	case in.Consumer == "":
		return false, errNoConsumer
	case eventID == "":
		return false, errNoID
	case strings.ContainsRune(eventID, 0):
		return false, fmt.Errorf("%w: it contains NUL; encode a binary id as hex", ErrInvalidID)
	}
	rows, err := exec(ctx, `INSERT INTO `+in.table()+` (consumer, event_id) VALUES ($1, $2) ON CONFLICT (consumer, event_id) DO NOTHING`,
		in.Consumer, eventID)
	if refusal, ok := errors.AsType[sqlError](err); ok && slices.Contains(invalidIDStates, refusal.SQLState()) {
		err = fmt.Errorf("%w: %w", ErrInvalidID, err)
	}
	if err != nil {
		return false, fmt.Errorf("record event %.100q in %s: %w", eventID, in.table(), err)
	}
	return rows == 1, nil
}

// execFunc runs a statement by either driver, and returns how many rows it changed.
type execFunc func(ctx context.Context, statement string, args ...any) (int64, error)

func pgxExec(db DB) execFunc {
	return func(ctx context.Context, statement string, args ...any) (int64, error) {
		tag, err := db.Exec(ctx, statement, args...)
		return tag.RowsAffected(), err
	}
}

func sqlExec(exec func(context.Context, string, ...any) (sql.Result, error)) execFunc {
	return func(ctx context.Context, statement string, args ...any) (int64, error) {
		result, err := exec(ctx, statement, args...)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}
}
