package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/replication"
)

// Removal says which log rows cleanup may act on, and which of their outbox rows must stay.
type Removal struct {
	Access postgres.ColumnAccess
	// Cutoff is the latest time of an expired row.
	Cutoff time.Time
	// Confirmed is the lowest position among the other slots that read the table.
	Confirmed replication.LSN
	// Running is the oldest transaction that may hold a row lock.
	Running replication.XID
	// Spared lists the partitions that wait to be dropped whole.
	Spared []uint32
	// LetterIDs lists, in hex, the ids that are open dead letters of other slots.
	LetterIDs []string
	// MarkedSQL is set for a polled table, where a row whose mark was cleared is due again.
	MarkedSQL string
	// Archive is nil unless removed rows are copied there.
	Archive *replication.Table
	// RetryAt is the time given to the entries whose rows must stay for now.
	RetryAt time.Time
}

// ExpiredBatch is the oldest log rows of a table, which one transaction handles.
type ExpiredBatch struct {
	logIDs []int64
	// RowCount is the number of outbox rows that they name.
	RowCount int64
	// Truncated is set if more log rows may have been due.
	Truncated bool
	idType    uint32
	lsn       replication.LSN
}

// ReadOldest returns the time of the table's oldest entry, or nil, and the highest LSN among
// the entries up to cutoff.
func (t LoggedTable) ReadOldest(ctx context.Context, cutoff time.Time) (oldest *time.Time, lsn replication.LSN, err error) {
	err = t.DB.QueryRow(ctx, `
		SELECT min(row_time), coalesce(max(lsn) FILTER (WHERE row_time <= $1), '0/0')::text FROM (
			SELECT row_time, lsn FROM walpost.deliveries WHERE `+t.entriesWhere(kindDelivered)+` ORDER BY row_time LIMIT 1000) oldest`, cutoff).Scan(&oldest, &lsn)
	return oldest, lsn, err
}

// ReadExpired returns the oldest log rows that r allows, until they name rowLimit outbox rows.
func (t LoggedTable) ReadExpired(ctx context.Context, r Removal, rowLimit int64) (batch ExpiredBatch, err error) {
	var id, rowCount int64
	var idType uint32
	var lsn replication.LSN
	rows, _ := t.DB.Query(ctx, `
		SELECT id, row_count, id_type, lsn::text FROM (
			SELECT *, sum(row_count) OVER (ORDER BY row_time ROWS UNBOUNDED PRECEDING) - row_count AS preceding FROM (
				SELECT id, row_count, id_type, lsn, row_time FROM walpost.deliveries
				WHERE `+t.entriesWhere(kindDelivered)+` AND row_time <= $1 AND lsn < $2::text::pg_lsn ORDER BY row_time LIMIT $3::int8 / 10) oldest) counted
		WHERE preceding < $3`, r.Cutoff, r.Confirmed.String(), rowLimit)
	_, err = pgx.ForEachRow(rows, []any{&id, &rowCount, &idType, &lsn}, func() error {
		if len(batch.logIDs) == 0 || idType == batch.idType {
			batch = ExpiredBatch{logIDs: append(batch.logIDs, id), RowCount: batch.RowCount + rowCount, idType: idType, lsn: max(batch.lsn, lsn)}
		}
		return nil
	})
	batch.Truncated = int64(len(batch.logIDs)) == rowLimit/10
	return batch, err
}

// ReadOtherLetterIDs returns Removal.LetterIDs.
func (t LoggedTable) ReadOtherLetterIDs(ctx context.Context) (ids []string, err error) {
	// Two index lookups show whether another slot has an open letter. "slot <> $1" reads all of this slot's.
	err = t.DB.QueryRow(ctx, `
		SELECT CASE WHEN (SELECT min(slot) <> $1 OR max(slot) <> $1 FROM walpost.dead_letters WHERE resolved_at IS NULL)
		       THEN array(SELECT DISTINCT encode(id, 'hex') FROM (`+t.letterIDsSQL("resolved_at IS NULL AND (slot < $1 OR slot > $1)")+`) l WHERE id IS NOT NULL) END`,
		pgx.QueryExecModeExec, t.Slot).Scan(&ids)
	return ids, err
}

// beginRemovalSQL opens a transaction that gives up on a lock long before deadlock_timeout, so
// the application is never the one to lose, and that holds its own locks neither for a
// standby nor for a relay that is frozen or cut off. A removal that is lost is done again.
const beginRemovalSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '50ms';
	SET LOCAL idle_in_transaction_session_timeout = '1s'; SET LOCAL synchronous_commit = off; `

// RemoveRows deletes or archives the outbox rows that the batch names, and then its log rows.
// An entry whose row must stay for now is appended again.
func (t LoggedTable) RemoveRows(ctx context.Context, r Removal, batch ExpiredBatch) (removed int64, err error) {
	match, planSQL := t.matchSQL(r, batch)
	entries := entriesSQL("id = ANY ($1)")
	remove := fmt.Sprintf("DELETE FROM %s o USING %s WHERE %s AND %s", t.Table.SQL(), entries, match, t.removableSQL(r))
	if r.Archive != nil {
		var columns []string
		for _, name := range t.Table.InsertableColumns() {
			columns = append(columns, "o."+name)
		}
		remove = fmt.Sprintf("WITH moved AS (%s RETURNING %s) INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT * FROM moved",
			remove, strings.Join(columns, ", "), r.Archive.SQL(), strings.Join(t.Table.InsertableColumns(), ", "))
	}
	err = t.DB.Yielding(ctx, beginRemovalSQL+planSQL, func(ctx context.Context, tx *replication.DB) error {
		tag, err := tx.Exec(ctx, remove, pgx.QueryExecModeExec, batch.logIDs)
		if removed = tag.RowsAffected(); err == nil && removed < batch.RowCount {
			_, err = tx.Exec(ctx, fmt.Sprintf(`
				INSERT INTO walpost.deliveries (slot, outbox, kind, id_type, lsn, row_time, row_count, ids, xids, checksums)
				SELECT $2, $3, $4, $5, $6::text::pg_lsn, $7, count(*), array_agg(id), array_agg(xid), array_agg(checksum) FROM (
					SELECT *, row_number() OVER () / 2000 AS batch FROM (SELECT DISTINCT walpost_entry.* FROM %s o, %s WHERE %s) staying) numbered
				GROUP BY batch`, t.Table.SQL(), entries, match),
				pgx.QueryExecModeExec, batch.logIDs, t.Slot, t.Table.OID, kindDelivered, batch.idType, batch.lsn.String(), r.RetryAt)
		}
		if err != nil {
			return err
		}
		// A loss in the broker voids the log, and then the entries proved nothing.
		tag, err = tx.Exec(ctx, `DELETE FROM walpost.deliveries WHERE id = ANY ($1) AND NOT `+t.voidSQL(), batch.logIDs)
		if err == nil && tag.RowsAffected() < int64(len(batch.logIDs)) {
			return ErrRowChanged
		}
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("remove rows: %w", err)
	}
	return removed, nil
}

// hashMemorySQL holds the entries of a batch without an index in memory. Otherwise the join
// would write the whole table, with its payloads, to temporary files.
const hashMemorySQL = "; SET LOCAL work_mem = '64MB'"

// matchSQL returns the condition that an entry of the batch names row o, and the settings
// that make the planner join by the index, or else read the table once.
func (t LoggedTable) matchSQL(r Removal, batch ExpiredBatch) (match, planSQL string) {
	match, planSQL = t.idSQL("o")+" = walpost_entry.id", replication.HashJoinSQL+hashMemorySQL
	// The ids of a column's earlier type may not be valid in its present one.
	if r.Access.Indexed && batch.idType == t.ID.Type {
		match = columnSQL("o", t.ID) + " = walpost_entry.id::" + r.Access.TypeSQL
		planSQL = "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
	}
	// This lets Postgres leave out the partitions that are too new.
	if t.Table.Partitioned && t.Time != nil && t.Time.Type == pgtype.TimestamptzOID {
		match += fmt.Sprintf(" AND (%s IS NULL OR %[1]s <= '%s' OR %[1]s = 'infinity')", columnSQL("o", *t.Time), r.Cutoff.UTC().Format(time.RFC3339Nano))
	}
	return match + " AND " + t.sameRowSQL("o"), planSQL
}

// removableSQL is the condition that nothing asks for row o to stay. A row that a transaction
// may have locked is not waited for. A dead letter of another slot keeps its row.
func (t LoggedTable) removableSQL(r Removal) string {
	conditions := []string{"(o.xmax = 0 OR " + r.Running.Below("o.xmax") + ")"}
	// A constant, because the cost of a subquery would turn the planner away from the index.
	if len(r.LetterIDs) > 0 {
		conditions = append(conditions, "NOT encode("+clientBytesSQL(t.idSQL("o"))+`, 'hex') = ANY ('{"`+strings.Join(r.LetterIDs, `","`)+`"}')`)
	}
	for _, oid := range r.Spared {
		conditions = append(conditions, fmt.Sprint("o.tableoid <> ", oid))
	}
	if r.MarkedSQL != "" {
		conditions = append(conditions, "("+r.MarkedSQL+"\n)")
	}
	return strings.Join(conditions, " AND ")
}

// DropPartition drops the partition if the log names all of its rows and none must stay,
// and reports whether it did.
//
// It reads the partition under a lock that stops only writes to that partition, and
// takes the parent's lock for the DROP alone. DETACH CONCURRENTLY would spare even that,
// but refuses a table with a default partition, and a crash would orphan the partition.
func (t LoggedTable) DropPartition(ctx context.Context, r Removal, p replication.TimePartition) (dropped bool, err error) {
	r.Spared = nil
	entries := entriesSQL(t.entriesWhere(kindDelivered) + " AND lsn < " + replication.Literal(r.Confirmed.String()))
	err = t.DB.Yielding(ctx, beginRemovalSQL+replication.HashJoinSQL+"; LOCK "+p.SQL+" IN SHARE MODE", func(ctx context.Context, tx *replication.DB) error {
		// Someone may have detached it meanwhile, in order to keep it.
		err := tx.QueryRow(ctx, fmt.Sprintf(`
			SELECT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = %d AND inhparent = %d AND inhrelid = %s::regclass AND NOT inhdetachpending)
			   AND NOT EXISTS (SELECT FROM %s o LEFT JOIN %s ON walpost_entry.id = %s AND %s WHERE walpost_entry.id IS NULL OR (%s) IS NOT TRUE)`,
			p.OID, t.Table.OID, replication.Literal(p.SQL), p.SQL, entries, t.idSQL("o"), t.sameRowSQL("o"), t.removableSQL(r)), pgx.QueryExecModeExec).Scan(&dropped)
		if err == nil && dropped {
			// In one message, so that the lock which stops every write never waits for us.
			_, err = tx.Exec(ctx, "DROP TABLE "+p.SQL+"; COMMIT AND CHAIN")
		}
		return err
	})
	return dropped && err == nil, err
}
