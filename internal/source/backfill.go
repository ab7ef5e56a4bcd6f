package source

import (
	"context"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// PlanBackfill is Waiting, unless an interrupted first start has decided already. Only
// `--backfill none` overrules that.
func (v *Survey) PlanBackfill(ctx context.Context) (*store.Backfill, error) {
	if v.Row != nil && v.Row.Sources.Backfill != nil && v.Config.Backfill.Mode != config.BackfillNone {
		return v.Row.Sources.Backfill, nil
	}
	send, all, err := v.Waiting(ctx)
	// The marks of our own polling are proof of delivery.
	polled := v.Polled() && v.Config.Backfill == config.Default().Backfill
	plan := &store.Backfill{Where: map[string]string{}, All: all || polled, Polled: polled}
	for i, rows := range send {
		plan.Where[v.Outboxes[i].Config.Name] = rows.Where
	}
	return plan, err
}

// PickedBy returns the plan's condition for this outbox, which may since be spelled another way.
func (o Outbox) PickedBy(plan *store.Backfill) (where string, picked bool) {
	if where, picked = plan.Where[o.Config.Name]; !picked && o.Recorded != nil {
		where, picked = plan.Where[o.Recorded.Configured]
	}
	return where, picked
}

// BackfillRows returns the rows that the plan picks.
func (v *Survey) BackfillRows(plan *store.Backfill) (send []replication.Rows) {
	for _, o := range v.Outboxes {
		if where, picked := o.PickedBy(plan); picked {
			rows := v.AllRows(o)
			if serial := v.serial(o); plan.Polled && serial != "" {
				rows.OrderBy = serial
			}
			rows.Where = where
			send = append(send, rows)
		}
	}
	return send
}

// FirstSources returns what a first start records. Once the slot exists, the catalog
// rows are those from its making, so that a change since then shows as a gap.
func (v *Survey) FirstSources(systemID string, plan *store.Backfill) store.Sources {
	sources := v.Sources(systemID)
	if v.Slot != nil && v.Row != nil && !v.Polled() {
		sources = v.Row.Sources
	}
	sources.Stage, sources.Backfill = store.Starting, plan
	return sources
}

// RenewedSources returns what a recovery records. Unless it has sent every row, a
// backfill that was interrupted is still due.
func (v *Survey) RenewedSources(systemID string, allSent bool) store.Sources {
	sources := v.Sources(systemID)
	if plan := v.Row.Sources.Backfill; plan != nil && !allSent {
		sources.Stage, sources.Backfill = store.Backfilling, &store.Backfill{Where: plan.Where, Polled: plan.Polled}
	}
	return sources
}

// FinishFirstStart stores the row of a slot that streams from now on, with the baseline of its
// delivery log. start is the slot's position, or 0 if it is stored already.
func (v *Survey) FinishFirstStart(ctx context.Context, sources store.Sources, start replication.LSN, baseline store.Baseline) error {
	return v.Store().InTransaction(ctx, func(tx store.Store) error {
		if err := tx.Create(ctx, sources, start); err != nil {
			return err
		}
		if err := tx.SetLogging(ctx, sources.Tables, v.Config.Cleanup.Retain > 0); err != nil {
			return err
		}
		return tx.SetBaseline(ctx, sources.Tables, baseline)
	})
}
