package replication

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// TimePartition is a partition that takes only rows from Start until before End.
type TimePartition struct {
	OID uint32
	// SQL is its quoted name.
	SQL string
	// Start is the zero time if it has no lower bound, and End is nil if it has no upper one.
	Start time.Time
	End   *time.Time
	// Leaves lists the partition and its descendants.
	Leaves []uint32
}

// TimePartitions returns the table's own partitions but the default one, oldest first. It
// has none unless it is partitioned by ranges of one date or timestamp column. An upper
// bound without a zone is read in UTC-12, where it is latest.
func (db *DB) TimePartitions(ctx context.Context, t *Table) ([]TimePartition, error) {
	rows, _ := db.Query(ctx, `
		SELECT c.oid, format('%I.%I', nspname, relname),
		       coalesce(substring(bounds FROM 'FROM \(''(\d[^'']*)''\)')::timestamptz, '0001-01-01Z'),
		       substring(bounds FROM 'TO \(''(\d[^'']*)''\)$')::timestamptz + CASE atttypid WHEN 'timestamptz'::regtype THEN interval '0' ELSE interval '12h' END,
		       array(WITH RECURSIVE tree(oid) AS (SELECT c.oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) TABLE tree)
		FROM pg_partitioned_table p JOIN pg_attribute a ON attrelid = partrelid AND attnum = partattrs[0]
		JOIN pg_inherits ON inhparent = partrelid JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace,
		pg_get_expr(relpartbound, 0) bounds
		WHERE partrelid = $1 AND partstrat = 'r' AND partnatts = 1 AND bounds <> 'DEFAULT'
		  AND atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype)
		ORDER BY 3`, t.OID)
	partitions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[TimePartition])
	if err != nil {
		return nil, fmt.Errorf("list the partitions of %s: %w", t, err)
	}
	return partitions, nil
}
