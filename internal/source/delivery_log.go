package source

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/store"
)

// MigrationFault says that the schema is of an old format, and what to run.
func (v *Survey) MigrationFault() *fault.Error {
	return fault.New(fault.Setup, "the walpost schema has format %d, which has no delivery log, so cleanup removes nothing", v.Format).
		Fix("as the owner of schema walpost, run `walpost init`, or have a DBA run the SQL from `walpost init --print`; first upgrade every relay of this database")
}

// RequireLog fails unless the role can write the delivery log.
func (v *Survey) RequireLog(action string) error {
	if v.IsOutdated() {
		return v.MigrationFault()
	}
	return v.RequireWritable(action)
}

// LoggedTable returns how the delivery log identifies the rows of an outbox that exists.
func (v *Survey) LoggedTable(o Outbox) (store.LoggedTable, error) {
	hints := v.Hints(o)
	if hints.ID == nil {
		return store.LoggedTable{}, fault.New(fault.Usage, "table %s has no id column by which the delivery log could name its rows", o.Table).
			Fix("name one in mapping.columns.id")
	}
	table := store.LoggedTable{Store: v.Store(), Table: o.Table, ID: *hints.ID, Content: slices.Concat(hints.Route, hints.Keys)}
	for _, column := range []*decoder.Column{hints.Time, hints.Payload} {
		if column != nil {
			table.Content = append(table.Content, *column)
		}
	}
	if hints.Time != nil && (hints.Time.Type == pgtype.TimestamptzOID || hints.Time.Type == pgtype.Int8OID) {
		table.Time = hints.Time
	}
	return table, nil
}

// RowIdentifiers computes the delivery log's identity of the rows of any outbox and layout,
// for one goroutine at a time.
type RowIdentifiers struct {
	survey *Survey
	// byLayout holds nil for a layout whose rows the log cannot name.
	byLayout map[*decoder.Relation]*store.RowIdentifier
}

// NewRowIdentifiers returns the identifiers of the survey's outboxes.
func (v *Survey) NewRowIdentifiers() *RowIdentifiers {
	return &RowIdentifiers{survey: v, byLayout: map[*decoder.Relation]*store.RowIdentifier{}}
}

// Identify returns false if env is no row with an id. eventID is the id that its mapping gave it.
func (r *RowIdentifiers) Identify(env *decoder.Envelope, eventID []byte) (checkpoint.Row, bool) {
	identifier, known := r.byLayout[env.Relation]
	if !known {
		identifier = r.bind(env, eventID)
		r.byLayout[env.Relation] = identifier
	}
	if identifier == nil {
		return checkpoint.Row{}, false
	}
	return identifier.Identify(env)
}

func (r *RowIdentifiers) bind(env *decoder.Envelope, eventID []byte) *store.RowIdentifier {
	layout := env.Relation
	for _, o := range r.survey.Outboxes {
		if o.Table == nil || o.Table.OID != layout.OID && o.Table.String() != layout.String() && !slices.Contains(o.Table.Partitions, layout.OID) {
			continue
		}
		if table, err := r.survey.LoggedTable(o); err == nil {
			renamed := *env
			renamed.Relation = r.survey.renameToSurveyed(o, layout)
			return table.NewRowIdentifier(&renamed, eventID)
		}
	}
	return nil
}

// RowCounts returns the result of cleanup's last scan, or nil if there is none. A gap that
// stops the flow leaves no leader to scan, and makes the earlier result misleading.
func (v *Survey) RowCounts() *store.RowCounts {
	if v.Row == nil || v.Gap("").StopsFlow() {
		return nil
	}
	return v.Row.RowCounts
}
