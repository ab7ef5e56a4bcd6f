package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

// The kinds of rows in walpost.deliveries, beside the baselines. Only the first lets
// cleanup remove anything.
const (
	// kindDelivered names rows whose events the broker has acknowledged.
	kindDelivered = "delivered"
	// kindSkipped names rows that the operator chose not to send.
	kindSkipped = "skipped"
	// kindAssumed names rows that may have been delivered while nothing logged them. They count
	// as skipped, until Kafka loses records.
	kindAssumed = "assumed"
	// kindVoid marks a loss in Kafka. Earlier log rows of kindDelivered and kindAssumed are void.
	kindVoid = "void"
	// kindHeld is left by MigrationSQL, until its baseline is carried out.
	kindHeld = "held"
)

// Baseline says how to account for the rows that a table held when its log began or had a
// gap. It is stored as a row of the log without ids, until cleanup has carried it out.
type Baseline string

// The baselines.
const (
	// NoBaseline means that the log accounts for every row.
	NoBaseline Baseline = ""
	// SkipRows records the rows that the log lacks as skipped.
	SkipRows Baseline = "skip_baseline"
	// AssumeRows records them as assumed.
	AssumeRows Baseline = "assume_baseline"
	// ImportRows records them as delivered, which format 1 or the marks of pollers prove.
	ImportRows Baseline = "import_baseline"
)

const (
	baselinesSQL  = `'` + string(SkipRows) + `', '` + string(AssumeRows) + `', '` + string(ImportRows) + `'`
	isBaselineSQL = `kind IN (` + baselinesSQL + `)`
	// isBaselinePartSQL also covers what a baseline needs.
	isBaselinePartSQL = `kind IN (` + baselinesSQL + `, '` + kindHeld + `')`
)

// voidSQL is the condition that a log row of the slot is void. Deleting a large log takes
// too long to be part of recording a gap, so a marker voids it and PurgeVoid deletes it.
func (s Store) voidSQL() string {
	return fmt.Sprintf("(kind IN ('%s', '%s') AND id < coalesce((%s), 0))", kindDelivered, kindAssumed, s.markerSQL())
}

// markerSQL selects the id of the slot's latest marker, or NULL. With a plain max(id), the
// planner could search the primary key backward, which reads the whole log if there is none.
func (s Store) markerSQL() string {
	return fmt.Sprintf("SELECT max(id + 0) FROM walpost.deliveries WHERE slot = %s AND kind = '%s'", replication.Literal(s.Slot), kindVoid)
}

// voidLog makes the log prove nothing about the events delivered so far.
func (s Store) voidLog(ctx context.Context) error {
	return s.exec(ctx, `INSERT INTO walpost.deliveries (slot, outbox, kind, lsn) VALUES ($1, 0, $2, `+s.DB.FormatWALPosition(replication.WALInserted)+`)`, kindVoid)
}

// PurgeVoid deletes some void log rows, and with the last of them their marker. It reports whether more are left.
func (s Store) PurgeVoid(ctx context.Context) (more bool, err error) {
	const batchRows = 1000
	var marker *int64
	if err := s.DB.QueryRow(ctx, s.markerSQL()).Scan(&marker); marker == nil {
		return false, err
	}
	tag, err := s.DB.Exec(ctx, `
		DELETE FROM walpost.deliveries WHERE id IN (SELECT id FROM walpost.deliveries WHERE slot = $1 AND kind IN ($2, $3) AND id < $4 LIMIT $5)`,
		s.Slot, kindDelivered, kindAssumed, *marker, batchRows)
	if err != nil || tag.RowsAffected() > 0 {
		return err == nil, err
	}
	return false, s.exec(ctx, `DELETE FROM walpost.deliveries WHERE slot = $1 AND kind = $2 AND id <= $3`, kindVoid, *marker)
}

func listOIDs(tables []Table) []uint32 {
	oids := []uint32{}
	for _, table := range tables {
		oids = append(oids, table.OID)
	}
	return oids
}

// SetBaseline replaces the baseline of the tables, and discards the row counts. Format 1 has a floor for the slot instead.
func (s Store) SetBaseline(ctx context.Context, tables []Table, baseline Baseline) error {
	switch {
	case len(tables) == 0:
		return nil
	case s.Format == 1:
		return s.exec(ctx, `UPDATE walpost.slots SET cleanup_floor = CASE WHEN $2 THEN pg_current_xact_id() END WHERE slot = $1`, baseline == SkipRows || baseline == AssumeRows)
	}
	return s.exec(ctx, `
		WITH replaced AS (DELETE FROM walpost.deliveries WHERE slot = $1 AND `+isBaselinePartSQL+` AND outbox = ANY ($2)),
		outdated AS (UPDATE walpost.slots SET row_counts = NULL WHERE slot = $1)
		INSERT INTO walpost.deliveries (slot, outbox, kind, lsn)
		SELECT $1, unnest($2::oid[]), $3, `+s.DB.FormatWALPosition(replication.WALInserted)+` WHERE $3 <> ''`, listOIDs(tables), string(baseline))
}

// SetLogging records whether the leader appends to the log. Rows delivered while it did not
// are unknown to the log, so turning it on sets the baseline AssumeRows, and turning it off
// removes any baseline.
func (s Store) SetLogging(ctx context.Context, tables []Table, on bool) error {
	if s.Format == 1 {
		return nil
	}
	return s.InTransaction(ctx, func(tx Store) error {
		tag, err := tx.DB.Exec(ctx, `UPDATE walpost.slots SET logging = $2 WHERE slot = $1 AND logging <> $2`, s.Slot, on)
		switch {
		case err != nil || tag.RowsAffected() == 0:
			return err
		case on:
			return tx.SetBaseline(ctx, tables, AssumeRows)
		}
		return tx.SetBaseline(ctx, tables, NoBaseline)
	})
}

// SetRowCounts stores the result of cleanup's scan.
func (s Store) SetRowCounts(ctx context.Context, counts RowCounts) error {
	return s.exec(ctx, `UPDATE walpost.slots SET row_counts = $2 WHERE slot = $1`, counts)
}

// ForgetOtherTables deletes the log of the tables that were dropped, the baselines of those
// that the slot no longer carries, and what is left of slots whose row was deleted.
func (s Store) ForgetOtherTables(ctx context.Context, tables []Table) error {
	return s.exec(ctx, `
		WITH retired AS (DELETE FROM walpost.broker_positions WHERE slot NOT IN (SELECT slot FROM walpost.slots))
		DELETE FROM walpost.deliveries WHERE slot NOT IN (SELECT slot FROM walpost.slots)
		    OR slot = $1 AND kind <> '`+kindVoid+`' AND outbox <> ALL ($2) AND (`+isBaselinePartSQL+` OR NOT EXISTS (SELECT FROM pg_class WHERE oid = outbox))`, listOIDs(tables))
}

// entriesWhere selects the table's log rows of the given kinds that are not void.
func (t LoggedTable) entriesWhere(kinds ...string) string {
	return fmt.Sprintf("slot = %s AND kind IN ('%s') AND outbox = %d AND NOT %s", replication.Literal(t.Slot), strings.Join(kinds, "', '"), t.Table.OID, t.voidSQL())
}

// entriesSQL is a FROM item with one row for each id in the selected log rows.
func entriesSQL(where string) string {
	return "(SELECT unnest(ids) AS id, unnest(xids) AS xid, unnest(checksums) AS checksum FROM walpost.deliveries WHERE " + where + ") walpost_entry"
}

// namedSQL is the condition that an entry of the given kinds names the row.
func (t LoggedTable) namedSQL(row string, kinds ...string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM %s WHERE walpost_entry.id = %s AND %s)", entriesSQL(t.entriesWhere(kinds...)), t.idSQL(row), t.sameRowSQL(row))
}

// MissingSQL is the condition, for replication.Rows, that a row is neither delivered nor skipped.
func (t LoggedTable) MissingSQL() string {
	return "NOT " + t.namedSQL(t.Table.SQL(), kindDelivered, kindSkipped, kindAssumed)
}

// letterIDsSQL selects the ids of the table's dead letters l, in any slot, that meet a
// condition. The stored row's id column counts too, because another slot's mapping may take
// event_id from another column.
func (t LoggedTable) letterIDsSQL(where string) string {
	oids := []string{fmt.Sprint(t.Table.OID)}
	for _, oid := range t.Table.Partitions {
		oids = append(oids, fmt.Sprint(oid))
	}
	// The column's present index spares most letters the search through their layout.
	columnIndex := max(0, slices.IndexFunc(t.Table.Columns, func(c decoder.Column) bool { return c.Name == t.ID.Name }))
	return fmt.Sprintf(`
		SELECT unnest(ARRAY[event_id, row_values[CASE WHEN relation #>> '{columns,%[6]d,name}' = %[1]s THEN %[6]d + 1 ELSE (
			SELECT min(n)::int FROM jsonb_array_elements(relation->'columns') WITH ORDINALITY c(c, n) WHERE c->>'name' = %[1]s) END]]) AS id
		FROM walpost.dead_letters l WHERE (%[2]s) AND (
			(relation->>'oid')::oid = ANY ('{%[3]s}') OR relation->>'schema' = %[4]s AND relation->>'name' = %[5]s)`,
		replication.Literal(t.ID.Name), where, strings.Join(oids, ","), replication.Literal(t.Table.Schema), replication.Literal(t.Table.Name), columnIndex)
}

// hasLetterSQL is the condition that a dead letter l, which meets a condition, has row o's id.
func (t LoggedTable) hasLetterSQL(where string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM (%s) letter WHERE letter.id = %s)", t.letterIDsSQL(where), clientBytesSQL(t.idSQL("o")))
}

// Baseline returns how to account for the rows that a finished backfill did not send.
func (b *Backfill) Baseline() Baseline {
	switch {
	case !b.All:
		return SkipRows
	case b.Polled:
		return ImportRows
	}
	return NoBaseline
}
