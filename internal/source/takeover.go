package source

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/retry"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// Takeover replaces a Debezium slot that walpost cannot inherit by one that overlaps
// it. Events before the new slot's start stay Debezium's to deliver. It drops no slot.
type Takeover struct {
	// Old is Debezium's slot, as last read.
	Old *replication.Slot
	// Start is where the new slot begins, once Prepare has returned.
	Start replication.LSN

	// source is the connector on the new slot.
	source Source
}

// NewTakeover finds the connector's slot, and changes nothing. An empty publication is named
// after newSlot, as it will be by the relay that reads newSlot.
func (s Source) NewTakeover(ctx context.Context, newSlot, publication string) (*Takeover, error) {
	v, err := s.Survey(ctx, nil)
	switch {
	case err != nil:
		return nil, err
	case v.Slot == nil || v.Slot.Database != v.Server.Database:
		return nil, fault.New(fault.Usage, "database %q has no slot %q to take over from", v.Server.Database, s.Config.Postgres.Slot).
			Fix("correct slot.name or the database. If Debezium dropped it on stopping, events since then are only in the table: " +
				"`walpost run --new-slot --backfill all` sends every row again")
	case v.Slot.Invalid != "":
		return nil, fault.New(fault.Setup, "Postgres invalidated slot %q (%s), so Debezium has missed events", v.Slot.Name, v.Slot.Invalid).
			Fix("`walpost run --slot %s --new-slot --backfill all` sends every row in the table again", newSlot)
	}
	conf := *s.Config
	conf.Postgres.Slot, conf.Postgres.Publication = newSlot, publication
	s.Config = &conf
	return &Takeover{Old: v.Slot, source: s}, conf.Validate()
}

// Needed is false if walpost can wait for Debezium's own slot instead.
func (t *Takeover) Needed() bool {
	return t.Old.Plugin != "pgoutput" || t.source.Debezium.Capture.DropSlotOnStop
}

// Prepare makes the publication and then the new slot, unless an earlier run has.
// It tells report of each step.
func (t *Takeover) Prepare(ctx context.Context, report func(format string, args ...any)) error {
	conn, err := t.source.DB.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	v, done, err := t.source.Apply(ctx, func(v *Survey) ([]string, error) {
		if err := t.check(ctx, v, conn.System.SystemID); err != nil {
			return nil, err
		}
		return v.SetupSQL()
	})
	if err != nil {
		return err
	}
	for _, line := range Summarise(done) {
		report("Ran: %s", line)
	}
	if v.Slot == nil {
		report("Creating slot %q; this waits for the transactions now open.", v.Config.Postgres.Slot)
		if err := v.createOverlap(ctx, conn); err != nil {
			return err
		}
	}
	slot, err := t.newSlot(ctx)
	if err == nil {
		t.Start = slot.Confirmed
	}
	return err
}

func (t *Takeover) check(ctx context.Context, v *Survey, systemID string) error {
	name := v.Config.Postgres.Slot
	// Nothing tells whether a slot that walpost did not record is older than the publication.
	if name == t.Old.Name || v.Slot != nil && v.Row == nil {
		return fault.New(fault.Usage, "slot %q already exists, and no takeover made it", name).Fix("name the new slot with --to")
	}
	if err := cmp.Or(v.CheckOwnership(ctx), v.CheckTables(ctx)); err != nil {
		return err
	}
	if gap := v.Gap(systemID); gap != nil {
		return fault.New(fault.Setup, "slot %q cannot be used again: %s", name, gap.Cause).Fix("name another new slot with --to")
	}
	if seesAll := t.Old.Plugin != "pgoutput" || v.Publication != nil && v.Publication.AllTables; seesAll && v.Debezium.Capture.Includes("walpost", "slots") {
		return fault.New(fault.Usage, "the connector captures every table, so a row in the walpost schema would stop its router").
			Fix("first set table.include.list, in the running connector and in its file")
	}
	if v.Publication != nil {
		return v.CheckPublication()
	}
	return nil
}

// createOverlap goes through the setup slot, as a first start does, so that a relay
// started meanwhile waits for the row.
func (v *Survey) createOverlap(ctx context.Context, conn *replication.Conn) error {
	if err := cmp.Or(v.RequireWritable("create a slot"), v.CheckPublication()); err != nil {
		return err
	}
	snapshot, err := conn.Snapshot(ctx, v.Config.Postgres.Slot)
	if errors.Is(err, replication.ErrSlotBusy) {
		return fault.New(fault.Setup, "another process is creating slot %q", v.Config.Postgres.Slot).Fix("let it finish, and run this again")
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), v.Config.Postgres.Timeout)
	defer cancel()
	if err := snapshot.Release(ctx); err != nil {
		return err
	}
	// The row goes first, or an interruption could leave a slot that looks like someone
	// else's. Its empty backfill lets a relay finish the first start without sending a row.
	sources := v.Sources(conn.System.SystemID)
	sources.Stage, sources.Backfill = store.Starting, &store.Backfill{}
	if err := v.Store().Create(ctx, sources, snapshot.Start); err != nil {
		return err
	}
	if err := snapshot.Keep(ctx); err != nil {
		return err
	}
	sources.Stage, sources.Backfill = store.Streaming, nil
	if err := v.FinishFirstStart(ctx, sources, 0, store.SkipRows); err != nil {
		return err
	}
	return snapshot.Drop(ctx)
}

func (t *Takeover) newSlot(ctx context.Context) (*replication.Slot, error) {
	name := t.source.Config.Postgres.Slot
	slot, err := t.source.DB.Slot(ctx, name)
	if err == nil && (slot == nil || slot.Invalid != "") {
		err = fault.New(fault.Setup, "the new slot %q was dropped or invalidated", name).Fix("keep Debezium running, and start again with another --to")
	}
	return slot, err
}

// AwaitOverlap returns once Debezium has confirmed all that precedes the new slot.
func (t *Takeover) AwaitOverlap(ctx context.Context) error {
	for t.Old.Confirmed < t.Start {
		if err := retry.Sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
		old, err := t.source.DB.Slot(ctx, t.Old.Name)
		if err != nil {
			return err
		}
		if old == nil || old.Invalid != "" {
			return fault.New(fault.Setup, "Debezium's slot %q was lost at %s, so events from there to %s may be in neither slot", t.Old.Name, t.Old.Confirmed, t.Start).
				Fix("run walpost with --slot %s, and send the rows of that time again with `walpost replay`", t.source.Config.Postgres.Slot)
		}
		t.Old = old
	}
	_, err := t.newSlot(ctx)
	return err
}
