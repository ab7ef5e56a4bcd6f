// Package store is the walpost schema in the source database: what must outlive the
// slot in order to notice that events were missed, the delivery log, and the dead letters.
package store

import (
	"context"
	"fmt"
	"strconv"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/replication"
)

// FormatVersion is the layout that this binary creates. It also relays on format 1.
const FormatVersion = 2

// SchemaSQL creates the schema. Every table has a primary key, or a publication
// FOR ALL TABLES would make our updates fail.
var SchemaSQL = append([]string{
	`CREATE SCHEMA IF NOT EXISTS walpost`,
	`CREATE TABLE walpost.format (version int PRIMARY KEY)`,
	`INSERT INTO walpost.format VALUES (` + strconv.Itoa(FormatVersion) + `)`,
	`CREATE TABLE walpost.slots (
    slot          text PRIMARY KEY,
    era           int NOT NULL DEFAULT 0,
    sources       jsonb NOT NULL,
    gap           jsonb,
    holder        text NOT NULL DEFAULT '',
    holders       text[] NOT NULL DEFAULT '{}',
    delivered_lsn pg_lsn,
    parked_topics text[] NOT NULL DEFAULT '{}',
    logging       boolean NOT NULL DEFAULT false,
    row_counts    jsonb,
    last_event_at timestamptz
)`,
	`CREATE TABLE walpost.dead_letters (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot         text NOT NULL,
    era          int NOT NULL,
    lsn          pg_lsn NOT NULL,
    ordinal      bigint NOT NULL,
    digest       bytea NOT NULL,
    state        text NOT NULL CHECK (state IN ('dead', 'parked', 'retry', 'discard', 'delivered', 'discarded')),
    reason       text NOT NULL,
    event_id     bytea,
    topic        text,
    key          bytea,
    relation     jsonb NOT NULL,
    row_values   bytea[],
    row_bytes    int NOT NULL,
    committed_at timestamptz NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    resolved_at  timestamptz,
    UNIQUE (slot, lsn, ordinal, digest)
)`,
	`CREATE INDEX dead_letters_order ON walpost.dead_letters (slot, era, lsn, ordinal, committed_at, id) WHERE resolved_at IS NULL`,
}, format2TablesSQL...)

// format2TablesSQL creates the tables and indexes that format 1 lacks. The arrays hold random bytes,
// which compression would only slow down.
var format2TablesSQL = []string{
	// Each checkpoint logs the slot's whole row, except the values that are stored out of line.
	`ALTER TABLE walpost.slots SET (toast_tuple_target = 128)`,
	// Compressing a letter would take longer than storing it.
	`ALTER TABLE walpost.dead_letters SET (toast_tuple_target = 8160)`,
	`CREATE INDEX dead_letters_requests ON walpost.dead_letters (slot, state) WHERE state IN ('retry', 'discard')`,
	`CREATE TABLE walpost.deliveries (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot      text NOT NULL,
    outbox    oid NOT NULL,
    kind      text NOT NULL,
    lsn       pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn(),
    row_time  timestamptz NOT NULL DEFAULT now(),
    row_count int NOT NULL DEFAULT 0,
    id_type   oid,
    ids       text[],
    xids      xid[],
    checksums int[]
)`,
	`ALTER TABLE walpost.deliveries ALTER ids SET STORAGE EXTERNAL, ALTER xids SET STORAGE EXTERNAL, ALTER checksums SET STORAGE EXTERNAL`,
	`CREATE INDEX deliveries_order ON walpost.deliveries (slot, kind, outbox, row_time)`,
	`CREATE TABLE walpost.broker_positions (
    slot      text PRIMARY KEY,
    positions jsonb NOT NULL
)`,
}

// IsSchemaAbsentSQL is the SQL condition that SchemaSQL has yet to run.
const IsSchemaAbsentSQL = `(SELECT count(*) FROM pg_tables WHERE schemaname = 'walpost' AND tablename IN ('format', 'slots', 'dead_letters')) < 3`

// FormatLacksGrantsSQL returns the SQL condition that role lacks a privilege of GrantSQL.
func FormatLacksGrantsSQL(role string) string {
	return fmt.Sprintf(`EXISTS (SELECT FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
    WHERE relnamespace = 'walpost'::regnamespace AND relkind = 'r'
      AND NOT (has_schema_privilege(%s, relnamespace, 'USAGE') AND has_table_privilege(%[1]s, oid, privilege)))`, replication.Literal(role))
}

// GrantSQL lets role use a schema that someone else created.
func GrantSQL(role string) []string {
	role = replication.Quote(role)
	return []string{
		"GRANT USAGE ON SCHEMA walpost TO " + role,
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA walpost TO " + role,
	}
}

// Access is what our role can do with the schema.
type Access int

// Each level includes the ones before it, except that nothing includes Absent.
const (
	Absent Access = iota
	Hidden
	Readable
	Writable
)

// Store is the schema, for one slot.
type Store struct {
	DB   *replication.DB
	Slot string
	// Format is the schema's, as ReadSchema found it.
	Format int
}

// Schema is the state of the walpost schema.
type Schema struct {
	Access Access
	// Format is 0 if the role cannot read the schema.
	Format int
	// MayMigrate is set if Format is old and the role has the privileges to run MigrationSQL.
	MayMigrate bool
}

// IsOutdated reports whether MigrationSQL is due.
func (s Schema) IsOutdated() bool { return s.Format != 0 && s.Format < FormatVersion }

// ReadSchema checks the schema's presence, our privileges and its format.
func ReadSchema(ctx context.Context, db *replication.DB) (schema Schema, err error) {
	var present, readable, writable, owned bool
	err = db.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE relname IN ('format', 'slots', 'dead_letters')) = 3,
		       coalesce(bool_and(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')), false),
		       coalesce(bool_and(relname = 'format' OR has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE')
		                         AND has_table_privilege(c.oid, 'DELETE')), false) AND current_setting('transaction_read_only') = 'off',
		       coalesce(bool_and(pg_has_role(relowner, 'USAGE') AND has_schema_privilege(n.oid, 'CREATE')), false)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE nspname = 'walpost' AND relname IN ('format', 'slots', 'dead_letters', 'deliveries', 'broker_positions')`,
	).Scan(&present, &readable, &writable, &owned)
	switch {
	case err != nil:
		return schema, fmt.Errorf("look for the walpost schema: %w", err)
	case !present:
		return schema, nil
	case !readable:
		return Schema{Access: Hidden}, nil
	}
	if err := db.QueryRow(ctx, `SELECT coalesce(max(version), 0) FROM walpost.format`).Scan(&schema.Format); err != nil {
		return schema, fmt.Errorf("read the walpost schema's format: %w", err)
	}
	if schema.Format < 1 || schema.Format > FormatVersion {
		return schema, fault.New(fault.Setup, "the walpost schema has format %d, and this walpost reads 1 to %d", schema.Format, FormatVersion).
			Fix("run the walpost release that wrote it, or a later one")
	}
	if schema.Access = Readable; writable {
		schema.Access, schema.MayMigrate = Writable, owned && schema.IsOutdated()
	}
	return schema, nil
}

// InTransaction runs work with a Store whose statements form one transaction.
func (s Store) InTransaction(ctx context.Context, work func(Store) error) error {
	return s.DB.InTransaction(ctx, func(tx *replication.DB) error {
		// A frozen process must not keep the slot's row locked, which would block every checkpoint.
		if _, err := tx.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = '5s'"); err != nil {
			return err
		}
		return work(Store{tx, s.Slot, s.Format})
	})
}

// exec runs sql with the slot as $1.
func (s Store) exec(ctx context.Context, sql string, args ...any) error {
	if _, err := s.DB.Exec(ctx, sql, append([]any{s.Slot}, args...)...); err != nil {
		return fmt.Errorf("write the walpost schema: %w", err)
	}
	return nil
}
