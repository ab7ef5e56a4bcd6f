package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
	"github.com/walpost/walpost/replication"
)

// ErrStreamed marks a poller whose outbox is, or is about to be, read from the WAL.
var ErrStreamed = errors.New("is read from the WAL, which marks no rows")

// Polled reports whether the slot's name stands for a group of pollers.
func (v *Survey) Polled() bool { return v.Row != nil && v.Row.Sources.Stage == store.Polling }

// Slotless reports whether there is rightly no slot.
func (v *Survey) Slotless() bool {
	return v.Polled() || v.Row == nil && v.Config.Source == config.SourcePoll
}

// pollingSQL adds to the standard outbox what polling needs.
func pollingSQL(table string) []string {
	return []string{
		"ALTER TABLE " + table + " ADD seq bigint GENERATED ALWAYS AS IDENTITY, ADD published_at timestamptz",
		"CREATE INDEX ON " + table + " (seq) WHERE published_at IS NULL",
	}
}

// unsentTest is what follows the mark's name in the condition for rows not yet sent.
func unsentTest(mark *decoder.Column) string {
	if mark.Type == pgtype.BoolOID {
		return "IS NOT TRUE"
	}
	return "IS NULL"
}

func unsent(mark *decoder.Column) string {
	return replication.Quote(mark.Name) + " " + unsentTest(mark)
}

// Queue describes an outbox that has passed CheckPolling.
func (v *Survey) Queue(o Outbox) replication.Queue {
	hints := v.Hints(o)
	q := replication.Queue{
		Rows: v.AllRows(o), Mark: replication.Quote(hints.Mark.Name), Sent: "now()",
		ID: replication.Quote(hints.ID.Name) + "::text", Time: "NULL::timestamptz",
	}
	if q.Where = unsent(hints.Mark); hints.Mark.Type == pgtype.BoolOID {
		q.Sent = "true"
	}
	var keys []string
	for _, key := range hints.Keys {
		keys = append(keys, replication.Quote(key.Name)+"::text")
	}
	q.Key = "coalesce(" + strings.Join(append(keys, "''"), ", ") + ")"
	if hints.Time != nil {
		q.Lead, q.Time = replication.Quote(hints.Time.Name), formatInstant(hints)
	}
	if serial := v.serial(o); serial != "" {
		q.Lead, q.OrderBy = serial, serial
	}
	return q
}

// serial returns the quoted name of the integer column that orders polled rows, or "".
// It is drawn at the insert, after the application has locked the aggregate; now() is
// from before that, and so can put an aggregate's events the wrong way round.
func (v *Survey) serial(o Outbox) string {
	hints := v.Hints(o)
	if column := cmp.Or(hints.Serial, hints.Sequence); column != nil {
		return replication.Quote(column.Name)
	}
	return ""
}

// markName returns the name that picks the mark among several candidates, or "".
func (v *Survey) markName(o Outbox) string {
	if o.Recorded == nil {
		return v.Config.Poll.Mark
	}
	return cmp.Or(v.Config.Poll.Mark, o.Recorded.Mark)
}

// Sent returns the proof of delivery of polled rows, or nil if the WAL is the source.
func (v *Survey) Sent() Sent {
	if !v.Slotless() {
		return nil
	}
	return func(o Outbox) string {
		if mark := v.Hints(o).Mark; mark != nil {
			return "NOT (" + unsent(mark) + ")"
		}
		return "false"
	}
}

// CheckPolling fails unless the outboxes can be polled, and returns advice on their indexes.
func (v *Survey) CheckPolling(ctx context.Context) (advice []error, err error) {
	if v.Debezium != nil {
		return nil, fault.New(fault.Usage, "a Debezium config needs source: wal").Fix("remove source: poll")
	}
	if !v.Polled() && (v.Row != nil || v.Slot != nil) {
		return nil, fault.New(fault.Usage, "the outbox of slot %q %w, so polling would send them again", v.Config.Postgres.Slot, ErrStreamed).
			Fix("set source: wal. To go back to polling: stop the relays, mark the delivered rows, run `walpost drop`, and poll under another --slot")
	}
	if err := cmp.Or(v.CheckOwnership(ctx), v.CheckTables(ctx)); err != nil {
		return nil, err
	}
	if pooled, _ := v.DB.Pooled(ctx); pooled {
		return nil, fault.New(fault.Setup, "a pooler or proxy answers for Postgres, and pollers share the work by locks that last a session").
			Fix("give --postgres the database's own host and port")
	}
	for _, o := range v.Outboxes {
		indexed, err := v.checkMark(ctx, o)
		if err != nil {
			return nil, err
		}
		if q := v.Queue(o); !indexed {
			advice = append(advice, fault.New(fault.Setup, "table %s has no partial index of its unsent rows, so each poll reads all of it", o.Table).
				Fix("CREATE INDEX CONCURRENTLY ON %s (%s) WHERE %s;", o.Table.SQL(), cmp.Or(q.Lead, q.Mark), q.Where))
		}
	}
	return advice, nil
}

func (v *Survey) checkMark(ctx context.Context, o Outbox) (indexed bool, err error) {
	hints, table := v.Hints(o), o.Table.SQL()
	mark := hints.Mark
	switch {
	case len(hints.Marks) > 0 && mark == nil, len(hints.Marks) > 1 && v.markName(o) == "":
		var names []string
		for _, c := range hints.Marks {
			names = append(names, c.Name)
		}
		return false, fault.New(fault.Usage, "the columns of %s that could be the mark are %q", o.Table, names).Fix("name the one that means sent in poll.mark")
	case mark == nil:
		return false, fault.New(fault.Usage, "polling needs a boolean or timestamp column in %s whose name starts with published, processed, sent or delivered, "+
			"and which is unset in a new row", o.Table).
			Fix("ALTER TABLE %s ADD published_at timestamptz; then set it on the rows that must not be sent", table)
	case o.Recorded != nil && o.Recorded.Mark != mark.Name:
		return false, fault.New(fault.Usage, "the pollers of %s have been marking %q, not %q", o.Table, o.Recorded.Mark, mark.Name).
			Fix("copy the marks over, then run `walpost init --update-sources`")
	}
	column, err := v.DB.MarkColumn(ctx, o.Table, mark.Name, unsentTest(mark))
	switch name := replication.Quote(mark.Name); {
	case err != nil:
		return false, fmt.Errorf("look at column %s of %s: %w", name, o.Table, err)
	case !column.Updatable:
		return false, fault.New(fault.Setup, "role %q cannot read and mark the rows of %s", v.Server.Role, o.Table).
			Fix("GRANT SELECT, UPDATE (%s) ON %s TO %s;", name, table, replication.Quote(v.Server.Role))
	}
	return column.Indexed, nil
}

// sighting is when a queue's first row was first seen there, for rows without a time.
type sighting struct {
	id string
	at time.Time
}

// oldestUnsent is Oldest for polled outboxes.
func (m *LagMeter) oldestUnsent(ctx context.Context, v *Survey) (oldest time.Time, err error) {
	if m.heads == nil {
		m.heads = map[uint32]sighting{}
	}
	for _, o := range v.Outboxes {
		if o.Table == nil || v.Hints(o).Mark == nil || v.Hints(o).ID == nil {
			return time.Time{}, errors.New("an outbox is missing, or cannot be polled")
		}
		head, err := v.DB.Head(ctx, v.Queue(o))
		if err != nil {
			return time.Time{}, err
		}
		if head == nil {
			continue
		}
		if seen, ok := m.heads[o.Table.OID]; !ok || seen.id != head.ID {
			m.heads[o.Table.OID] = sighting{head.ID, v.Server.Now}
		}
		at := m.heads[o.Table.OID].at
		if head.Time != nil && head.Time.Before(at) {
			at = *head.Time
		}
		if oldest.IsZero() || at.Before(oldest) {
			oldest = at
		}
	}
	return oldest, nil
}
