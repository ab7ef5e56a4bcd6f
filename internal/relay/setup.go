package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// firstStart creates the publication, then the slot, and sends the rows that were waiting.
// It also resumes one that was cut short. The slot is made before the rows are sent, so
// that it keeps the events which leave no row while a backfill is interrupted.
func (r *Relay) firstStart(signals Signals, conn *replication.Conn, v *source.Survey) error {
	ctx := signals.Stop
	setupSlot := replication.SetupSlot(v.Config.Postgres.Slot)
	if other, err := r.readSlot(ctx, setupSlot); err != nil {
		return err
	} else if other != nil {
		conn.Close()
		return r.awaitSetup(ctx, setupSlot)
	}
	backfill, err := v.PlanBackfill(ctx)
	if err != nil {
		return err
	}
	if v.Slot == nil {
		if v, err = r.setUp(ctx, (*source.Survey).SetupSQL); err != nil {
			return err
		}
	}
	sources, send := v.FirstSources(conn.System.SystemID, backfill), v.BackfillRows(backfill)
	if err := r.awaitKafka(ctx, v, send); err != nil {
		return err
	}
	era := 0
	if v.Row != nil {
		era = v.Row.Era
		if err := r.endPolling(ctx, v, sources); err != nil {
			return err
		}
	}
	copyStart := time.Now()
	snapshot, err := r.snapshot(ctx, conn, v, era, send, func(snapshot *replication.Snapshot) error {
		copyStart = time.Now()
		return r.createSlot(signals.Abort, snapshot, sources)
	})
	switch {
	case errors.Is(err, replication.ErrSlotBusy):
		return nil
	case errors.Is(err, replication.ErrStaleSnapshot):
		r.log.Warn("the backfill starts again", "error", err.Error())
		return retry.Sleep(ctx, standbyPoll)
	case fault.KindOf(v.DB.Explain(err)) == fault.Setup:
		// Each attempt copies the table again, as far as temp_file_limit or the like allows.
		r.memory.retryAt = time.Now().Add(min(10*time.Since(copyStart), 5*time.Minute))
		return err
	case err != nil:
		return err
	}
	// Every row is delivered by now, so a stop must not throw that away.
	ctx, cancel := context.WithTimeout(signals.Abort, v.Config.Postgres.Timeout)
	defer cancel()
	sources.Stage, sources.Backfill = store.Streaming, nil
	if err := v.FinishFirstStart(ctx, sources, 0, backfill.Baseline()); err != nil {
		return err
	}
	return snapshot.Drop(ctx)
}

// createSlot makes the slot if it is still due. The row goes first, or a crash could
// leave a slot that looks like someone else's, whose waiting rows nobody would send.
func (r *Relay) createSlot(ctx context.Context, snapshot *replication.Snapshot, sources store.Sources) error {
	ctx, cancel := context.WithTimeout(ctx, r.source.Config.Postgres.Timeout)
	defer cancel()
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if v.Row == nil && v.Slot != nil || v.Row != nil && v.Row.Sources.Stage == store.Streaming || v.Polled() || v.Gap("").StopsFlow() {
		return replication.ErrSlotBusy // another process came first
	}
	if v.Slot == nil {
		if err := v.Store().Create(ctx, sources, snapshot.Start); err != nil {
			return err
		}
		if err := snapshot.Keep(ctx); err != nil {
			return err
		}
		r.log.Info("created slot", "slot", v.Config.Postgres.Slot)
	}
	sources.Stage = store.Backfilling
	return v.Store().Create(ctx, sources, 0)
}

// awaitSetup stands by while another process holds the setup slot.
func (r *Relay) awaitSetup(ctx context.Context, setupSlot string) error {
	_, err := r.awaitRelease(ctx, setupSlot, func(*replication.Slot) {}, func() error {
		ended, err := r.source.DB.EndAbandonedSetup(ctx, setupSlot)
		if ended {
			r.log.Warn("took over a first start whose relay fell silent")
		}
		return err
	})
	if err != nil {
		return err
	}
	return retry.Sleep(ctx, standbyPoll/10) // a temporary slot is briefly idle as it is dropped
}

// setUp runs plan's statements, and fails unless a slot can be made afterwards.
func (r *Relay) setUp(ctx context.Context, plan func(*source.Survey) ([]string, error)) (*source.Survey, error) {
	v, done, err := r.source.Apply(ctx, func(v *source.Survey) ([]string, error) {
		if err := v.CheckTables(ctx); err != nil {
			return nil, err
		}
		return plan(v)
	})
	if err != nil {
		return nil, err
	}
	for _, line := range source.Summarise(done) {
		r.log.Info("set up", "sql", line)
	}
	if err := v.RequireWritable("create a slot"); err != nil {
		return nil, err
	}
	return v, v.CheckPublication()
}

// adopt takes on a slot that someone else made.
func (r *Relay) adopt(ctx context.Context, conn *replication.Conn, v *source.Survey) error {
	// The survey read the row before the slot, and another relay's first start may have made both in between.
	if now, err := r.survey(ctx); err != nil || now.Row != nil {
		return err
	}
	slot, sources := v.Slot, v.Sources(conn.System.SystemID)
	if created, err := v.CreateSchema(ctx); err == nil {
		v = created
	} else if fault.KindOf(err) != fault.Setup {
		return err
	}
	r.log.Warn("adopting an existing slot: rows older than its position are not sent", "slot", slot.Name, "from", slot.Confirmed.String())
	if v.Access == store.Writable {
		return v.FinishFirstStart(ctx, sources, slot.Confirmed, store.SkipRows)
	}
	r.log.Warn(fmt.Sprintf("role %q cannot write the walpost schema: a refused event halts the relay, and a gap is forgotten at a restart", v.Server.Role),
		"fix", "run the SQL from `walpost init --print`")
	r.rememberRow(&store.Slot{Sources: sources})
	return nil
}
