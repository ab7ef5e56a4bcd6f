package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/replication"
)

// PartitionKeyColumn is a column whose value selects a row's partition.
type PartitionKeyColumn struct {
	Name      string
	IsBoolean bool
	// Comment is the comment on the outbox's column.
	Comment string
}

// ReadPartitionKeyColumns returns the columns that occur in the partition key of table,
// of its descendants or of its ancestors, also inside a key expression.
func ReadPartitionKeyColumns(ctx context.Context, db *replication.DB, table *replication.Table) ([]PartitionKeyColumn, error) {
	// Postgres records each key column as an internal dependency of its own table.
	rows, _ := db.Query(ctx, `
		SELECT a.attname::text, a.atttypid = 'bool'::regtype, coalesce(col_description(a.attrelid, a.attnum), '')
		FROM pg_attribute a
		WHERE a.attrelid = $1 AND a.attname IN (
			SELECT k.attname FROM pg_depend d JOIN pg_attribute k ON k.attrelid = d.objid AND k.attnum = d.objsubid
			WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = d.objid AND d.deptype = 'i'
			  AND d.objid = ANY ($2::oid[] || ARRAY(SELECT relid::oid FROM pg_partition_ancestors($1::oid::regclass))))
		ORDER BY a.attnum`, table.OID, table.Partitions)
	columns, err := pgx.CollectRows(rows, pgx.RowToStructByPos[PartitionKeyColumn])
	if err != nil {
		return nil, fmt.Errorf("read the partition key of %s: %w", table, err)
	}
	return columns, nil
}
