// Package cleanup removes the outbox rows that the delivery log names, once they are older
// than cleanup.retain, and counts the rows that the log lacks.
//
// A row that the log does not name is never removed, so cleanup is safe whether or not a gap
// is noticed. It still pauses during one, because the remedy may need delivered rows too.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

const (
	// roundLength is how long rows are removed on the strength of one survey, and the
	// pause between the rounds that a scan takes.
	roundLength = time.Second
	// idlePause is the pause between other rounds. The relay reads the database once in it.
	idlePause = source.ReadInterval + 200*time.Millisecond
	// maxLookTime bounds the pause that follows a slow survey.
	maxLookTime = 100 * time.Millisecond
	// stepTimeout frees cleanup from a dead link. Steps that read a whole table have none.
	stepTimeout = 30 * time.Second
	// remindEvery is how often a lasting problem is logged again.
	remindEvery = 10 * time.Minute
	// summariseEvery is the least time between two lines about removed rows.
	summariseEvery = time.Minute
)

// never is the dueAt of a table in which nothing will expire.
var never = time.Unix(1<<40, 0)

func pickEarlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Metrics shows cleanup's progress.
type Metrics struct {
	RemovedRows, DroppedPartitions prometheus.Counter
	Blocked, Lag                   prometheus.Gauge
}

// Options configures a Cleaner.
type Options struct {
	// Sent is set for a relay that polls, and the next three for one that streams. A poller
	// does not check that it still leads: a second cleaner would only waste work.
	Sent source.Sent
	// PID is the backend that holds the slot.
	PID      uint32
	SystemID string
	// Sync reports whether the delivery log has every row that was committed before an LSN.
	Sync func(context.Context, replication.LSN) (bool, error)

	Monitor *source.Monitor
	Log     *slog.Logger
	Board   *health.Board
	Metrics Metrics
}

// Cleaner serves one tenure of a relay, from one goroutine.
type Cleaner struct {
	Options
	opened *source.Survey
	tables map[uint32]*table
	scans  scanSchedule
	// lookTime is how long the last survey took, which grows with the number of partitions.
	lookTime time.Duration
	// roundEnd is when the last round ended. The next one needs a reading that started later.
	roundEnd time.Time
	// idle is the last round's reading if that round left nothing to do, and dueAt is when,
	// on the server's clock, the next row or partition expires or the next scan is due.
	idle  *replication.Server
	dueAt time.Time
	// reported holds when each problem was last logged.
	reported map[string]time.Time
}

// New returns the cleaner of a relay that has led since the survey opened.
func New(opened *source.Survey, opts Options) *Cleaner {
	return &Cleaner{Options: opts, opened: opened, roundEnd: time.Now(), tables: map[uint32]*table{}, reported: map[string]time.Time{}}
}

// Run cleans up until ctx ends. It reports its problems and keeps trying, since none of
// them is a reason to stop relaying.
func (c *Cleaner) Run(ctx context.Context) {
	c.Log.Info("cleanup is on", "retain", c.opened.Config.Cleanup.Retain.String())
	defer c.Metrics.Lag.Set(0)
	defer c.report(ctx, nil)
	defer c.Board.SetNote(health.Undelivered, "")
	for ctx.Err() == nil {
		busy, problems := c.round(ctx)
		c.scans.noteRound(busy)
		c.report(ctx, problems)
		c.roundEnd = time.Now()
		if pause := idlePause; !busy {
			if c.scans.isRunning() {
				pause = roundLength
			}
			_ = retry.Sleep(ctx, max(pause, scanPauseFactor*c.lookTime))
		}
	}
}

// round is one survey and what it allows; busy means that work is left.
func (c *Cleaner) round(ctx context.Context) (busy bool, problems []error) {
	began := time.Now()
	view, err := c.look(ctx)
	c.lookTime = min(time.Since(began), maxLookTime)
	if view == nil {
		return false, []error{err}
	}
	c.idle, c.dueAt = nil, never
	problems = c.scanIfDue(ctx, view)
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	busy, err = view.Store().PurgeVoid(step)
	if problems = append(problems, err); view.gap != nil {
		return false, append(problems, view.gap.Fault())
	}
	var lag time.Duration
	for _, o := range view.Outboxes {
		if o.Table == nil {
			continue
		}
		if c.tables[o.Table.OID] == nil {
			c.tables[o.Table.OID] = &table{log: c.Log.With("table", o.Table.String()), metrics: c.Metrics}
		}
		t := c.tables[o.Table.OID]
		more, err := t.clean(ctx, view, o)
		busy, lag, problems = busy || more, max(lag, t.lag), append(problems, explain(view, o, err))
		c.dueAt = pickEarlier(c.dueAt, t.dueAt)
	}
	c.Metrics.Lag.Set(lag.Seconds())
	if !c.scans.isCurrent(view.now) {
		c.dueAt = pickEarlier(c.dueAt, view.ServerTime().Add(time.Until(c.scans.notBefore)))
	}
	if !busy && errors.Join(problems...) == nil {
		c.idle = &view.Server
	}
	return busy, problems
}

// view is one round's reading of the database.
type view struct {
	*source.Survey
	sent source.Sent
	gap  *store.Gap
	// now is taken after the rest, so only a later view shows a gap before it.
	now     replication.Horizon
	readers []reader
}

// look returns no view if the slot is no longer ours, or if nothing has changed or expired since an idle round.
func (c *Cleaner) look(ctx context.Context) (*view, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	v, err := c.Monitor.Read(ctx, c.roundEnd)
	if err != nil || c.idle != nil && source.IsUnchanged(*c.idle, v.Server) && v.ServerTime().Before(c.dueAt) {
		return nil, err
	}
	if err := v.RequireLog("tell which rows were delivered"); err != nil {
		return nil, err
	}
	if v.Row == nil || v.RowLost || v.Row.Era != c.opened.Row.Era || c.Sent == nil && (!v.Row.Logging || v.Slot == nil || v.Slot.ActivePID != c.PID) {
		return nil, nil
	}
	view := &view{Survey: v, sent: c.Sent, gap: v.Gap(c.SystemID)}
	if view.readers, err = view.findReaders(ctx, c.SystemID); err != nil {
		return nil, err
	}
	if view.now, err = v.DB.Horizon(ctx); err != nil {
		return nil, err
	}
	return view, nil
}

// loggedTable fails for an outbox whose rows the delivery log cannot name.
func (v *view) loggedTable(o source.Outbox) (store.LoggedTable, error) {
	if o.Recorded == nil && v.sent == nil {
		return store.LoggedTable{}, fault.New(fault.Setup, "it is not among the slot's recorded tables, so nothing shows which of its rows were sent").
			Fix("stop the relay and run `walpost init --update-sources`; a partition is cleaned only through its parent")
	}
	return v.LoggedTable(o)
}

// markedSQL is empty unless the outbox is polled.
func (v *view) markedSQL(o source.Outbox) string {
	if v.sent == nil {
		return ""
	}
	return v.sent(o)
}

// report shows a round's problems, of which any may be nil, and logs the new ones.
func (c *Cleaner) report(ctx context.Context, problems []error) {
	for text, at := range c.reported {
		if time.Since(at) > remindEvery {
			delete(c.reported, text)
		}
	}
	note, blocked := "", 0.0
	for _, err := range problems {
		if err == nil || ctx.Err() != nil || errors.Is(err, store.ErrRowChanged) {
			continue
		}
		remedy := fault.RemedyOf(c.opened.DB.Explain(err))
		note, blocked = fmt.Sprintf("cleanup is held up: %s; fix: %s", err, remedy), 1
		if _, known := c.reported[err.Error()]; !known {
			c.reported[err.Error()] = time.Now()
			c.Log.Warn("cleanup is held up", "error", err.Error(), "fix", remedy)
		}
	}
	c.Board.SetNote(health.Cleanup, note)
	c.Metrics.Blocked.Set(blocked)
}
