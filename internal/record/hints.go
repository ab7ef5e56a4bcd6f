package record

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
)

// Hints names the columns that let SQL sort and pick a table's rows. Each may be nil.
type Hints struct {
	ID, Payload, Time *decoder.Column
	// Timestamp gives the record's timestamp.
	Timestamp *decoder.Column
	// TimeZone is that of the values of Time that have none, or nil if it is not configured.
	TimeZone *time.Location
	// Serial is an integer id, which follows the order of insertion.
	Serial *decoder.Column
	// Sequence is the bigint column seq, which orders polled rows in the absence of Serial.
	Sequence *decoder.Column
	// Mark is where a poller notes that it has sent a row.
	Mark *decoder.Column
	// Marks are all the columns that could be that; Mark is the first.
	Marks []decoder.Column
	// Aggregate is the aggregate's id or, in a table without one, the first key column.
	Aggregate *decoder.Column
	// Keys are the columns of which the first that is not NULL is the key.
	Keys []decoder.Column
	// Route holds the columns that can decide the topic.
	Route []decoder.Column
}

var (
	aggregatePart = part{key: "aggregate", usual: []string{"aggregate_id"}}
	sequencePart  = part{key: "sequence", usual: []string{"seq"}}
)

// serialPart has every candidate for the id, since an integer one need not be the first.
func serialPart(c config.Columns) part {
	return part{key: "serial", configured: c.ID, usual: idPart(c).usual, multiple: true}
}

// HintsFor finds them as the mapping does. pin may be nil.
func HintsFor(rel *decoder.Relation, conf config.Mapping, pin *PinnedMapping) Hints {
	f, c := newFinder(rel, pin), conf.Columns
	pick := func(p part, types ...uint32) *decoder.Column {
		for _, i := range f.findColumns(p) {
			if types == nil || slices.Contains(types, rel.Columns[i].Type) {
				return &rel.Columns[i]
			}
		}
		return nil
	}
	hints := Hints{
		ID: pick(idPart(c)), Payload: pick(payloadPart(c)), Time: pick(timePart(c), clockTypes...), TimeZone: conf.TimeZone.Location(),
		Serial: pick(serialPart(c), integerTypes...), Sequence: pick(sequencePart, pgtype.Int8OID),
		Aggregate: cmp.Or(pick(aggregatePart), pick(keyPart(c))), Timestamp: pick(timestampPart(c), clockTypes...),
	}
	for _, i := range f.findColumns(keyPart(c)) {
		hints.Keys = append(hints.Keys, rel.Columns[i])
	}
	routeParts := []part{topicPart(c), aggregateTypePart(c)}
	for _, match := range placeholder.FindAllStringSubmatch(conf.Topic, -1) {
		routeParts = append(routeParts, placeholderPart(match[1]))
	}
	for _, p := range routeParts {
		if column := pick(p); column != nil && !slices.Contains(hints.Route, *column) {
			hints.Route = append(hints.Route, *column)
		}
	}
	for i, column := range rel.Columns {
		markable := column.Type == pgtype.BoolOID || slices.Contains(timeTypes, column.Type)
		marks := slices.ContainsFunc([]string{"published", "processed", "sent", "delivered"},
			func(prefix string) bool { return strings.HasPrefix(config.Fold(column.Name), prefix) })
		if markable && marks {
			hints.Mark, hints.Marks = cmp.Or(hints.Mark, &rel.Columns[i]), append(hints.Marks, column)
		}
	}
	return hints
}

// FindZonelessColumn returns Time or Timestamp if its type allows a time without a zone, else nil.
func (h Hints) FindZonelessColumn() *decoder.Column {
	for _, column := range []*decoder.Column{h.Time, h.Timestamp} {
		if column != nil && (column.Type == pgtype.TimestampOID || slices.Contains(textTypes, column.Type)) {
			return column
		}
	}
	return nil
}

// TimeOf returns the time in a row's time column. It reports false if there is none, or
// if the value has no zone and TimeZone is nil, since it may then be hours off.
func (h Hints) TimeOf(env *decoder.Envelope) (time.Time, bool) {
	if h.Time == nil {
		return time.Time{}, false
	}
	at, zoneless, ok := parseTime(env.Values[slices.Index(env.Relation.Columns, *h.Time)])
	if ok && zoneless && h.TimeZone != nil {
		return resolveWallTime(at, h.TimeZone), true
	}
	return at, ok && !zoneless
}
