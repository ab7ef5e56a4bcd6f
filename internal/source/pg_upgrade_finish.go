package source

import (
	"cmp"
	"context"
	"fmt"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/postgres"
	"github.com/walpost/walpost/internal/store"
)

// IsUpgraded reports whether the row has an upgrade marker from an earlier major version.
func (s State) IsUpgraded() bool {
	return s.Row != nil && s.Row.Sources.UpgradeMarker != nil && s.Row.Sources.UpgradeMarker.ServerMajor < s.Server.Major
}

// FinishUpgrade stores the system id, catalog and slot position of the cluster that pg_upgrade
// made, if no event can have been written since PrepareUpgrade. It reports whether it changed anything.
//
// The slot is no evidence: it may have been advanced or created by hand on either cluster.
func (s Source) FinishUpgrade(ctx context.Context) (changed bool, err error) {
	systemID, err := s.readSystemID(ctx)
	if err != nil {
		return false, err
	}
	// The survey precedes the checks, so a later change to the catalog or the slot is a new gap.
	v, err := s.Survey(ctx, nil)
	if err != nil {
		return false, err
	}
	if v.Access == store.Absent || v.Access == store.Writable && v.Row == nil {
		return false, fault.New(fault.Usage, "no relay has run on slot %q in database %q", v.Config.Postgres.Slot, v.Server.Database).
			Fix("give the same --postgres and --slot as the relay")
	}
	if err := cmp.Or(v.RequireWritable("finish the upgrade"), v.CheckOwnership(ctx)); err != nil {
		return false, err
	}
	if v.Polled() || v.Row.Sources.SystemID == systemID && v.Gap(systemID) == nil {
		return false, nil
	}
	oldNextXID, err := postgres.ReadOldClusterNextXID(ctx, s.DB)
	if err != nil {
		return false, err
	}
	if reason := findUpgradeObstacle(v.State(systemID), oldNextXID); reason != "" {
		return false, newUpgradeFault(reason)
	}
	if err := cmp.Or(v.CheckTables(ctx), v.CheckPublication()); err != nil {
		return false, err
	}
	for _, table := range v.Tables() {
		if written, err := postgres.HasWritesAfterUpgrade(ctx, s.DB, table, v.Row.Sources.UpgradeMarker.XID+1); err != nil {
			return false, err
		} else if written {
			return false, newUpgradeFault(fmt.Sprintf("table %s was written after pg_upgrade", table))
		}
	}
	err = v.Store().InTransaction(ctx, func(tx store.Store) error {
		return tx.Renew(ctx, v.Row, v.Sources(systemID), v.Slot.Confirmed, false)
	})
	return err == nil, err
}

// findUpgradeObstacle returns why the old cluster may have had an undelivered event or a gap, or "".
// oldNextXID is the result of postgres.ReadOldClusterNextXID. s.Row is not nil.
func findUpgradeObstacle(s State, oldNextXID uint32) string {
	if !s.IsUpgraded() {
		return "`walpost pg-upgrade prepare` did not run on an earlier major version"
	}
	laterCount := oldNextXID - uint32(s.Row.Sources.UpgradeMarker.XID+1)
	switch gap := s.Row.Gap; {
	case s.Slot == nil || s.Slot.Invalid != "":
		return fmt.Sprintf("slot %q is missing or invalid on this cluster", s.SlotName)
	case gap != nil && (gap.Kind != store.SystemChanged || gap.Reports > 0):
		return "another gap is recorded: " + gap.Cause
	case laterCount != 0:
		return fmt.Sprintf("the old cluster started up to %d transactions after `walpost pg-upgrade prepare`, or this cluster is not its upgrade", laterCount)
	}
	return ""
}

func newUpgradeFault(reason string) error {
	return fault.New(fault.Setup, "cannot prove that the upgrade missed no event: %s", reason).
		Fix("run `walpost verify --record`, then `walpost recover --resend --missing` to send the rows that Kafka lacks, " +
			"or `walpost recover --accept-gap` to go on without them")
}
