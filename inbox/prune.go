package inbox

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

// pruneBatch keeps each transaction short.
const pruneBatch = 1000

// Prune forgets the events that this consumer applied more than retain ago, by the
// database's clock, and returns how many. A forgotten event applies again if it comes
// again, so retain must outlast the topic's retention and the oldest row that may be resent.
func (in Inbox) Prune(ctx context.Context, db DB, retain time.Duration) (int64, error) {
	return in.prune(ctx, pgxExec(db), retain)
}

// PruneSQL is Prune for database/sql.
func (in Inbox) PruneSQL(ctx context.Context, db *sql.DB, retain time.Duration) (int64, error) {
	return in.prune(ctx, sqlExec(db.ExecContext), retain)
}

func (in Inbox) prune(ctx context.Context, exec execFunc, retain time.Duration) (total int64, err error) {
	switch {
	case in.Consumer == "":
		return 0, errNoConsumer
	case retain <= 0:
		return 0, fmt.Errorf("retaining %s would forget every event; give a positive duration", retain)
	}
	statement := fmt.Sprintf(`DELETE FROM %[1]s WHERE consumer = $1 AND event_id = ANY (ARRAY(
		SELECT event_id FROM %[1]s WHERE consumer = $1 AND applied_at < now() - make_interval(secs => $2)
		ORDER BY applied_at LIMIT %[2]d))`, in.table(), pruneBatch)
	for {
		rows, err := exec(ctx, statement, in.Consumer, retain.Seconds())
		if err != nil {
			return total, fmt.Errorf("prune %s: %w", in.table(), err)
		}
		if total += rows; rows < pruneBatch {
			return total, nil
		}
	}
}
