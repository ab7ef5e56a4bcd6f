package cleanup

import (
	"context"
	"math"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/source"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// reader is another slot that may still need rows.
type reader struct {
	name      string
	confirmed replication.LSN
	active    bool
	// known is set for walpost's own slots; tables then lists theirs, with all partitions.
	known  bool
	tables []uint32
	// trouble is why it may need any row, whatever its position.
	trouble error
}

// findSlowestReader returns the reader of the table with the lowest position, which is the
// highest possible one if there is no reader, or the trouble of any of them.
func findSlowestReader(readers []reader, t *replication.Table) (reader, error) {
	slowest := reader{confirmed: math.MaxUint64}
	for _, r := range readers {
		switch {
		case !r.reads(t):
		case r.trouble != nil:
			return r, r.trouble
		case r.confirmed < slowest.confirmed:
			slowest = r
		}
	}
	return slowest, nil
}

// explainWait returns an error if r holds back the expired rows up to lsn. A running walpost
// relay reports its own lag, and an idle one trails the WAL a little.
func (r *reader) explainWait(lsn replication.LSN) error {
	if r.confirmed > lsn || r.known && r.active {
		return nil
	}
	return fault.New(fault.Outage, "slot %q has yet to confirm its newer rows", r.name).
		Fix("let its reader catch up, or drop the slot if it is abandoned")
}

// reads errs towards yes: Postgres does not record which publication a slot is read with.
func (r *reader) reads(t *replication.Table) bool {
	return !r.known || slices.ContainsFunc(r.tables, func(oid uint32) bool { return oid == t.OID || slices.Contains(t.Partitions, oid) })
}

// setupSlot matches the names that replication.SetupSlot gives.
var setupSlot = regexp.MustCompile(`_setup_[0-9a-f]{8}$`)

// findReaders returns the other slots of the database.
func (v *view) findReaders(ctx context.Context, systemID string) ([]reader, error) {
	// Slots before their rows: a first start writes its row while it still has its setup slot.
	found, err := logicalSlots(ctx, v.DB)
	if err != nil {
		return nil, err
	}
	names, err := v.Store().ListSlots(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if found = slices.DeleteFunc(found, func(r reader) bool { return r.name == name }); name == v.Config.Postgres.Slot {
			continue
		}
		theirs, err := v.SurveyPeer(ctx, name)
		if err != nil {
			return nil, err
		}
		found = append(found, peerReader(name, theirs, systemID))
	}
	return found, nil
}

// logicalSlots leaves out the temporary slots that only look, such as those of walpost tail.
func logicalSlots(ctx context.Context, db *replication.DB) (found []reader, err error) {
	var r reader
	var temporary bool
	rows, _ := db.Query(ctx, `
		SELECT slot_name, coalesce(confirmed_flush_lsn, '0/0')::text, temporary FROM pg_replication_slots WHERE database = current_database()`)
	_, err = pgx.ForEachRow(rows, []any{&r.name, &r.confirmed, &temporary}, func() error {
		if !temporary {
			found = append(found, r)
		} else if setupSlot.MatchString(r.name) {
			found = append(found, reader{name: r.name, trouble: backfillFault(r.name)})
		}
		return nil
	})
	return found, err
}

func backfillFault(slot string) error {
	return fault.New(fault.Outage, "slot %q is in a first start or a recovery, which may need any row", slot).Fix("let it finish")
}

func peerReader(name string, theirs *source.Survey, systemID string) reader {
	sources := theirs.Row.Sources
	// A Debezium config that matches only partitions records no table.
	r := reader{name: name, known: len(sources.Tables) > 0 || sources.Prefix != ""}
	for _, t := range sources.Tables {
		r.tables = append(r.tables, t.OID)
	}
	for _, t := range theirs.Tables() {
		r.tables = append(append(r.tables, t.OID), t.Partitions...)
	}
	if theirs.Slot != nil {
		r.confirmed, r.active = theirs.Slot.Confirmed, theirs.Slot.ActivePID != 0
	}
	switch gap := theirs.Gap(systemID); {
	case sources.Stage == store.Polling:
		r.trouble = fault.New(fault.Setup, "the relays named %q poll it too, and only they can tell which rows they have sent", name).
			Fix("set cleanup.retain on them instead, or if they are retired: DELETE FROM walpost.slots WHERE slot = %s;", replication.Literal(name))
	case gap != nil:
		r.trouble = fault.New(fault.Setup, "slot %q reads it too and has a gap: %s", name, gap.Cause).
			Fix("with that slot's config, run `walpost recover --slot %[1]s --resend` or `walpost recover --slot %[1]s --accept-gap`, "+
				"or if that slot is retired: DELETE FROM walpost.slots WHERE slot = %[2]s;", name, replication.Literal(name))
	case sources.Stage != store.Streaming:
		r.trouble = backfillFault(name)
	}
	return r
}
