package replication

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// InTransaction runs work with a DB whose Exec, Query and QueryRow use one transaction.
// If db is such a DB already, work joins its transaction.
func (db *DB) InTransaction(ctx context.Context, work func(*DB) error) error {
	if db.tx != nil {
		return work(db)
	}
	return pgx.BeginTxFunc(ctx, db.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error { return work(db.Within(tx)) })
}

// Within returns a DB whose Exec, Query and QueryRow use tx.
func (db *DB) Within(tx pgx.Tx) *DB {
	within := *db
	within.tx = tx
	return &within
}

// Exec is the pool's, or the transaction's.
func (db *DB) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if db.tx != nil {
		return db.tx.Exec(ctx, sql, args...)
	}
	return db.Pool.Exec(ctx, sql, args...)
}

// Query is the pool's, or the transaction's.
func (db *DB) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if db.tx != nil {
		return db.tx.Query(ctx, sql, args...)
	}
	return db.Pool.Query(ctx, sql, args...)
}

// QueryRow is the pool's, or the transaction's.
func (db *DB) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if db.tx != nil {
		return db.tx.QueryRow(ctx, sql, args...)
	}
	return db.Pool.QueryRow(ctx, sql, args...)
}
