package replication

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
)

// yieldEvery bounds how long another session waits for a long statement of ours.
const yieldEvery = 200 * time.Millisecond

// yield runs work, and cancels it when another session waits for a lock of the backend
// pid or Postgres is shutting down. DDL that waits for a mere read lock makes the
// application's writes queue behind it.
func (db *DB) yield(ctx context.Context, pid uint32, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	done, finish := context.WithCancel(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for retry.Sleep(done, yieldEvery) == nil {
			switch waiter, err := db.Blocked(done, pid); {
			case waiter != nil:
				cancel(fault.New(fault.Outage, "gave way to %s, which needs a lock on the outbox", waiter).Fix("try again when it has finished"))
			case ShuttingDown(err):
				cancel(fault.New(fault.Outage, "gave way to a shutdown of Postgres").Fix("try again when it is back"))
			}
		}
	}()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	finish()
	<-watched
	cancel(nil)
	return err
}

// HashJoinSQL keeps the planner from joining by nested loop until the transaction ends. It
// cannot estimate the rows of the delivery log's arrays, and the loop would be quadratic.
const HashJoinSQL = "SET LOCAL enable_nestloop = off"

// Yielding runs statements that may take long in one transaction, which begins with
// beginSQL, and gives way to DDL and to a shutdown.
func (db *DB) Yielding(ctx context.Context, beginSQL string, work func(context.Context, *DB) error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		return db.yield(ctx, backendPID(conn.Conn().PgConn()), func(ctx context.Context) error {
			return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: beginSQL}, func(tx pgx.Tx) error { return work(ctx, db.Within(tx)) })
		})
	})
}

// scanYielding is Yielding for a query of one row.
func (db *DB) scanYielding(ctx context.Context, sql string, into ...any) error {
	return db.Yielding(ctx, "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1s'; "+HashJoinSQL, func(ctx context.Context, tx *DB) error {
		return tx.QueryRow(ctx, sql).Scan(into...)
	})
}
