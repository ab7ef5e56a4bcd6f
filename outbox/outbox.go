// Package outbox writes an event inside the caller's transaction, into the table that
// `walpost init` creates. The relay publishes it if, and only if, that transaction commits.
package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"uuid"

	"github.com/jackc/pgx/v5"
)

// ErrInvalid marks an event that was refused before any SQL ran, so the transaction is still usable.
var ErrInvalid = errors.New("invalid event")

// Event is one row of the outbox. The comments give the relay's default mapping.
type Event struct {
	// ID is the UUID on which consumers deduplicate. If it is empty, a new one is made.
	ID string
	// AggregateType picks the topic: outbox.event.<AggregateType>.
	AggregateType string
	// AggregateID is the record's key. Events with one key stay in commit order.
	AggregateID string
	// Type is the record's type header.
	Type string
	// Payload is the record's value, in the spelling of jsonb. Empty is NULL.
	Payload json.RawMessage
	// Headers are added to the record's, but cannot replace id, type, occurred_at or position.
	Headers map[string]string
}

// Outbox names the table. The zero value is public.outbox, as it is for the relay.
// It is safe for concurrent use.
type Outbox struct {
	// Schema and Table are spelt as in the catalog, without quotes.
	Schema, Table string
}

// Write adds the event to tx and returns its id as the id header will have it: in
// lower case, with hyphens. It needs only the INSERT privilege.
func (o Outbox) Write(ctx context.Context, tx pgx.Tx, event Event) (id string, err error) {
	return write(ctx, o, tx.Exec, event)
}

// WriteSQL is Write for database/sql.
func (o Outbox) WriteSQL(ctx context.Context, tx *sql.Tx, event Event) (id string, err error) {
	return write(ctx, o, tx.ExecContext, event)
}

func write[Result any](ctx context.Context, o Outbox, exec func(context.Context, string, ...any) (Result, error), e Event) (string, error) {
	table := pgx.Identifier{cmp.Or(o.Schema, "public"), cmp.Or(o.Table, "outbox")}.Sanitize()
	id, err := canonicalizeID(e.ID)
	if err = cmp.Or(err, e.check()); err != nil {
		return "", fmt.Errorf("write to %s: %w: %w", table, ErrInvalid, err)
	}
	var headers []byte
	if len(e.Headers) > 0 {
		headers, _ = json.Marshal(e.Headers) // strings always encode
	}
	_, err = exec(ctx, `INSERT INTO `+table+` (id, aggregate_type, aggregate_id, event_type, payload, headers) VALUES ($1, $2, $3, $4, $5, $6)`,
		id, e.AggregateType, e.AggregateID, e.Type, text(e.Payload), text(headers))
	if err != nil {
		return "", fmt.Errorf("write to %s: %w", table, err)
	}
	return id, nil
}

// canonicalizeID returns id as Postgres prints a uuid, or a new one if id is empty.
func canonicalizeID(id string) (string, error) {
	if id == "" {
		// Version 7 rises with time, so inserts touch only the end of the primary key's index.
		return uuid.NewV7().String(), nil
	}
	parsed, err := uuid.Parse(id)
	if err != nil {
		return "", errors.New("its ID is not a UUID; leave it empty to get one")
	}
	return parsed.String(), nil
}

// text passes JSON as a string, because some drivers and query modes take bytes for bytea.
func text(encoded []byte) sql.NullString {
	return sql.NullString{String: string(encoded), Valid: len(encoded) > 0}
}
