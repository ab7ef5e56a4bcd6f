package deadletter

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/replication"
)

// sendInserts runs batch, whose last letter is l, as one transaction. If l's row is large,
// batch inserts NULL values for it, and the same transaction sets them without copying them.
func (s *Store) sendInserts(ctx context.Context, batch *pgx.Batch, l *unstored) error {
	if !l.Envelope.IsLarge() {
		return s.DB.SendBatch(ctx, batch).Close()
	}
	// A custom plan would make the server copy each parameter several more times.
	batch.Queue(`SET LOCAL plan_cache_mode = force_generic_plan`)
	var parameters []string
	for i := range l.Envelope.Values {
		parameters = append(parameters, fmt.Sprintf("$%d::bytea", i+1))
	}
	id := l.identity
	// A letter that an earlier attempt stored has its values already.
	sql := fmt.Sprintf(`UPDATE walpost.dead_letters SET row_values = ARRAY[%s]
		WHERE slot = %s AND lsn = '%s' AND ordinal = %d AND digest = '\x%x' AND resolved_at IS NULL AND xmin = pg_current_xact_id()::xid`,
		strings.Join(parameters, ", "), replication.Literal(s.Slot), id.position.LSN, id.position.Ordinal, id.digest)
	return pgx.BeginFunc(ctx, s.DB.Pool, func(tx pgx.Tx) error {
		if err := tx.SendBatch(ctx, batch).Close(); err != nil {
			return err
		}
		return replication.ExecUnbuffered(ctx, tx.Conn().PgConn(), sql, l.Envelope.Values)
	})
}

// getInsertedValue returns the value of column i for the INSERT, which omits those of a large row.
func (l *unstored) getInsertedValue(i int) []byte {
	if l.Envelope.IsLarge() {
		return nil
	}
	return l.Envelope.Values[i]
}

// computeLargeRowTimeout returns the additional time for storing the pending large rows, and for
// reading waves that each hold the largest open letter: one second per MiB.
func (d *Desk) computeLargeRowTimeout() (timeout time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	timeout = maxWavesInFlight * time.Duration(d.index.maxRowBytes>>20) * time.Second
	for _, l := range d.unstored {
		if l.Envelope.IsLarge() {
			timeout += time.Duration(l.cost>>20) * time.Second
		}
	}
	return timeout
}
