package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// ErrForeignSlot marks a slot that carries other events than this relay's. Reading
// it would confirm them unsent, and waiting for it would hide the mistake.
var ErrForeignSlot = errors.New("is not this relay's")

const (
	ownSlot      = "slot names are server-wide; give this relay its own with --slot"
	changeTables = ownSlot + ". To change this slot's sources on purpose, stop its relays and run `walpost init --update-sources` with the new config"
)

func (v *Survey) foreign(format string, args ...any) *fault.Error {
	return fault.New(fault.Usage, "slot %q %w: %s", v.Config.Postgres.Slot, ErrForeignSlot, fmt.Sprintf(format, args...))
}

// CheckSlot fails if the slot is in another database or has another plugin.
func (v *Survey) CheckSlot() error {
	switch {
	case v.Slot == nil:
		return nil
	case v.Slot.Plugin == "":
		return v.foreign("it is a physical slot").Fix(ownSlot)
	case v.Slot.Database != v.Server.Database:
		return v.foreign("it belongs to database %q, not %q", v.Slot.Database, v.Server.Database).Fix(ownSlot)
	case v.Slot.Plugin != "pgoutput" && v.Debezium != nil:
		return v.foreign("it uses plugin %q, and walpost reads only pgoutput", v.Slot.Plugin).Fix(takeover)
	case v.Slot.Plugin != "pgoutput":
		return v.foreign("it uses plugin %q, not pgoutput", v.Slot.Plugin).Fix(ownSlot)
	}
	return nil
}

// CheckOwnership is CheckSlot, and also fails if the slot was set up for other sources.
func (v *Survey) CheckOwnership(ctx context.Context) error {
	if err := v.CheckSlot(); err != nil {
		return err
	}
	if v.Row == nil {
		return v.checkAdoptable(ctx)
	}
	recorded := v.Row.Sources
	var theirs, ours []string
	for _, t := range recorded.Tables {
		theirs = append(theirs, t.Name)
	}
	shared := 0
	for _, o := range v.Outboxes {
		if ours = append(ours, o.Config.Name); o.Recorded != nil {
			shared++
		}
	}
	switch {
	// A connector's pattern may come to match more tables, as it may in Debezium.
	case shared < len(theirs), shared < len(ours) && v.Debezium == nil:
		return v.foreign("it carries tables %v, not %v", theirs, ours).Fix(changeTables)
	case recorded.Publication != v.Config.Postgres.Publication:
		return v.foreign("it reads publication %q, not %q", recorded.Publication, v.Config.Postgres.Publication).Fix(ownSlot)
	case recorded.Prefix != v.Config.Messages.Prefix:
		return v.foreign("its message prefix is %q, not %q", recorded.Prefix, v.Config.Messages.Prefix).Fix(changeTables)
	}
	return nil
}

// checkAdoptable judges a slot without a row by the tables that its publication lists.
func (v *Survey) checkAdoptable(ctx context.Context) error {
	// A connector's config names its slot, so the slot is its own whatever else is published.
	if v.Slot == nil || v.Publication == nil || v.Debezium != nil {
		return nil
	}
	listed, err := v.DB.ListedTables(ctx, v.Publication)
	if err != nil {
		return err
	}
	for _, oid := range listed {
		if slices.ContainsFunc(v.Outboxes, func(o Outbox) bool { return o.Table == nil || o.Table.OID == oid }) {
			continue
		}
		other, err := v.DB.Table(ctx, oid)
		if other == nil {
			return err
		}
		return v.foreign("publication %q also carries table %s", v.Publication.Name, other).Fix(changeTables)
	}
	return nil
}

// Intruders reports a holder of the slot that is no relay. Any application_name may be a
// relay's, but a relay that can write also says in the slot's row that it has taken over.
func (v *Survey) Intruders() []error {
	if v.Slot == nil || v.Slot.ActivePID == 0 || v.Debezium != nil || HeldByDebezium(v.Slot) {
		return nil
	}
	name, announced := v.Slot.Holder, v.Row != nil && v.Row.Holder != ""
	if v.State("").IsHeldByRelay() || announced && name != "pg_recvlogical" {
		return nil
	}
	return []error{fault.New(fault.Setup, "slot %q is held by pid %d (%q), which is not a walpost relay", v.Slot.Name, v.Slot.ActivePID, name).
		Fix("stop that consumer, or give this relay its own slot with --slot")}
}

// CheckTables fails unless every outbox exists, is logged, and fits its mapping.
func (v *Survey) CheckTables(ctx context.Context) error {
	for _, o := range v.Outboxes {
		if o.Table == nil {
			return v.DB.MissingTable(ctx, o.Config.Name)
		}
		if err := o.Table.CheckLogged(); err != nil && v.Config.Source != config.SourcePoll {
			return err
		}
	}
	return v.CheckMappings(ctx)
}

// CheckMappings fails unless every outbox that exists fits its mapping and the delivery mode.
func (v *Survey) CheckMappings(ctx context.Context) error {
	if err := v.CheckPartitionKeys(ctx); err != nil {
		return err
	}
	for _, table := range v.Tables() {
		if _, err := v.Builder(&table.Relation).Bind(ctx, &table.Relation); err != nil {
			return err
		}
	}
	if builder := v.Builder(decoder.Messages); builder != nil {
		_, err := builder.Bind(ctx, decoder.Messages)
		return err
	}
	if len(v.Outboxes) == 0 {
		return fault.New(fault.Usage, "the connector captures no table of database %q that publication %q sends", v.Server.Database, v.Config.Postgres.Publication).
			Fix("correct table.include.list, which must match SCHEMA.TABLE whole, or publication.name")
	}
	return nil
}

// CheckPublication fails unless the publication sends every insert of every outbox.
func (v *Survey) CheckPublication() error {
	if v.Publication == nil {
		f := fault.New(fault.Usage, "publication %q does not exist", v.Config.Postgres.Publication)
		if v.Slot == nil {
			return f.Fix("create it with `walpost init`")
		}
		return f.Fix("name the publication of slot %q in postgres.publication. Creating it now would not help, since a slot reads "+
			"the catalog as it was: if there is none, run `walpost drop` and then `walpost recover --resend`", v.Slot.Name)
	}
	for _, o := range v.Outboxes {
		if o.Table == nil {
			continue
		}
		if err := v.Publication.Check(o.Table, o.Membership); err != nil {
			return err
		}
	}
	return nil
}
