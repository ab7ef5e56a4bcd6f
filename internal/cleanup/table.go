package cleanup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

const (
	// indexedBatchRows is the size of a batch whose rows are found by an index.
	indexedBatchRows = 10_000
	// Without an index each batch reads the whole table, so it takes at least
	// unindexedBatchRows, and the table takes at most unindexedBatches.
	unindexedBatchRows, unindexedBatches = 100_000, 5
	// After a batch without an index that is not full comes a pause of this many times its length.
	unindexedPauseFactor = 20
	// retryAfter is when a row that had to stay is tried again.
	retryAfter = 10 * time.Second
)

// table is what cleanup remembers of one outbox between rounds.
type table struct {
	log     *slog.Logger
	metrics Metrics
	// lag is how long the oldest entry of the log has been due.
	lag time.Duration
	// dueAt is when, on the server's clock, the oldest entry or partition expires or expired.
	dueAt time.Time
	// removeAt and dropAt are when rows and partitions may next be tried.
	removeAt, dropAt time.Time
	dropErr          error
	// rejected holds when each partition that had rows which must stay may be read again.
	rejected map[uint32]time.Time

	removed      int64
	summarisedAt time.Time
}

// clean does one round's work on the table, and reports whether more is waiting.
func (t *table) clean(ctx context.Context, v *view, o source.Outbox) (more bool, err error) {
	logged, err := v.loggedTable(o)
	if err != nil {
		return false, err
	}
	slowest, err := findSlowestReader(v.readers, o.Table)
	if err != nil {
		return false, err
	}
	cutoff := v.now.At.Add(-v.Config.Cleanup.Retain)
	removal := store.Removal{
		Cutoff: cutoff, RetryAt: cutoff.Add(retryAfter), Confirmed: slowest.confirmed, Running: v.now.XID, MarkedSQL: v.markedSQL(o),
	}
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	oldest, newestLSN, err := logged.ReadOldest(step, cutoff)
	t.lag, t.dueAt = 0, never
	if oldest != nil {
		t.noteExpiry(v, *oldest)
	}
	hasExpired := oldest != nil && !oldest.After(cutoff)
	if err != nil || !hasExpired && !v.Config.Cleanup.DropPartitions {
		return false, err
	}
	if err := v.prepareRemoval(step, &logged, &removal); err != nil {
		return false, err
	}
	var undropped error
	if v.Config.Cleanup.DropPartitions {
		undropped = t.dropPartitions(ctx, v, logged, &removal)
	}
	if !hasExpired {
		return false, undropped
	}
	t.lag = max(removal.Cutoff.Sub(*oldest), 0)
	if time.Now().After(t.removeAt) {
		more, err = t.removeExpired(ctx, logged, removal)
		t.summarise(more)
	}
	return more, errors.Join(err, undropped, slowest.explainWait(newestLSN))
}

// noteExpiry lowers t.dueAt to the end of the retention of rows written at rowTime.
func (t *table) noteExpiry(v *view, rowTime time.Time) {
	t.dueAt = pickEarlier(t.dueAt, rowTime.Add(v.Config.Cleanup.Retain))
}

// prepareRemoval reads what decides how rows are found, and which must stay.
func (v *view) prepareRemoval(ctx context.Context, logged *store.LoggedTable, removal *store.Removal) (err error) {
	if removal.Access, err = postgres.ReadColumnAccess(ctx, v.DB, logged.Table, logged.ID); err != nil {
		return err
	}
	logged.UniqueID = removal.Access.Unique
	if slices.ContainsFunc(v.readers, func(r reader) bool { return r.reads(logged.Table) }) {
		if removal.LetterIDs, err = logged.ReadOtherLetterIDs(ctx); err != nil {
			return err
		}
	}
	removal.Archive, err = v.findArchive(ctx, logged.Table)
	return err
}

// removeExpired works for about a round, and reports whether expired rows are left.
func (t *table) removeExpired(ctx context.Context, logged store.LoggedTable, removal store.Removal) (more bool, err error) {
	rowLimit, timeout := int64(indexedBatchRows), stepTimeout
	if !removal.Access.Indexed {
		rowLimit, timeout = max(unindexedBatchRows, removal.Access.RowEstimate/unindexedBatches), time.Hour
	}
	for deadline := time.Now().Add(roundLength); time.Now().Before(deadline); {
		began := time.Now()
		step, cancel := context.WithTimeout(ctx, timeout)
		batch, err := logged.ReadExpired(step, removal, rowLimit)
		var removed int64
		if batch.RowCount > 0 && err == nil {
			removed, err = logged.RemoveRows(step, removal, batch)
		}
		cancel()
		if err != nil || batch.RowCount == 0 {
			return false, err
		}
		t.removed += removed
		t.metrics.RemovedRows.Add(float64(removed))
		if !removal.Access.Indexed && batch.RowCount < rowLimit && !batch.Truncated {
			t.removeAt = time.Now().Add(unindexedPauseFactor * time.Since(began))
			return false, nil
		}
		// A fifth of the time is left to the application.
		if err := retry.Sleep(ctx, time.Since(began)/4); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (t *table) summarise(more bool) {
	if t.removed > 0 && time.Since(t.summarisedAt) > summariseEvery && (!more || !t.summarisedAt.IsZero()) {
		t.log.Info("cleanup removed rows", "rows", t.removed)
		t.removed, t.summarisedAt = 0, time.Now()
	}
}

// SQLSTATE codes.
const (
	codeBadColumnReference = "42P10"
	codeNotInPrerequisite  = "55000"
)

// explain names the table in err, which may be nil, and adds the remedy.
func explain(v *view, o source.Outbox, err error) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("table %s: %w", o.Table, err); fault.RemedyOf(err) != "" {
		return err
	}
	role, f := replication.Quote(v.Server.Role), fault.New(fault.Setup, "%w", err)
	switch {
	case replication.HasCode(err, replication.CodeInsufficientPrivilege):
		return f.Fix("GRANT SELECT, DELETE ON %s TO %s; and under row security: ALTER ROLE %[2]s BYPASSRLS;", o.Table.SQL(), role)
	case replication.HasCode(err, codeNotInPrerequisite), replication.HasCode(err, codeBadColumnReference):
		return f.Fix("give the table a primary key, or run ALTER TABLE %s REPLICA IDENTITY FULL; or stop publishing its deletes: "+
			"ALTER PUBLICATION ... SET (publish = 'insert');", o.Table.SQL())
	case replication.HasCode(err, replication.CodeLockNotAvailable):
		return f.Fix("nothing; cleanup gives way to other sessions' locks and tries again")
	}
	return err
}
