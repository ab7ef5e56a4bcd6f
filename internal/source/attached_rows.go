package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/replication"
)

type leafScanKey struct {
	pool     *pgxpool.Pool
	leafOID  uint32
	boundary postgres.Command
}

// errScanTimeout means that a leaf with rows was not scanned to its end by Survey.scanDeadline.
var errScanTimeout = errors.New("the scan deadline has passed")

type leafScanResult struct{ hasEarlierRows, timedOut bool }

// leafScanResults maps a leafScanKey to a leafScanResult. It limits a process to one
// scan per attachment while no fingerprint is stored: during a gap, or without the privilege to write.
var leafScanResults sync.Map

// scanUncheckedLeaves decides for each newly attached leaf whether it had rows, which the catalog does
// not record. A leaf that cannot be scanned now, because DDL needs its lock, stays unchecked until a later reading.
// A leaf whose scan times out counts as having had rows, since a repeated scan would time out too.
func (v *Survey) scanUncheckedLeaves(ctx context.Context, table *replication.Table, f *postgres.Fingerprint) error {
	for _, relation := range f.Catalog.Relations {
		leaf := f.Leaves[relation.OID]
		if leaf.UncheckedBefore == (postgres.Command{}) {
			continue
		}
		key := leafScanKey{v.DB.Pool, relation.OID, leaf.UncheckedBefore}
		cached, _ := leafScanResults.Load(key)
		result, isCached := cached.(leafScanResult)
		if !isCached {
			found, conclusive, err := v.scanLeaf(ctx, table, relation, leaf.UncheckedBefore)
			result = leafScanResult{hasEarlierRows: found, timedOut: errors.Is(err, errScanTimeout)}
			if !conclusive && !result.timedOut {
				return err
			}
			leafScanResults.Store(key, result)
		}
		leaf.UncheckedBefore, leaf.HasEarlierRows, leaf.ScanTimedOut = postgres.Command{}, result.hasEarlierRows, result.timedOut
		f.Leaves[relation.OID] = leaf
	}
	return nil
}

// scanLeaf reports whether the leaf has a row that may precede boundary. It reads the leaf through
// the outbox, since privileges on a partitioned table do not extend to direct reads of its partitions.
func (v *Survey) scanLeaf(ctx context.Context, table *replication.Table, leaf postgres.Relation, boundary postgres.Command) (found, conclusive bool, err error) {
	// Postgres 14 caches that a table is unpublished when it decodes a write to it, and ATTACH PARTITION does not
	// invalidate that. The stream then leaves out the new rows too, so rows that were deleted again also count.
	anyWrite := v.Server.Major == 14 && leaf.Parent != 0 && leaf.History.Created.XID != boundary.XID
	if v.scanDeadline.IsZero() {
		v.scanDeadline = time.Now().Add(v.Config.Postgres.Timeout / 2)
	}
	const beginSQL = "BEGIN; SET LOCAL lock_timeout = '1ms'; SET LOCAL idle_in_transaction_session_timeout = '10s'"
	err = v.DB.Yielding(ctx, beginSQL, func(ctx context.Context, tx *replication.DB) error {
		// The partition constraint lets the planner prune the other partitions.
		var hasPages, hasInserts, readable bool
		var constraint string
		err := tx.QueryRow(ctx, `
			SELECT coalesce(pg_relation_size($1::oid) > 0, false), pg_stat_get_tuples_inserted($1) > 0,
			       coalesce(pg_get_partition_constraintdef($1), 'true'),
			       coalesce(has_table_privilege($2::oid, 'SELECT') AND NOT row_security_active($2)
			                AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = $2), 'USAGE'), false)`,
			leaf.OID, table.OID).Scan(&hasPages, &hasInserts, &constraint, &readable)
		// Without the privilege to read them, any rows may be earlier ones.
		if found = hasPages; err == nil && hasPages && readable {
			found, err = queryBeforeDeadline(ctx, tx, v.scanDeadline, leaf.EarlierRowsSQL(table.SQL()+" WHERE "+constraint, boundary, anyWrite))
		}
		// TRUNCATE assigns a new relfilenode, and VACUUM removes empty pages.
		found = found || anyWrite && (leaf.File != leaf.OID || hasInserts && !hasPages)
		if err != nil {
			return err
		}
		// A rewrite, rename or detach since the catalog was read invalidates the result.
		return tx.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1 AND xmin::text::int8 = $2)
			   AND EXISTS (SELECT FROM pg_class WHERE oid = $3 AND relname = $4)`,
			leaf.OID, int64(leaf.History.Altered.XID), table.OID, table.Name).Scan(&conclusive)
	})
	switch {
	case isConcurrentDDL(err):
		return false, false, nil
	case err != nil:
		return false, false, fmt.Errorf("scan %s for rows from before it became part of table %s: %w", leaf.Name, table, err)
	}
	return found, conclusive, nil
}

// queryBeforeDeadline runs sql, which returns one boolean, and returns errScanTimeout at deadline. The server
// enforces the deadline, so the statement does not outlive the call, and a stalled connection is no scan timeout.
func queryBeforeDeadline(ctx context.Context, tx *replication.DB, deadline time.Time, sql string) (result bool, err error) {
	const queryCanceled = "57014"
	timeoutMillis := time.Until(deadline).Milliseconds()
	if timeoutMillis <= 0 {
		return false, errScanTimeout
	}
	const setTimeoutSQL = `SELECT set_config('statement_timeout', $1::int8::text, true)`
	if err = tx.QueryRow(ctx, setTimeoutSQL, timeoutMillis).Scan(nil); err == nil {
		err = tx.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&result)
	}
	if err == nil {
		err = tx.QueryRow(ctx, setTimeoutSQL, 0).Scan(nil)
	}
	if replication.HasCode(err, queryCanceled) && ctx.Err() == nil {
		return false, errScanTimeout
	}
	return result, err
}

// isConcurrentDDL reports whether a scan failed because DDL holds or waits for a lock, or has removed a name.
func isConcurrentDDL(err error) bool {
	const lockNotAvailable, undefinedTable, undefinedColumn = "55P03", "42P01", "42703"
	// DB.Yielding cancels the scan with a fault.
	_, yielded := errors.AsType[*fault.Error](err)
	return yielded || replication.HasCode(err, lockNotAvailable) || replication.HasCode(err, undefinedTable) || replication.HasCode(err, undefinedColumn)
}
