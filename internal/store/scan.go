package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/replication"
)

// Scan is one comparison of a table with its delivery log.
type Scan struct {
	// Horizon bounds the rows. Every event before its LSN must be in the log or a dead letter.
	Horizon replication.Horizon
	Retain  time.Duration
	// MarkedSQL is set for a polled table: the condition that a poller has marked a row.
	MarkedSQL string
	// CountOnly leaves the log as it is. It is for a slot with a gap.
	CountOnly bool
}

// beginScanSQL leaves no lock with a relay that is frozen between two statements.
const beginScanSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '1s';
	SET LOCAL synchronous_commit = local; SET LOCAL max_parallel_workers_per_gather = 0; ` + replication.HashJoinSQL

// RunScan carries out the table's baseline or records its marked rows, and counts the rows
// that the log does not name as delivered. It returns nil while a baseline is due.
func (t LoggedTable) RunScan(ctx context.Context, scan Scan) (counts *RowCounts, err error) {
	err = t.DB.Yielding(ctx, beginScanSQL, func(ctx context.Context, tx *replication.DB) error {
		t.DB = tx
		if scan.MarkedSQL != "" {
			return t.recordMarkedRows(ctx, scan)
		}
		if done, err := t.applyBaseline(ctx, scan); err != nil || !done {
			return err
		}
		counts, err = t.countRows(ctx, scan)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("compare it with the delivery log: %w", err)
	}
	return counts, nil
}

// hasIDSQL is the condition that an entry of the given kinds has row o's id. A scan does not
// compare checksums, which would read every payload. A row whose id is used again is
// therefore counted only once the older entry has expired.
func (t LoggedTable) hasIDSQL(kinds ...string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM %s WHERE walpost_entry.id = %s)", entriesSQL(t.entriesWhere(kinds...)), t.idSQL("o"))
}

// settledSQL is the condition that row o is not in flight, and is no open dead letter.
// A row without an id is a dead letter that nothing can name.
func (t LoggedTable) settledSQL(scan Scan) string {
	return fmt.Sprintf("%s IS NOT NULL AND %s AND NOT %s", columnSQL("o", t.ID), scan.Horizon.XID.Below("o.xmin"), t.hasLetterSQL("resolved_at IS NULL"))
}

func (t LoggedTable) discardedSQL() string {
	return t.hasLetterSQL("state = 'discarded' AND slot = " + replication.Literal(t.Slot))
}

func (t LoggedTable) recordMarkedRows(ctx context.Context, scan Scan) error {
	if scan.CountOnly {
		return nil
	}
	// The line break ends a trailing comment in the condition.
	return t.recordRows(ctx, scan, kindDelivered, "("+scan.MarkedSQL+"\n) AND NOT "+t.discardedSQL())
}

// applyBaseline reports whether no baseline is due any more.
func (t LoggedTable) applyBaseline(ctx context.Context, scan Scan) (done bool, err error) {
	var id int64
	var baseline Baseline
	var settled bool
	err = t.DB.QueryRow(ctx, `SELECT id, kind, `+scan.Horizon.XID.Below("xmin")+` FROM walpost.deliveries WHERE `+
		t.entriesWhere(string(SkipRows), string(AssumeRows), string(ImportRows)), pgx.QueryExecModeExec).Scan(&id, &baseline, &settled)
	if found, err := replication.Optional(&id, err); found == nil {
		return err == nil, err
	}
	// A transaction older than the baseline may have rows that the horizon leaves out.
	if !settled || scan.CountOnly {
		return false, nil
	}
	if baseline == ImportRows {
		if err := t.recordRows(ctx, scan, kindDelivered, "NOT "+t.heldSQL()+" AND NOT "+t.discardedSQL()); err != nil {
			return false, err
		}
	}
	kind := kindSkipped
	if baseline == AssumeRows {
		kind = kindAssumed
	}
	if err := t.recordRows(ctx, scan, kind, "true"); err != nil {
		return false, err
	}
	// A recovery may have replaced the baseline meanwhile, and a gap may have been recorded.
	tag, err := t.DB.Exec(ctx, `DELETE FROM walpost.deliveries WHERE id = $1 AND EXISTS (SELECT FROM walpost.slots WHERE slot = $2 AND gap IS NULL)`, id, t.Slot)
	if err != nil {
		return false, err
	}
	if tag.RowsAffected() == 0 {
		return false, ErrRowChanged
	}
	_, err = t.DB.Exec(ctx, `DELETE FROM walpost.deliveries WHERE `+t.entriesWhere(kindHeld), pgx.QueryExecModeExec)
	return err == nil, err
}

// recordRows appends the settled rows o that meet a condition and that the log lacks. Rows
// share a log row if they expire within a fiftieth of the retention, or have expired.
func (t LoggedTable) recordRows(ctx context.Context, scan Scan, kind, where string) error {
	_, err := t.DB.Exec(ctx, fmt.Sprintf(`
		INSERT INTO walpost.deliveries (slot, outbox, kind, id_type, lsn, row_time, row_count, ids, xids, checksums)
		SELECT $1, $2, $3, $4, $5::text::pg_lsn, max(row_time), count(*), array_agg(id), array_agg(xid), array_agg(checksum) FROM (
			SELECT *, (row_number() OVER (PARTITION BY period) - 1) / %d AS batch FROM (
				SELECT *, greatest(floor(extract(epoch FROM row_time - $6::timestamptz) / $7::float8), -1) AS period FROM (
					SELECT %s AS id, o.xmin AS xid, %s AS checksum, %s AS row_time FROM %s o
					WHERE %s AND NOT %s AND %s OFFSET 0) unnamed) dated) numbered
		GROUP BY period, batch`,
		checkpoint.MaxBatchRows, t.idSQL("o"), t.checksumSQL("o"), t.timeSQL(), t.Table.SQL(), t.settledSQL(scan), t.hasIDSQL(kindDelivered, kindSkipped, kindAssumed), where),
		pgx.QueryExecModeExec, t.Slot, t.Table.OID, kind, t.ID.Type, scan.Horizon.LSN.String(), scan.Horizon.At.Add(-scan.Retain), max(scan.Retain.Seconds()/50, 1))
	return err
}

func (t LoggedTable) countRows(ctx context.Context, scan Scan) (*RowCounts, error) {
	var counts RowCounts
	var unnamed int64
	var hasSkipped bool
	err := t.DB.QueryRow(ctx, fmt.Sprintf(`
		WITH unnamed AS MATERIALIZED (SELECT %s FROM %s o WHERE %s AND NOT %s)
		SELECT (SELECT count(*) FROM unnamed), (SELECT count(*) FROM unnamed o WHERE NOT %s AND NOT %s),
		       EXISTS (SELECT FROM walpost.deliveries WHERE %s)`,
		columnSQL("o", t.ID), t.Table.SQL(), t.settledSQL(scan), t.hasIDSQL(kindDelivered), t.hasIDSQL(kindSkipped, kindAssumed), t.discardedSQL(), t.entriesWhere(kindSkipped, kindAssumed)),
		pgx.QueryExecModeExec).Scan(&unnamed, &counts.Undelivered, &hasSkipped)
	if counts.Skipped = unnamed - counts.Undelivered; err != nil || counts.Skipped > 0 || !hasSkipped {
		return &counts, err
	}
	// The horizon hides a skipped row that was just updated or rewritten, so look at all rows.
	_, err = t.DB.Exec(ctx, fmt.Sprintf(`DELETE FROM walpost.deliveries WHERE %s AND NOT EXISTS (SELECT FROM %s o WHERE %s)`,
		t.entriesWhere(kindSkipped, kindAssumed), t.Table.SQL(), t.hasIDSQL(kindSkipped, kindAssumed)), pgx.QueryExecModeExec)
	return &counts, err
}
