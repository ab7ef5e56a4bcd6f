package replication

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
)

// Slot is a row of pg_replication_slots.
type Slot struct {
	Name, Database, Plugin string
	// ActivePID is the backend that holds the slot, or 0. Holder is its application_name.
	ActivePID uint32
	Holder    string
	Confirmed LSN
	// WALStatus is reserved, extended, unreserved or lost.
	WALStatus string
	// Invalid says why the slot can no longer be used, or is empty.
	Invalid  string
	Failover bool
	// TwoPhase is set if the slot sends a transaction when it is prepared.
	TwoPhase bool
	// LagBytes is the WAL not yet confirmed; RetainedBytes is what the slot keeps on disk.
	LagBytes, RetainedBytes int64
	// SafeBytes is the WAL that may still be written before invalidation; nil without a limit.
	SafeBytes *int64
}

// Slot returns the slot of that name in any database of the server, or nil.
func (db *DB) Slot(ctx context.Context, name string) (*Slot, error) {
	s := Slot{Name: name}
	// to_jsonb reaches the columns that only newer servers have.
	err := db.QueryRow(ctx, `
		SELECT coalesce(database, ''), coalesce(plugin, ''), coalesce(active_pid, 0),
		       coalesce((SELECT application_name FROM pg_stat_get_activity(active_pid) WHERE active_pid IS NOT NULL), ''),
		       coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(wal_status, ''),
		       coalesce(j->>'invalidation_reason', CASE WHEN wal_status = 'lost' THEN 'wal_removed' END, ''),
		       coalesce((j->>'failover')::bool, false), two_phase,
		       greatest(`+db.FormatWALPosition(WALWritten)+` - confirmed_flush_lsn, 0)::int8,
		       greatest(`+db.FormatWALPosition(WALWritten)+` - restart_lsn, 0)::int8, safe_wal_size
		FROM pg_replication_slots s, to_jsonb(s) j WHERE slot_name = $1`, name,
	).Scan(&s.Database, &s.Plugin, &s.ActivePID, &s.Holder, &s.Confirmed, &s.WALStatus, &s.Invalid,
		&s.Failover, &s.TwoPhase, &s.LagBytes, &s.RetainedBytes, &s.SafeBytes)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("read slot %q: %w", name, err)
	}
	return Optional(&s, err)
}

// ListPgoutputSlots returns the names of the database's persistent slots that use pgoutput.
func (db *DB) ListPgoutputSlots(ctx context.Context) (names []string, err error) {
	err = db.QueryRow(ctx, `
		SELECT array(SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput' AND NOT temporary)`).Scan(&names)
	return names, err
}

// CheckOnePhase fails for a slot that sends prepared transactions, which may still be rolled
// back. s may be nil. A copy of a slot keeps its position, but not its two_phase option.
func (s *Slot) CheckOnePhase() error {
	if s == nil || !s.TwoPhase || s.Invalid != "" {
		return nil
	}
	return fault.New(fault.Setup, "slot %q has two_phase set, so it sends transactions that may still be rolled back", s.Name).
		Fix("stop its readers, and replace it with a copy at the same position: "+
			"SELECT pg_copy_logical_replication_slot(%[1]s, %[2]s); SELECT pg_drop_replication_slot(%[1]s); "+
			"SELECT pg_copy_logical_replication_slot(%[2]s, %[1]s); SELECT pg_drop_replication_slot(%[2]s);",
			Literal(s.Name), Literal(fmt.Sprintf("%.58s_copy", s.Name)))
}

// Optional turns a single-row query's "no rows" into nil.
func Optional[T any](value *T, err error) (*T, error) {
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return value, nil
}

// SetupSlot names the temporary slot from which a slot is made. The fixed name
// also keeps two processes from setting up or recovering the same slot.
func SetupSlot(slot string) string {
	return fmt.Sprintf("%.47s_setup_%08x", slot, crc32.ChecksumIEEE([]byte(slot)))
}

// DropSlot drops the slot, ending the connection that holds it if there is one.
func (db *DB) DropSlot(ctx context.Context, name string) error {
	for {
		_, err := db.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1`, name)
		if !HasCode(err, codeObjectInUse) {
			return err
		}
		if _, err := db.Exec(ctx, `SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1`, name); err != nil {
			return fmt.Errorf("end the connection that holds slot %q: %w", name, err)
		}
		if err := retry.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// OtherReader returns another slot that may have been publishing the table, or "".
// Slots do not record their publication, so any other publication of the table, or
// a plugin that needs none, makes every other slot of the database a suspect.
func (db *DB) OtherReader(ctx context.Context, table *Table, publication string) (slot string, err error) {
	err = db.QueryRow(ctx, `
		SELECT coalesce(min(slot_name::text), '') FROM pg_replication_slots
		WHERE database = current_database() AND NOT temporary AND (plugin <> 'pgoutput' OR EXISTS (
			SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
			WHERE (p.pubname <> $2 OR slot_name <> $2) AND $1 IN (t.relid, pg_partition_root(t.relid)::oid)))`,
		table.OID, publication).Scan(&slot)
	return slot, err
}

// StandbysBefore returns the slots in synchronized_standby_slots whose standbys lack the
// WAL up to lsn. Postgres also waits for one that does not exist.
func (db *DB) StandbysBefore(ctx context.Context, lsn LSN) (names []string, err error) {
	err = db.QueryRow(ctx, `
		SELECT array(SELECT name FROM unnest(`+awaitedSQL+`) name LEFT JOIN pg_replication_slots ON slot_name = name
		             WHERE coalesce(restart_lsn, '0/0') < $1::text::pg_lsn)`, lsn.String()).Scan(&names)
	return names, err
}

// AwaitStandbys waits until those standbys have all the WAL written so far. Postgres
// makes the stream wait for them, but not our own writes.
func (db *DB) AwaitStandbys(ctx context.Context) error {
	var end LSN
	var awaited bool
	err := db.QueryRow(ctx, `SELECT `+db.FormatWALPosition(WALFlushed)+`::text, coalesce(cardinality(`+awaitedSQL+`), 0) > 0`).Scan(&end, &awaited)
	if err != nil || !awaited {
		return err
	}
	for pause := retry.Backoff(200 * time.Millisecond); ; {
		behind, err := db.StandbysBefore(ctx, end)
		if ctx.Err() == nil && (err != nil || len(behind) == 0) {
			return err
		}
		if err := retry.Sleep(ctx, pause.NextBackOff()/4); err != nil {
			return fmt.Errorf("%w: %w", ErrStandbyBehind, err)
		}
	}
}
