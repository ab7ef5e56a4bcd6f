package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

func (a *app) dropCommand() *cobra.Command {
	return a.job(a.asks(&cobra.Command{
		Use:   "drop",
		Short: "Drop the slot: the emergency exit when WAL fills the disk, and the way to uninstall",
		Long: `Drop the slot, even while a relay holds it, and record the gap.

Postgres frees the WAL at its next checkpoint. Events not yet delivered are given up;
walpost recover --resend can send those whose rows are still in the table.`,
		Example: "  walpost drop --postgres postgres://app@db/shop",
	}), a.drop)
}

func (a *app) drop(ctx context.Context, _ []string) error {
	v, err := a.source.Survey(ctx, nil)
	if err != nil {
		return err
	}
	name := v.Config.Postgres.Slot
	if v.Slot == nil {
		say("Slot %q does not exist; nothing to drop.", name)
		return nil
	}
	if err := v.CheckSlot(); err != nil {
		return err
	}
	say("Slot %q in database %q", name, v.Slot.Database)
	if v.Row != nil {
		for _, table := range v.Row.Sources.Tables {
			say("  carries  %s", table.Name)
		}
	}
	say("  frees    %s of WAL, at the next checkpoint", humanize.Bytes(uint64(v.Slot.RetainedBytes)))
	say("  gives up the events in %s of WAL not yet confirmed, and all that commit until `walpost recover`", humanize.Bytes(uint64(v.Slot.LagBytes)))
	if v.Slot.ActivePID != 0 {
		say("  ends     the connection of pid %d (%q), which holds it", v.Slot.ActivePID, v.Slot.Holder)
	}
	if err := a.confirm(ctx, fmt.Sprintf("Drop slot %q?", name)); err != nil {
		return err
	}
	// The drop comes first: on a full disk the write may fail, and a row without its
	// slot is a gap even unrecorded.
	for _, slot := range []string{name, replication.SetupSlot(name)} {
		if err := v.DB.DropSlot(ctx, slot); err != nil {
			return err
		}
	}
	a.recordDrop(ctx, v)
	say("Dropped. To relay again, run `walpost recover --resend` or `walpost recover --accept-gap`. To uninstall, stop the relays, and once no other slot uses them run:")
	say("  DROP PUBLICATION %s; DROP SCHEMA walpost CASCADE;", replication.Quote(v.Config.Postgres.Publication))
	return nil
}

func (a *app) recordDrop(ctx context.Context, v *source.Survey) {
	gap := v.NewGap(store.SlotLost, "slot %q was dropped with `walpost drop` at %s", v.Slot.Name, v.Slot.Confirmed)
	if _, err := v.RecordGap(ctx, gap); err != nil {
		a.log.Warn("the slot is dropped, but the gap could not be recorded", "error", err.Error())
	}
}
