package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// RecoveryOptions says which rows to send again. Its zero value gives them all up.
type RecoveryOptions struct {
	Resend bool
	// Since, if set, leaves out the older rows, and Missing those that the delivery log names.
	Since   time.Time
	Missing bool
}

// sendsAll reports whether no row is given up.
func (o RecoveryOptions) sendsAll() bool { return o.Resend && o.Since.IsZero() }

// Recovery is a gap and what moving on from it would do.
type Recovery struct {
	// Gap is nil if only the rows that the delivery log lacks are dealt with.
	Gap *store.Gap
	// Rows is how many rows would be sent again.
	Rows int64
	// LogComplete is false if the delivery log may lack rows that were delivered.
	LogComplete bool
	// Repairs are the statements that would make the publication whole.
	Repairs []string
	// NewSlot is set if the slot must be made anew. UnreadBytes is then the WAL
	// that the old one could still have been read for.
	NewSlot     bool
	UnreadBytes int64

	survey *source.Survey
	opts   RecoveryOptions
}

// PlanRecovery changes nothing, and returns nil if there is nothing to recover.
func (r *Relay) PlanRecovery(ctx context.Context, opts RecoveryOptions) (*Recovery, error) {
	v, err := r.survey(ctx)
	if err != nil {
		return nil, err
	}
	if err := v.CheckOwnership(ctx); err != nil {
		return nil, err
	}
	if v.Polled() {
		return planPolledRecovery(v, opts)
	}
	conn, err := r.source.DB.Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn.Close()
	gap := v.Gap(conn.System.SystemID)
	if gap == nil {
		streaming := v.Row != nil && v.Row.Sources.Stage == store.Streaming
		if !streaming || !opts.Missing && (opts.Resend || v.Row.RowCounts == nil || v.Row.RowCounts.Undelivered == 0) {
			return nil, nil
		}
	}
	if err := v.CheckTables(ctx); err != nil {
		return nil, err
	}
	if err := v.RequireLog("read the delivery log"); err != nil && opts.Missing {
		return nil, err
	}
	plan := &Recovery{Gap: gap, LogComplete: v.Row != nil && v.Row.LogComplete, survey: v, opts: opts}
	// A slot that can still be read is kept: it may hold events whose rows are gone.
	plan.NewSlot = v.Slot == nil || v.Slot.Invalid != "" || gap != nil && gap.Kind == store.PublicationLost || v.Publication == nil
	if plan.NewSlot && v.Slot != nil && v.Slot.Invalid == "" && gap != nil && !gap.Drained {
		plan.UnreadBytes = v.Slot.LagBytes
	}
	if plan.Repairs, err = repairSQL(v); err != nil {
		return nil, err
	}
	send, err := selectResent(ctx, v, opts)
	for _, rows := range send {
		count, err := v.DB.Count(ctx, rows)
		if err != nil {
			return nil, err
		}
		plan.Rows += count
	}
	return plan, err
}

// planPolledRecovery only clears the gap: pollers have no slot, and their marks say what is due.
func planPolledRecovery(v *source.Survey, opts RecoveryOptions) (*Recovery, error) {
	gap := v.Gap("")
	switch {
	case gap == nil:
		return nil, nil
	case opts.Resend:
		return nil, fault.New(fault.Usage, "--resend needs source: wal").Fix("%s", gap.Fault().Remedy)
	}
	return &Recovery{Gap: gap, survey: v, opts: opts}, nil
}

func repairSQL(v *source.Survey) ([]string, error) {
	sql, err := v.SetupSQL()
	return slices.Concat(sql, v.RepairSQL()), err
}

func selectResent(ctx context.Context, v *source.Survey, opts RecoveryOptions) (send []replication.Rows, err error) {
	if !opts.Resend {
		return nil, nil
	}
	for _, o := range v.Outboxes {
		rows, err := v.RowsSince(o, opts.Since)
		if err != nil {
			return nil, err
		}
		if opts.Missing {
			table, err := v.LoggedTable(o)
			if err != nil {
				return nil, err
			}
			access, err := postgres.ReadColumnAccess(ctx, v.DB, o.Table, table.ID)
			if err != nil {
				return nil, err
			}
			if table.UniqueID = access.Unique; rows.Where != "" {
				rows.Where += " AND "
			}
			rows.Where += table.MissingSQL()
		}
		send = append(send, rows)
	}
	return send, nil
}

var (
	errChangedMeanwhile = fault.New(fault.Setup, "the slot, the publication or the outbox has changed since the plan was shown, so nothing was cleared").
				Fix("run this again, and read the plan")
	errAnotherRecovery = fault.New(fault.Setup, "another process is recovering this slot, or just has").Fix("wait for it, then look again")
	errAnotherGap      = fault.New(fault.Setup, "another gap was recorded, or another recovery finished, while this one ran, so it cleared nothing").
				Fix("see `walpost status`, and carry out its remedy")
)

// Recover carries out the plan. The gap is cleared last, so after any failure it is
// still reported and Recover can run again.
func (r *Relay) Recover(ctx context.Context, plan *Recovery) (err error) {
	defer func() {
		if errors.Is(err, store.ErrRowChanged) {
			err = errAnotherGap
		}
	}()
	v := plan.survey
	if v.Polled() {
		return v.Store().InTransaction(ctx, func(tx store.Store) error { return tx.Renew(ctx, v.Row, v.Row.Sources, 0, true) })
	}
	// What the operator has seen, and so all that may be cleared.
	var seen store.Slot
	if v.Row != nil {
		seen = *v.Row
	}
	// Recorded first: the repairs remove the evidence.
	if plan.Gap != nil && plan.Gap != seen.Gap {
		if moved, err := v.RecordGap(ctx, plan.Gap); err != nil {
			return err
		} else if moved {
			return errAnotherRecovery
		}
	}
	for {
		if err := r.checkUnchanged(ctx, plan); err != nil {
			return err
		}
		if err := r.recoverOnce(ctx, plan, &seen); !errors.Is(err, replication.ErrStaleSnapshot) {
			return err
		}
		r.log.Warn("the recovery starts again", "error", replication.ErrStaleSnapshot.Error())
		if err := r.awaitNoSlot(ctx, replication.SetupSlot(v.Config.Postgres.Slot)); err != nil {
			return err
		}
	}
}

// checkUnchanged keeps a recovery that gives rows up from clearing a gap that arose after
// its plan was shown. A recovery that sends every missing row covers such a gap too.
func (r *Relay) checkUnchanged(ctx context.Context, plan *Recovery) error {
	if plan.opts.sendsAll() {
		return nil
	}
	now, err := r.survey(ctx)
	if err == nil && now.MayHaveNewGap(plan.survey) {
		return errChangedMeanwhile
	}
	return err
}

// awaitNoSlot waits a moment for the temporary slot of a closed connection to be dropped.
func (r *Relay) awaitNoSlot(ctx context.Context, name string) error {
	for range 10 {
		if err := retry.Sleep(ctx, standbyPoll); err != nil {
			return err
		}
		if slot, err := r.readSlot(ctx, name); err != nil || slot == nil {
			return err
		}
	}
	return nil
}

// recoverOnce stores the catalog and the slot's position as they were before the snapshot.
// So whatever happens to either while it runs shows as a new gap afterwards.
func (r *Relay) recoverOnce(ctx context.Context, plan *Recovery, seen *store.Slot) error {
	v, err := r.setUp(ctx, repairSQL)
	if err != nil {
		return err
	}
	if !seen.IsCurrent(v.Row) || v.Slot == nil && !plan.NewSlot {
		return store.ErrRowChanged
	}
	send, err := selectResent(ctx, v, plan.opts)
	if err != nil {
		return err
	}
	if err := r.awaitKafka(ctx, v, send); err != nil {
		return err
	}
	conn, err := r.source.DB.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// A kept slot needs the snapshot too: taking it waits for the transactions that
	// wrote before the repair, whose rows neither the slot nor an earlier view has.
	snapshot, err := r.snapshot(ctx, conn, v, v.Row.Era+1, send, func(*replication.Snapshot) error {
		now, err := r.survey(ctx)
		if err == nil && now.Row.Era != v.Row.Era {
			return errAnotherRecovery
		}
		return err
	})
	if errors.Is(err, replication.ErrSlotBusy) {
		return errAnotherRecovery
	} else if err != nil {
		return err
	}
	start := snapshot.Start
	if !plan.NewSlot {
		start = v.Slot.Confirmed
	} else if err := v.DB.DropSlot(ctx, v.Config.Postgres.Slot); err != nil {
		return err
	} else if err := snapshot.Keep(ctx); err != nil {
		return err
	}
	allSent := plan.opts.sendsAll()
	sources := v.RenewedSources(conn.System.SystemID, allSent)
	err = v.Store().InTransaction(ctx, func(tx store.Store) error {
		if err := tx.Renew(ctx, seen, sources, start, !plan.NewSlot && sources.SystemID == v.Row.Sources.SystemID); err != nil {
			return err
		}
		switch {
		case allSent:
			return tx.SetBaseline(ctx, sources.Tables, store.NoBaseline)
		case plan.Gap == nil && plan.opts.Resend:
			return nil // --since has given nothing up
		case v.Row.Gap != nil && v.Row.Gap.BrokerLoss:
			return tx.SetBaseline(ctx, sources.Tables, store.AssumeRows) // most are still in Kafka, or were replayed
		}
		return tx.SetBaseline(ctx, sources.Tables, store.SkipRows)
	})
	if err != nil {
		return err
	}
	return snapshot.Drop(ctx)
}
