package postgres

import (
	"context"
	"fmt"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/replication"
)

// ColumnAccess says how rows can be found by one column.
type ColumnAccess struct {
	// TypeSQL is the column's type, for a cast.
	TypeSQL string
	// Indexed is set if each leaf of the table has a full index that starts with the column.
	Indexed bool
	// Unique is set if no two rows of the table can have the same value in the column.
	Unique bool
	// RowEstimate is the planner's count of the table's rows.
	RowEstimate int64
}

// ReadColumnAccess takes no lock on the table.
func ReadColumnAccess(ctx context.Context, db *replication.DB, table *replication.Table, column decoder.Column) (access ColumnAccess, err error) {
	err = db.QueryRow(ctx, `
		SELECT format_type($3, -1), coalesce(sum(greatest(c.reltuples, 0)), 0)::int8,
		       coalesce(bool_and(is_unique IS NOT NULL), true), coalesce(bool_and(is_unique IS TRUE), false)
		FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid AND attname = $2, LATERAL (
			SELECT bool_or(indisunique AND indnkeyatts = 1)
			FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am m ON m.oid = i.relam
			WHERE indrelid = c.oid AND indkey[0] = a.attnum AND indcollation[0] = a.attcollation AND indisvalid AND indpred IS NULL
			  AND amname IN ('btree', 'hash')) indexes(is_unique)
		WHERE c.oid = ANY ($1) AND c.relkind = 'r'`,
		append([]uint32{table.OID}, table.Partitions...), column.Name, column.Type).Scan(&access.TypeSQL, &access.RowEstimate, &access.Indexed, &access.Unique)
	if err != nil {
		return access, fmt.Errorf("read the indexes of %s: %w", table, err)
	}
	// The index of a partition says nothing about the others.
	access.Unique = access.Unique && !table.Partitioned
	return access, nil
}

// ReadSegmentBytes returns wal_segment_size.
func ReadSegmentBytes(ctx context.Context, db *replication.DB) (bytes uint64, err error) {
	err = db.QueryRow(ctx, `SELECT pg_size_bytes(current_setting('wal_segment_size'))`).Scan(&bytes)
	return bytes, err
}
