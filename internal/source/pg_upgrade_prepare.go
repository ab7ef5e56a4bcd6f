package source

import (
	"context"
	"errors"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// upgradePaddingBytes exceeds the WAL that sets one slot's checkpoint and commits, with full-page images.
const upgradePaddingBytes = 64 << 10

// PrepareUpgrade leaves every walpost slot of the database with no transaction to decode, which
// pg_upgrade requires, and returns their names. It handles all of them in one transaction,
// because any transaction of the database is pending for each of its slots.
//
// The checkpoint must cover the commit that stores it. So it is set beyond the end of the
// WAL, and a non-transactional message then fills the WAL up to it.
func (s Source) PrepareUpgrade(ctx context.Context) (names []string, err error) {
	v, err := s.Survey(ctx, nil)
	switch {
	case err != nil:
		return nil, err
	case v.Server.Major < 17:
		return nil, fault.New(fault.Usage, "pg_upgrade keeps replication slots only from Postgres 17 on, and this server is %d", v.Server.Major).
			Fix("follow \"From Postgres 16 or earlier\" in docs/pg-upgrade.md")
	case v.Access == store.Absent:
		return nil, fault.New(fault.Usage, "no relay has run in database %q", v.Server.Database).Fix("give the same --postgres as the relay")
	}
	if err := v.RequireWritable("prepare for pg_upgrade"); err != nil {
		return nil, err
	}
	systemID, err := s.readSystemID(ctx)
	if err != nil {
		return nil, err
	}
	var slots []*Survey
	var target replication.LSN
	err = s.DB.InTransaction(ctx, func(tx *replication.DB) (err error) {
		slots, target, err = v.storeUpgradeMarkers(ctx, tx, systemID)
		return err
	})
	if err != nil {
		return nil, err
	}
	// A checkpoint left ahead of its slot would let a later advance skip an event unnoticed.
	advancedCount := 0
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.Config.Postgres.Timeout)
		defer cancel()
		for _, slot := range slots[advancedCount:] {
			// An advance that returned an error may have taken effect.
			current, undoErr := s.DB.Slot(ctx, slot.Slot.Name)
			if current != nil {
				undoErr = slot.Store().SetCheckpoint(ctx, max(slot.Row.Delivered, min(current.Confirmed, target)))
			}
			err = errors.Join(err, undoErr)
		}
	}()
	if err := postgres.FlushWAL(ctx, s.DB, len(slots)*upgradePaddingBytes); err != nil {
		return nil, err
	}
	for _, slot := range slots {
		// A transaction may have committed since the first check.
		if err := slot.checkDrained(ctx); err != nil {
			return nil, err
		}
		if err := postgres.AdvanceSlot(ctx, s.DB, slot.Slot.Name, target); err != nil {
			return nil, err
		}
		names = append(names, slot.Slot.Name)
		advancedCount++
	}
	return names, nil
}

func (s Source) readSystemID(ctx context.Context) (string, error) {
	conn, err := s.DB.Connect(ctx)
	if err != nil {
		return "", err
	}
	conn.Close()
	return conn.System.SystemID, nil
}

// storeUpgradeMarkers checks each slot after tx has its id, so the checks cover every earlier transaction.
func (v *Survey) storeUpgradeMarkers(ctx context.Context, tx *replication.DB, systemID string) (slots []*Survey, target replication.LSN, err error) {
	xid, earlierRunning, err := postgres.AssignXID(ctx, tx)
	if err != nil {
		return nil, 0, err
	}
	if earlierRunning {
		return nil, 0, fault.New(fault.Setup, "a transaction that has written is still open in this cluster").
			Fix("stop every writer; pg_stat_activity.backend_xid and pg_prepared_xacts show them. Then run this again")
	}
	if err := postgres.FlushWAL(ctx, v.DB, 0); err != nil {
		return nil, 0, err
	}
	if slots, err = v.surveyDrainedSlots(ctx, systemID); err != nil {
		return nil, 0, err
	}
	stores := make([]store.Store, len(slots))
	for i, slot := range slots {
		stores[i] = store.Store{DB: tx, Slot: slot.Slot.Name, Format: v.Format}
		if err := stores[i].SetUpgradeMarker(ctx, store.UpgradeMarker{XID: xid, ServerMajor: v.Server.Major}); err != nil {
			return nil, 0, err
		}
	}
	horizon, err := tx.Horizon(ctx)
	if err != nil {
		return nil, 0, err
	}
	target = horizon.LSN + replication.LSN(len(slots)*upgradePaddingBytes)
	for _, slotStore := range stores {
		if err := slotStore.SetCheckpoint(ctx, target); err != nil {
			return nil, 0, err
		}
	}
	return slots, target, nil
}

// surveyDrainedSlots fails unless every slot that is not polled is unused, and has no gap and no undelivered event.
func (v *Survey) surveyDrainedSlots(ctx context.Context, systemID string) (slots []*Survey, err error) {
	names, err := v.Store().ListSlots(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		slot, err := v.SurveyPeer(ctx, name)
		if err != nil {
			return nil, err
		}
		switch gap := slot.Gap(systemID); {
		case slot.Row.Sources.Stage == store.Polling:
			continue
		case gap != nil:
			return nil, fault.New(fault.Setup, "slot %q has a %w", name, gap.Fault()).Fix("%s", gap.Fault().Remedy)
		case slot.Row.Sources.Stage != store.Streaming:
			return nil, fault.New(fault.Setup, "slot %q has not finished its first start", name).Fix(drainRemedy)
		case slot.Slot.ActivePID != 0:
			return nil, fault.New(fault.Setup, "slot %q is held by backend %d (%s)", name, slot.Slot.ActivePID, slot.Slot.Holder).
				Fix("stop every relay, including standbys, then run this again")
		}
		if err := slot.checkDrained(ctx); err != nil {
			return nil, err
		}
		slots = append(slots, slot)
	}
	if len(slots) == 0 {
		return nil, fault.New(fault.Usage, "database %q has no walpost slot", v.Server.Database).Fix("run pg_upgrade without this step: polling needs none")
	}
	return slots, nil
}

const drainRemedy = "stop every writer, run the slot's relay until it has delivered everything, stop it, then run this again"

func (v *Survey) checkDrained(ctx context.Context) error {
	pending, err := postgres.MayHavePendingEvents(ctx, v.DB, v.Slot.Name, v.Config.Postgres.Publication)
	if pending {
		return fault.New(fault.Setup, "slot %q has inserts or messages that its relay has not confirmed", v.Slot.Name).Fix(drainRemedy)
	}
	return err
}
