package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// checkpointProblemAfter is how long checkpoints may fail before the relay is unready.
const checkpointProblemAfter = 5 * time.Second

// checkpointer stands between a session's tracker and its stream: it lets an LSN be
// confirmed only once that LSN is stored, with the delivery log's rows before it.
type checkpointer struct {
	r       *Relay
	tracker *checkpoint.Tracker
	status  *replication.Status
	pid     uint32
	// pipeline is set before run is called.
	pipeline *pipeline
	// due is rung when there may be something to store; hasEvents is set when an event is among it.
	due       bell.Bell
	hasEvents atomic.Bool
	// confirmed is the LSN that the stream may confirm.
	confirmed atomic.Uint64
	// unchecked is set while the schema cannot be written. LSNs are then confirmed all the
	// same, or the slot would keep WAL until the disk is full.
	unchecked atomic.Bool

	// mu makes a write one step, and guards the rest.
	mu       sync.Mutex
	writer   *deliveryWriter
	schedule checkpoint.Schedule
	probedAt time.Time
}

// newCheckpointer confirms nothing until start is called.
func (r *Relay) newCheckpointer(status *replication.Status, pid uint32) *checkpointer {
	c := &checkpointer{r: r, status: status, pid: pid, due: bell.New()}
	c.tracker = checkpoint.New(c.due.Ring)
	c.tracker.Delivered = func(committed time.Time) {
		r.Metrics.Delivered(committed)
		c.noteEvents()
	}
	return c
}

func (c *checkpointer) noteEvents() {
	if !c.hasEvents.Load() {
		c.hasEvents.Store(true)
		c.due.Ring()
	}
}

// start is called once the slot is ours at confirmed, which the stored checkpoint covers
// if the schema is writable.
func (c *checkpointer) start(ctx context.Context, writer *deliveryWriter, confirmed replication.LSN, access store.Access) (err error) {
	c.writer, writer.onAdd = writer, c.noteEvents
	// Some servers move a slot back if told an earlier position, and keepalives start before it.
	c.tracker.Reach(confirmed)
	c.confirmed.Store(uint64(confirmed))
	c.setUnchecked(access != store.Writable)
	if c.schedule.SegmentBytes, err = postgres.ReadSegmentBytes(ctx, writer.store.DB); err == nil {
		c.schedule.Record(time.Now(), confirmed, true)
	}
	return err
}

// positions implements replication.Positions.
func (c *checkpointer) positions() (delivered, confirmed replication.LSN) {
	return c.tracker.Confirmable(), replication.LSN(c.confirmed.Load())
}

// run stores checkpoints as the schedule says, until ctx ends. While that fails, nothing
// new is confirmed.
func (c *checkpointer) run(ctx context.Context) error {
	defer c.r.Board.Forget(health.Checkpoint)
	storedAt := time.Now()
	for ctx.Err() == nil {
		c.mu.Lock()
		// Without a stored checkpoint, confirming writes no WAL, so there is nothing to pace.
		delay, needed := c.schedule.Delay(time.Now(), c.tracker.Confirmable(), c.hasEvents.Load() || c.unchecked.Load())
		c.mu.Unlock()
		if !needed {
			delay = time.Hour
		}
		if delay > 0 && !c.writer.isFull() {
			c.wait(ctx, delay)
			storedAt = time.Now()
			continue
		}
		err := c.write(ctx)
		switch {
		case err == nil:
			storedAt = time.Now()
			c.r.Board.Set(health.Checkpoint)
			continue
		case time.Since(storedAt) > checkpointProblemAfter && ctx.Err() == nil:
			c.r.Board.Set(health.Checkpoint, c.explain(err))
		}
		_ = retry.Sleep(ctx, checkpoint.MinInterval)
	}
	return nil
}

// wait returns after delay, or earlier if the schedule may have changed. Under load the
// tracker rings for every acknowledgement, so the first MinInterval ignores it.
func (c *checkpointer) wait(ctx context.Context, delay time.Duration) {
	due := c.due
	if delay <= checkpoint.MinInterval {
		due = nil
	}
	select {
	case <-time.After(delay):
	case <-c.writer.full:
	case <-due:
	case <-ctx.Done():
	}
}

func (c *checkpointer) explain(err error) error {
	err = fmt.Errorf("cannot store the checkpoint, so nothing is confirmed and the slot keeps WAL: %w", err)
	switch {
	case replication.HasCode(err, replication.CodeLockNotAvailable):
		return fault.New(fault.Outage, "%w", err).Fix("end the transaction that has locked walpost.slots or walpost.deliveries")
	case errors.Is(err, replication.ErrStandbyBehind):
		return fault.New(fault.Outage, "%w", err).Fix("bring the standby back, or take it out of synchronized_standby_slots and run SELECT pg_reload_conf();")
	}
	return c.r.source.DB.Explain(err)
}

// write stores what is delivered now, and then lets the stream confirm it.
func (c *checkpointer) write(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, c.r.source.Config.Postgres.Timeout)
	defer cancel()
	hadEvents := c.hasEvents.Swap(false)
	// Read before the log's rows are taken, so that they include every row before it.
	lastEventAt, lsn := c.tracker.LastEventTime(), c.tracker.Confirmable()
	if err := c.storeIfWritable(ctx, store.Checkpoint{LSN: lsn, PID: c.pid, LastEventAt: lastEventAt}); err != nil {
		if hadEvents {
			c.hasEvents.Store(true)
		}
		return err
	}
	c.schedule.Record(time.Now(), lsn, hadEvents || c.unchecked.Load())
	c.confirmed.Store(uint64(lsn))
	c.status.Wake()
	return nil
}

// storeIfWritable returns nil if next is stored, or if the schema is known to be unwritable.
func (c *checkpointer) storeIfWritable(ctx context.Context, next store.Checkpoint) error {
	if c.unchecked.Load() {
		c.writer.dropExcess()
		if time.Since(c.probedAt) < time.Second || !c.probe(ctx) {
			return nil
		}
	}
	format := c.writer.store.Format
	err := c.pipeline.writeCheckpoint(ctx, next)
	if err != nil && c.probe(ctx) && c.writer.store.Format != format {
		err = c.pipeline.writeCheckpoint(ctx, next) // someone has migrated the schema
	}
	if err == nil {
		err = c.writer.store.DB.AwaitStandbys(ctx)
	}
	if err != nil && !store.IsUnwritable(err) {
		return err
	}
	c.setUnchecked(err != nil)
	return nil
}

// probe reports whether the schema looks writable, and notes its format. Unlike a write
// that fails, it leaves no error in the server's log.
func (c *checkpointer) probe(ctx context.Context) bool {
	c.probedAt = time.Now()
	schema, err := store.ReadSchema(ctx, c.writer.store.DB)
	if err != nil || schema.Access != store.Writable {
		return false
	}
	c.writer.store.Format = schema.Format
	return true
}

func (c *checkpointer) setUnchecked(unchecked bool) {
	c.unchecked.Store(unchecked)
	const cause, remedy = "gap detection is off and cleanup removes nothing, because the walpost schema cannot be written",
		"make the database writable, or run the SQL from `walpost init --print`; the relay resumes by itself"
	if !unchecked {
		if c.r.Board.SetNote(health.Checkpoint, "") {
			c.r.log.Info("gap detection is on again")
		}
	} else if c.r.Board.SetNote(health.Checkpoint, cause+"; "+remedy) {
		c.r.log.Warn(cause, "fix", remedy)
	}
}

// sync reports whether the delivery log has every row that was committed before lsn.
func (c *checkpointer) sync(ctx context.Context, lsn replication.LSN) (bool, error) {
	if c.tracker.Confirmable() < lsn {
		return false, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.writer.write(ctx, store.Checkpoint{})
	return err == nil, err
}
