package cleanup

import (
	"context"
	"time"

	"github.com/walpost/walpost/internal/deadletter"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

const (
	// After a scan comes a pause of scanPauseFactor times its length, and at least minScanPause.
	scanPauseFactor = 50
	minScanPause    = 3 * time.Second
	// maxScanDelay is how long a backlog of expired rows may postpone a scan.
	maxScanDelay = 5 * time.Minute
)

// scanSchedule is the progress towards the next scan, which takes three rounds: note a
// horizon, see the delivery log reach it, and scan the rows below it after a fresh survey.
// Rows in flight are thus not counted, and no baseline covers rows that fell into a gap.
type scanSchedule struct {
	// horizon is zero in the first step; synced is set in the third.
	horizon replication.Horizon
	synced  bool
	// last is the horizon of the last scan that succeeded, and problems are those of one that did not.
	last      replication.Horizon
	problems  []error
	notBefore time.Time
	// busySince is when the present run of busy rounds began, or the last scan within it.
	busySince time.Time
}

func (s *scanSchedule) noteRound(busy bool) {
	if !busy {
		s.busySince = time.Time{}
	} else if s.busySince.IsZero() {
		s.busySince = time.Now()
	}
}

func (s *scanSchedule) isRunning() bool { return s.horizon.XID != 0 }

// isCurrent reports whether no transaction has ended since the last scan, so that no row and no entry of the log has changed.
func (s *scanSchedule) isCurrent(now replication.Horizon) bool {
	return now.XID == s.last.XID && now.NextXID == s.last.NextXID
}

// scanIfDue takes the next step, and returns the problems of the last scan.
func (c *Cleaner) scanIfDue(ctx context.Context, v *view) []error {
	s := &c.scans
	switch {
	case time.Since(s.busySince) < maxScanDelay:
	case s.synced:
		s.busySince = time.Time{}
		began := time.Now()
		if s.problems = c.scan(ctx, v, s.horizon); len(s.problems) == 0 {
			s.last = s.horizon
		}
		pause := max(minScanPause, scanPauseFactor*time.Since(began), readLetterPause(ctx, v))
		s.horizon, s.synced, s.notBefore = replication.Horizon{}, false, time.Now().Add(pause)
	case s.isRunning():
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		var err error
		if s.synced, err = c.Sync(ctx, s.horizon.LSN); err == nil && !s.synced {
			_, err = v.DB.Nudge(ctx, s.horizon.LSN)
		}
		return append([]error{err}, s.problems...)
	case time.Now().After(s.notBefore) && !s.isCurrent(v.now):
		// A poller stores a dead letter before it marks the row, so there is nothing to wait for.
		s.horizon, s.synced = v.now, c.Sync == nil
	}
	return append([]error{}, s.problems...)
}

// readLetterPause returns the pause that the open dead letters require, since a scan reads
// each of them and its outbox row. It is 0 if they cannot be counted.
func readLetterPause(ctx context.Context, v *view) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	summary, _ := deadletter.NewStore(v.Store()).Summary(ctx)
	return deadletter.ScanPause(summary.Open())
}

// scan compares each outbox with the delivery log, and stores the counts if all are known.
func (c *Cleaner) scan(ctx context.Context, v *view, horizon replication.Horizon) (problems []error) {
	var total store.RowCounts
	complete := true
	for _, o := range v.Outboxes {
		if o.Table == nil {
			continue
		}
		table, err := v.loggedTable(o)
		if err != nil {
			continue // table.clean reports it
		}
		counts, err := table.RunScan(ctx, store.Scan{Horizon: horizon, Retain: v.Config.Cleanup.Retain, MarkedSQL: v.markedSQL(o), CountOnly: v.gap != nil})
		if err != nil {
			problems = append(problems, explain(v, o, err))
		}
		if complete = complete && counts != nil; counts != nil {
			total.Undelivered, total.Skipped = total.Undelivered+counts.Undelivered, total.Skipped+counts.Skipped
		}
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var err error
	if v.gap == nil {
		err = v.Store().ForgetOtherTables(ctx, v.Row.Sources.Tables)
	}
	if err == nil && complete && v.sent == nil {
		err = c.publishCounts(ctx, v, total)
	}
	if err != nil {
		problems = append(problems, err)
	}
	return problems
}

func (c *Cleaner) publishCounts(ctx context.Context, v *view, counts store.RowCounts) error {
	if counts.Undelivered == 0 {
		c.Board.SetNote(health.Undelivered, "")
	} else if err := counts.Fault(); c.Board.SetNote(health.Undelivered, err.Error()+"; fix: "+err.Remedy) {
		c.Log.Warn(err.Error(), "fix", err.Remedy)
	}
	if v.Row.RowCounts != nil && *v.Row.RowCounts == counts {
		return nil
	}
	return v.Store().SetRowCounts(ctx, counts)
}
