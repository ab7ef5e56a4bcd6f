package source

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/replication"
)

// Hints returns the columns by which the outbox's rows are sorted and picked.
func (v *Survey) Hints(o Outbox) record.Hints {
	mapping := v.Config.MappingOf(o.Config)
	if v.Debezium != nil {
		router, columns := v.Debezium.Records.Router, &mapping.Columns
		columns.ID, columns.Key, columns.Payload = config.List{router.ID}, config.List{router.Key}, config.List{router.Payload}
		columns.Topic = config.List{router.Route}
		if router.Timestamp != "" {
			columns.Time = config.List{router.Timestamp}
		}
	}
	hints := record.HintsFor(&o.Table.Relation, mapping, v.pinMapping(o))
	// A column such as sent_time may be the event's own time. Taken for a mark, it would hide every row.
	hints.Mark, hints.Marks = nil, slices.DeleteFunc(hints.Marks, func(c decoder.Column) bool {
		return slices.Contains(o.Table.Preset, c.Name) || hints.Time != nil && c == *hints.Time
	})
	name := config.Fold(v.markName(o))
	if i := slices.IndexFunc(hints.Marks, func(c decoder.Column) bool { return name == "" || config.Fold(c.Name) == name }); i >= 0 {
		hints.Mark = &hints.Marks[i]
	}
	return hints
}

// AllRows selects every row of the outbox, as near to commit order as a table can tell.
func (v *Survey) AllRows(o Outbox) replication.Rows {
	hints := v.Hints(o)
	var order []string
	if hints.Time != nil {
		order = append(order, replication.Quote(hints.Time.Name))
	}
	if hints.Serial != nil {
		order = append(order, replication.Quote(hints.Serial.Name))
	} else {
		order = append(order, "age(xmin) DESC", "cmin::text::int8", "ctid")
	}
	return replication.Rows{Table: o.Table, OrderBy: strings.Join(order, ", ")}
}

// RowsSince selects the rows from a time on, and those without a time.
func (v *Survey) RowsSince(o Outbox, since time.Time) (replication.Rows, error) {
	return v.Select(o, Selection{Since: since})
}

// Sent returns an SQL condition, on the outbox's own columns, that holds for a row only
// once it is in Kafka or the dead-letter table. A relay without a slot has one.
type Sent func(Outbox) string

// Selection picks kept rows. A row must match each field that is set.
type Selection struct {
	// Since is inclusive and Until is not. A row without a time matches both. So does
	// a row whose time has no zone, if it matches in any zone that it may be in.
	Since, Until    time.Time
	IDs, Aggregates []string
	// Topics is for Wants, since only a built record has one.
	Topics []string
}

// Wants reports whether the topic is among the selected.
func (s Selection) Wants(topic string) bool {
	return len(s.Topics) == 0 || slices.Contains(s.Topics, topic)
}

// Select returns the selected rows of the outbox, of any topic, in the order of AllRows.
func (v *Survey) Select(o Outbox, s Selection) (replication.Rows, error) {
	rows, hints := v.AllRows(o), v.Hints(o)
	lacks := func(part, key string) error {
		return fault.New(fault.Usage, "table %s has no %s column to compare with", o.Table, part).
			Fix("name one in mapping.columns.%s, or leave the %s out", key, part)
	}
	orUndated := func(operator string, at time.Time) string {
		return "(" + replication.Quote(hints.Time.Name) + " IS NULL OR " + formatTimeBound(hints, operator, at) + ")"
	}
	var where []string
	switch {
	case hints.Time == nil && (!s.Since.IsZero() || !s.Until.IsZero()):
		return rows, lacks("time", "time")
	case hints.ID == nil && len(s.IDs) > 0:
		return rows, lacks("id", "id")
	case hints.Aggregate == nil && len(s.Aggregates) > 0:
		return rows, lacks("aggregate", "key")
	}
	if !s.Since.IsZero() {
		where = append(where, orUndated(">=", s.Since))
	}
	if !s.Until.IsZero() {
		where = append(where, orUndated("<", s.Until))
	}
	if len(s.IDs) > 0 {
		where = append(where, among(hints.ID, s.IDs))
	}
	if len(s.Aggregates) > 0 {
		where = append(where, among(hints.Aggregate, s.Aggregates))
	}
	rows.Where = strings.Join(where, " AND ")
	return rows, nil
}

// SelectAll is Select for each outbox, all of which must exist and fit their mappings.
func (v *Survey) SelectAll(ctx context.Context, s Selection) (sets []replication.Rows, err error) {
	if err := v.CheckTables(ctx); err != nil {
		return nil, err
	}
	for _, o := range v.Outboxes {
		rows, err := v.Select(o, s)
		if err != nil {
			return nil, err
		}
		sets = append(sets, rows)
	}
	return sets, nil
}

// among compares as text, so that a value of the wrong type matches nothing instead of failing.
func among(column *decoder.Column, values []string) string {
	literals := make([]string, len(values))
	for i, value := range values {
		if column.Type == pgtype.UUIDOID {
			value = strings.ToLower(value)
		}
		literals[i] = replication.Literal(value)
	}
	return replication.Quote(column.Name) + "::text IN (" + strings.Join(literals, ", ") + ")"
}

// Waiting decides which rows to send at the first start, and whether that is all of
// them. It changes nothing, and fails where either choice could do harm.
func (v *Survey) Waiting(ctx context.Context) (send []replication.Rows, all bool, err error) {
	if v.Config.Backfill.Mode == config.BackfillNone {
		return nil, false, nil
	}
	all = true
	for _, o := range v.Outboxes {
		rows, err := v.waitingIn(ctx, o)
		if err != nil {
			return nil, false, err
		}
		send, all = append(send, rows), all && rows.Where == ""
	}
	return send, all, nil
}

func (v *Survey) waitingIn(ctx context.Context, o Outbox) (replication.Rows, error) {
	rows, backfill := v.AllRows(o), v.Config.Backfill
	occupied, err := v.DB.Any(ctx, rows)
	if err != nil || backfill.Mode == config.BackfillAll {
		return rows, err
	}
	if backfill.Where != "" {
		rows.Where = backfill.Where
		_, err := v.DB.Any(ctx, rows) // a wrong condition must fail before anything is created
		return rows, err
	}
	mark := v.Hints(o).Mark
	if mark != nil {
		rows.Where = unsent(mark)
	}
	if !occupied || v.Polled() && mark != nil {
		return rows, nil
	}
	other, err := v.DB.OtherReader(ctx, o.Table, v.Config.Postgres.Publication)
	why := "no column marks the sent ones"
	switch {
	case err != nil:
		return rows, err
	case other != "":
		why = fmt.Sprintf("slot %q may have been publishing them", other)
	case mark != nil:
		return rows, nil
	}
	return rows, fault.New(fault.Usage, "table %s already holds rows, and %s: sending them could repeat old events, and skipping them could lose some", o.Table, why).
		Fix("start with --backfill all or --backfill none, or pick the unsent rows with backfill.where in the config")
}
