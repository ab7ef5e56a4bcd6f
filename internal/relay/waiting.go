package relay

import (
	"context"
	"errors"
	"time"

	"github.com/walpost/walpost/internal/health"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
	"github.com/walpost/walpost/sink"
)

const (
	// standbyPoll is most of the time that a takeover needs.
	standbyPoll = 200 * time.Millisecond
	surveyEvery = source.ReadInterval
)

// standBy waits until the slot is free.
func (r *Relay) standBy(ctx context.Context, v *source.Survey, systemID string) error {
	r.showGap(v.Gap(systemID))
	// Debezium delivers what it moves the slot past, and so does a relay that cannot write.
	var heldByDebezium, heldByRelay bool
	slot, err := r.awaitRelease(ctx, v.Slot.Name, func(slot *replication.Slot) {
		state := v.State(systemID)
		state.Slot = slot
		heldByDebezium, heldByRelay = source.HeldByDebezium(slot), state.IsHeldByRelay()
	}, func() error {
		latest, err := r.survey(ctx)
		if err == nil {
			v = latest
			r.showGap(v.Gap(systemID))
			r.Board.Set(health.Postgres, v.Intruders()...)
		}
		return err
	})
	if slot != nil && v.Row != nil && (heldByDebezium || heldByRelay && v.Access != store.Writable) {
		r.memory.trust(v.Row.Era, slot.Confirmed)
	}
	return err
}

// awaitRelease polls instead of trying to take the slot, which would fill the
// server's log. Meanwhile it proves that this relay could reach Kafka, and calls
// review as often as a leader surveys. onHeld sees each reading of the held slot. It returns
// the first reading of the free one, or nil if the slot is gone.
func (r *Relay) awaitRelease(ctx context.Context, name string, onHeld func(*replication.Slot), review func() error) (*replication.Slot, error) {
	k := r.startKafka(ctx, sink.Options{})
	defer k.close()
	for polls := 0; ; polls++ {
		slot, err := r.readSlot(ctx, name)
		if err != nil || slot == nil || slot.ActivePID == 0 {
			return slot, err
		}
		onHeld(slot)
		switch {
		case polls == 0:
			r.hasServed = true
			r.Board.Set(health.Postgres)
			r.log.Info("standby: waiting for the slot", "slot", name, "holder_pid", slot.ActivePID, "holder", slot.Holder)
		case polls%int(surveyEvery/standbyPoll) == 0:
			if err := review(); err != nil {
				return nil, err
			}
		}
		if k.Reached() {
			r.Board.SetRole(health.Standby)
		}
		if err := retry.Sleep(ctx, standbyPoll); err != nil {
			return nil, err
		}
	}
}

func (r *Relay) readSlot(ctx context.Context, name string) (*replication.Slot, error) {
	ctx, cancel := context.WithTimeout(ctx, r.source.Config.Postgres.Timeout)
	defer cancel()
	return r.source.DB.Slot(ctx, name)
}

// awaitRecovery reports a gap that stops the flow, until `walpost recover` has cleared it.
func (r *Relay) awaitRecovery(ctx context.Context, v *source.Survey, gap *store.Gap) error {
	setup, err := r.readSlot(ctx, replication.SetupSlot(v.Config.Postgres.Slot))
	if err != nil {
		return err
	}
	// While recover runs, the slot may be missing on its way to being replaced.
	if recovering := setup != nil; !recovering {
		if moved, err := r.recordGap(ctx, v, gap); err != nil || moved {
			return err
		}
	}
	r.hasServed = true
	r.Board.SetRole(health.Starting)
	r.Board.Set(health.Postgres)
	r.showGap(gap)
	return retry.Sleep(ctx, surveyEvery)
}

// errRowLost ends work that cannot go on without the slot's row. The next attempt restores it.
var errRowLost = errors.New("the slot's row in walpost.slots is gone")

// restoreLostRow stores a removed row again, with its gap, and returns a new survey. It returns v
// if the row is not lost, or if its gap stops the flow and so is awaitRecovery's to store.
func (r *Relay) restoreLostRow(ctx context.Context, v *source.Survey, systemID string) (*source.Survey, error) {
	gap := v.Gap(systemID)
	if !v.RowLost || gap == nil || gap.StopsFlow() {
		return v, nil
	}
	r.showGap(gap)
	if _, err := r.recordGap(ctx, v, gap); err != nil {
		return nil, err
	}
	return r.survey(ctx)
}

// recordGap stores a gap that v's row lacks, and reports whether recover has
// finished since the survey, which makes the gap void.
func (r *Relay) recordGap(ctx context.Context, v *source.Survey, gap *store.Gap) (moved bool, err error) {
	if v.Row == nil || v.Row.Gap == gap {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	return v.RecordGap(ctx, gap)
}

// reportGap records and shows a gap that no survey can find. Any goroutine may call it.
// After an error the gap is not stored, so the caller must keep its evidence and call again.
func (r *Relay) reportGap(ctx context.Context, kind store.GapKind, format string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, r.source.Config.Postgres.Timeout)
	defer cancel()
	v, err := r.monitor.Read(ctx, time.Now())
	if err != nil {
		return err
	}
	// The rows not yet in the delivery log may be among the lost ones too.
	if deliveries := r.deliveries.Load(); kind == store.BrokerDataLost && deliveries != nil {
		deliveries.mu.Lock()
		defer deliveries.mu.Unlock()
		deliveries.take()
		deliveries.brokerLost = true
	}
	gap := v.NewGap(kind, format, args...)
	r.showGap(store.MoreSevereGap(v.Gap(""), gap))
	if err := v.RequireWritable("record a gap"); err != nil {
		return err
	}
	moved, err := v.RecordGap(ctx, gap)
	if moved {
		return store.ErrRowChanged
	}
	return err
}

func (r *Relay) showGap(gap *store.Gap) {
	if gap == nil {
		r.Board.Set(health.Gap)
	} else {
		r.Board.Set(health.Gap, gap.Fault())
	}
}
