package record

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
)

// absent is the index of a part that has no column.
const absent = -1

// layout says which column feeds which part of a record.
type layout struct {
	id, payload, topic, aggregateType, eventType, time, headers int
	aggregateVersion, schemaVersion, timestamp, partition       int
	// keys are tried in order for each row.
	keys []int
}

// part is one thing that a record takes from a row.
type part struct {
	// key is the part's name under mapping.columns.
	key        string
	configured config.List
	usual      []string
	// types limits the column's type, where the part cannot take any.
	types    []uint32
	required bool
	// fixed is set for the parts that identify and route an event. Under the automatic
	// mapping they keep their pinned columns, or their lack of one, and losing one is an error.
	fixed bool
	// multiple is set if every candidate that exists is used, not only the first.
	multiple bool
	// unused is set if no record depends on the part, so that losing its column is no error.
	unused bool
}

func (p part) isFixed() bool { return p.fixed && p.configured == nil }

func (p part) isDisabled() bool { return p.configured != nil && len(p.configured) == 0 }

var (
	textTypes    = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID}
	timeTypes    = []uint32{pgtype.TimestamptzOID, pgtype.TimestampOID}
	integerTypes = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	jsonTypes    = append([]uint32{pgtype.JSONBOID, pgtype.JSONOID, pgtype.ByteaOID}, textTypes...)
	// A time may also be milliseconds since 1970, or RFC 3339 text.
	clockTypes = slices.Concat(timeTypes, []uint32{pgtype.Int8OID}, textTypes)
)

// untyped marks the members of a logical message, which fit any part.
const untyped = 0

func timePart(c config.Columns) part {
	return part{key: "time", configured: c.Time, usual: []string{"occurred_at", "created_at"}, types: clockTypes}
}

func timestampPart(c config.Columns) part {
	return part{key: "timestamp", configured: c.Timestamp, types: clockTypes}
}

func idPart(c config.Columns) part {
	return part{key: "id", configured: c.ID, usual: []string{"event_id", "id"}, required: true, fixed: true}
}

func payloadPart(c config.Columns) part {
	return part{key: "payload", configured: c.Payload, usual: []string{"payload"}, required: true, fixed: true}
}

func topicPart(c config.Columns) part {
	return part{key: "topic", configured: c.Topic, usual: []string{"topic", "destination"}, fixed: true}
}

func aggregateTypePart(c config.Columns) part {
	return part{key: "aggregate_type", configured: c.AggregateType, usual: []string{"aggregate_type"}, fixed: true}
}

// parts pairs each single-column part with its place in l.
func (l *layout) parts(c config.Columns) []placedPart {
	return []placedPart{
		{&l.id, idPart(c)},
		{&l.payload, payloadPart(c)},
		{&l.topic, topicPart(c)},
		{&l.aggregateType, aggregateTypePart(c)},
		{&l.eventType, part{key: "type", configured: c.Type, usual: []string{"event_type", "type"}}},
		{&l.time, timePart(c)},
		{&l.headers, part{key: "headers", configured: c.Headers, usual: []string{"headers"}, types: jsonTypes}},
		{&l.aggregateVersion, part{key: "aggregate_version", configured: c.AggregateVersion, usual: []string{"aggregate_version"}}},
		{&l.schemaVersion, part{key: "schema_version", configured: c.SchemaVersion, usual: []string{"schema_version"}}},
		{&l.timestamp, timestampPart(c)},
		{&l.partition, part{key: "partition", configured: c.Partition, types: integerTypes}},
	}
}

type placedPart struct {
	index *int
	part
}

func keyPart(c config.Columns) part {
	return part{key: "key", configured: c.Key, usual: []string{"partition_key", "message_key", "event_key", "key", "aggregate_id"},
		fixed: true, multiple: true}
}

func (p part) candidates() []string {
	if p.configured != nil {
		return p.configured
	}
	return p.usual
}

// finder looks up columns of one relation and collects what does not fit.
type finder struct {
	rel *decoder.Relation
	// pin is nil if columns are found by name alone. attnums and aligned are from pin.identifyColumns(rel).
	pin     *PinnedMapping
	attnums []int
	aligned bool

	mistakes []error
	// missing holds YAML lines that would name the parts not found.
	missing []string
}

// column returns the column of that exact name, else the only one that differs in
// case and underscores alone.
func (f *finder) column(name string) int {
	found := absent
	if exact := slices.IndexFunc(f.rel.Columns, func(c decoder.Column) bool { return c.Name == name }); exact != absent {
		return exact
	}
	for i, c := range f.rel.Columns {
		if config.Fold(c.Name) != config.Fold(name) {
			continue
		}
		if found != absent {
			f.fail("%q could be column %q or %q; name one exactly", name, f.rel.Columns[found].Name, c.Name)
		}
		found = i
	}
	return found
}

func (f *finder) fail(format string, args ...any) {
	f.mistakes = append(f.mistakes, fmt.Errorf(format, args...))
}

// all is findColumns, and records a mistake if the part needs a column and has none.
func (f *finder) all(p part) (found []int) {
	mistakeCount := len(f.mistakes)
	found = f.findColumns(p)
	if len(found) == 0 && len(f.mistakes) == mistakeCount && (p.required || len(p.configured) > 0) {
		f.fail("no %s column (looked for %s)", p.key, strings.Join(p.candidates(), ", "))
		f.missing = append(f.missing, fmt.Sprintf("    %s: %s", p.key, f.guess(p)))
	}
	return found
}

func (f *finder) first(p part) int {
	found := f.all(p)
	if len(found) == 0 {
		return absent
	}
	if c := f.rel.Columns[found[0]]; p.types != nil && c.Type != untyped && !slices.Contains(p.types, c.Type) {
		var names []string
		for _, oid := range p.types {
			names = append(names, typeName(oid))
		}
		f.fail("%s column %q is %s, not one of %s", p.key, c.Name, typeName(c.Type), strings.Join(names, ", "))
		f.missing = append(f.missing, fmt.Sprintf("    %s: []  # or another column", p.key))
	}
	return found[0]
}

// guess picks the column that the user most likely wants, for the YAML to paste.
func (f *finder) guess(p part) string {
	var names []string
	for _, c := range f.rel.Columns {
		// Consumers drop events with a repeated id, so a column that events share must not be suggested for it.
		if p.key != "id" || !strings.HasPrefix(config.Fold(c.Name), "aggregate") {
			names = append(names, c.Name)
		}
	}
	for _, wanted := range p.candidates() {
		if near := config.Nearest(wanted, names); near != "" && len(wanted) > 2 {
			return fmt.Sprintf("%q", near)
		}
	}
	if i := slices.IndexFunc(names, func(name string) bool { return config.Fold(name) == "uuid" }); i >= 0 && p.key == "id" {
		return fmt.Sprintf("%q", names[i])
	}
	hints := map[string][]string{"id": {"messageid", "eventid", "outboxid", "messageuuid", "eventuuid"}, "payload": {"payload", "body", "data", "content", "serialized", "message"}}
	for _, hint := range hints[p.key] {
		for _, name := range names {
			if folded := config.Fold(name); strings.Contains(folded, hint) && (p.key == "id") == strings.HasSuffix(folded, "id") {
				return fmt.Sprintf("%q", name)
			}
		}
	}
	return "COLUMN"
}

func (f *finder) err() error {
	if len(f.mistakes) == 0 {
		return nil
	}
	var columns []string
	for _, c := range f.rel.Columns {
		columns = append(columns, fmt.Sprintf("%q %s", c.Name, typeName(c.Type)))
	}
	remedy := "correct mapping in the config"
	if len(f.missing) > 0 {
		remedy = formatColumnsRemedy(f.missing)
	}
	return fault.New(fault.Usage, "table %s does not fit the mapping: %w\nits columns (generated ones are not replicated): %s",
		f.rel, errors.Join(f.mistakes...), strings.Join(columns, ", ")).Fix("%s", remedy)
}

func formatColumnsRemedy(lines []string) string {
	return "put this in walpost.yaml and pass it with --config:\nmapping:\n  columns:\n" + strings.Join(lines, "\n")
}

func typeName(oid uint32) string {
	if t, ok := pgtype.NewMap().TypeForOID(oid); ok {
		return t.Name
	}
	return fmt.Sprintf("type %d", oid)
}

// isUnused reports whether p is a source of the topic over which another takes precedence.
func (f *finder) isUnused(p part, conf config.Mapping) bool {
	topic := topicPart(conf.Columns)
	topic.unused = true
	switch p.key {
	case topic.key:
		return conf.Topic != ""
	case aggregateTypePart(conf.Columns).key:
		return conf.Topic != "" || len(f.findColumns(topic)) > 0
	}
	return false
}

// findNamedColumn returns the index of the one column that a configured part names, or absent.
func (f *finder) findNamedColumn(p part) int {
	if found := f.findColumns(p); len(found) > 0 {
		return found[0]
	}
	return absent
}

func (f *finder) layout(conf config.Mapping) layout {
	var l layout
	for _, p := range l.parts(conf.Columns) {
		p.unused = f.isUnused(p.part, conf)
		*p.index = f.first(p.part)
	}
	l.keys = f.all(keyPart(conf.Columns))
	return l
}
