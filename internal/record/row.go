package record

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/sink"
)

// Standard is walpost's own Builder.
type Standard struct {
	Mapping config.Mapping
	// Prefix picks the logical messages that are events; none are when it is empty.
	Prefix string
	// LoadPin returns the pin to follow for a layout of a table. If it is nil or returns
	// nil, columns are found by name alone.
	LoadPin func(context.Context, *decoder.Relation) (*PinnedMapping, error)
}

// Bind implements Builder.
func (s Standard) Bind(ctx context.Context, rel *decoder.Relation) (Mapping, error) {
	if rel.IsMessages() {
		return newMessageMapping(s)
	}
	if s.LoadPin == nil {
		return bindRow(rel, s.Mapping)
	}
	pin, err := s.LoadPin(ctx, rel)
	if err != nil {
		return nil, err
	}
	return newFinder(rel, pin).bindRow(s.Mapping)
}

// The relay's own headers.
var (
	headerID               = []byte("id")
	headerType             = []byte("type")
	headerOccurredAt       = []byte("occurred_at")
	headerPosition         = []byte("position")
	headerAggregateVersion = []byte("aggregate_version")
	headerSchemaVersion    = []byte("schema_version")
)

// reserved headers mean what the relay says even on a record that lacks them.
var reserved = []string{"id", "occurred_at", "position"}

type columnHeader struct {
	name   []byte
	column int
}

type rowMapping struct {
	layout
	rel        *decoder.Relation
	topics     topicTemplate
	copied     []columnHeader
	tombstones bool
	times      timeParser
	// cloud is nil unless CloudEvents headers are on.
	cloud   *cloudEvents
	scratch scratch
}

func bindRow(rel *decoder.Relation, conf config.Mapping) (*rowMapping, error) {
	return newFinder(rel, nil).bindRow(conf)
}

func (f *finder) bindRow(conf config.Mapping) (*rowMapping, error) {
	m := &rowMapping{rel: f.rel, layout: f.layout(conf), tombstones: conf.Tombstones, times: timeParser{zone: conf.TimeZone.Location()}}
	m.topics = f.topicTemplate(conf.Topic, m.layout)
	own := []columnHeader{{headerType, m.eventType}, {headerAggregateVersion, m.aggregateVersion}, {headerSchemaVersion, m.schemaVersion}}
	for _, h := range append(own, f.traceHeaders(conf.Columns)...) {
		if _, replaced := conf.Headers[string(h.name)]; h.column != absent && !replaced {
			m.copied = append(m.copied, h)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(conf.Headers)) {
		column := f.findNamedColumn(headerPart(name, conf.Headers[name]))
		if column == absent {
			f.fail("mapping.headers.%s names column %q, which does not exist", name, conf.Headers[name])
		}
		if slices.Contains(reserved, name) {
			f.fail("mapping.headers cannot set %q, which is the relay's own; see mapping.columns", name)
		}
		m.copied = append(m.copied, columnHeader{[]byte(name), column})
	}
	m.cloud = f.cloudEvents(conf, m.layout)
	return m, f.err()
}

func (m *rowMapping) Build(env *decoder.Envelope, event *Event) (err error) {
	m.scratch.reset()
	values := env.Values
	event.Reset()
	event.ID, event.NeverKeyed = values[m.id], len(m.keys) == 0
	for _, column := range m.keys {
		if event.Key = m.bytesOf(values, column); event.Key != nil {
			break
		}
	}
	if event.Topic, err = m.topicOf(values); err != nil {
		return err
	}
	if event.ID == nil {
		return fmt.Errorf("it has no id: %q is NULL", m.rel.Columns[m.id].Name)
	}
	if event.Value = m.bytesOf(values, m.payload); event.Value == nil && !m.tombstones {
		event.Value = []byte{}
	}
	if err := m.place(values, event); err != nil {
		return err
	}
	m.addOwnHeaders(env, event)
	if m.headers != absent {
		err = m.addJSONHeaders(m.bytesOf(values, m.headers), event)
	}
	if m.cloud == nil || err != nil {
		return err
	}
	return m.cloud.addHeaders(event)
}

// bytesOf returns a column's text, or for bytea its raw bytes.
func (m *rowMapping) bytesOf(values [][]byte, column int) []byte {
	value := values[column]
	if m.rel.Columns[column].Type != pgtype.ByteaOID || len(value) < len(`\x`) {
		return value
	}
	// Every connection pins bytea_output=hex, so this cannot fail.
	if len(value) > decoder.LargeRowBytes {
		// In scratch, the next append could copy it, and it would stay in memory until the next row.
		decoded, _ := hex.AppendDecode(nil, value[len(`\x`):])
		return decoded
	}
	grown, _ := hex.AppendDecode(m.scratch, value[len(`\x`):])
	return m.scratch.keep(grown)
}

// place applies the partition and timestamp columns.
func (m *rowMapping) place(values [][]byte, event *Event) error {
	if m.partition != absent && values[m.partition] != nil {
		n, err := strconv.ParseInt(string(values[m.partition]), 10, 32)
		if err != nil || n < 0 {
			return fmt.Errorf("%q is not a partition number", m.rel.Columns[m.partition].Name)
		}
		event.Partition = int32(n)
	}
	if m.timestamp != absent && values[m.timestamp] != nil {
		at, ok := m.times.parse(values[m.timestamp])
		// sarama counts in nanoseconds, which end in 2262.
		if !ok || at.Year() < 1970 || at.Year() > 2261 {
			return fmt.Errorf("%q is not a time from 1970 to 2261", m.rel.Columns[m.timestamp].Name)
		}
		event.Timestamp = at
	}
	return nil
}

func (m *rowMapping) addOwnHeaders(env *decoder.Envelope, event *Event) {
	event.Headers = append(event.Headers,
		sink.Header{Key: headerID, Value: event.ID},
		sink.Header{Key: headerOccurredAt, Value: m.scratch.keep(m.appendTime(m.scratch, env))})
	if env.Origin == decoder.Streamed {
		event.Headers = append(event.Headers, sink.Header{Key: headerPosition, Value: m.scratch.keep(env.Position.Append(m.scratch))})
	}
	for _, h := range m.copied {
		if value := m.bytesOf(env.Values, h.column); value != nil {
			event.Headers = append(event.Headers, sink.Header{Key: h.name, Value: value})
		}
	}
}

// appendTime appends the event's time in RFC 3339.
func (m *rowMapping) appendTime(dst []byte, env *decoder.Envelope) []byte {
	at := env.CommitTime
	if m.time != absent {
		text := env.Values[m.time]
		// The usual case needs no parsing: Postgres prints UTC, and drops trailing zeros too.
		if clock, utc := bytes.CutSuffix(text, []byte("+00")); utc && m.rel.Columns[m.time].Type == pgtype.TimestamptzOID && bytes.IndexByte(clock, ' ') == dateLength {
			return append(append(append(append(dst, clock[:dateLength]...), 'T'), clock[dateLength+1:]...), 'Z')
		}
		// A time that RFC 3339 cannot write, such as infinity, is no reason to hold an event back.
		if parsed, ok := m.times.parse(text); ok {
			at = parsed
		} else if bound, ok := clampTime(text); ok {
			at = bound
		}
	}
	return at.UTC().AppendFormat(dst, time.RFC3339Nano)
}

func (m *rowMapping) addJSONHeaders(text []byte, event *Event) error {
	if text = bytes.TrimSpace(text); len(text) == 0 || string(text) == "null" || string(text) == "{}" {
		return nil
	}
	own := len(event.Headers)
	err := eachMember(text, func(name string, value gjson.Result) {
		taken := func(h sink.Header) bool { return string(h.Key) == name }
		if !slices.Contains(reserved, name) && !slices.ContainsFunc(event.Headers[:own], taken) {
			event.Headers = append(event.Headers, sink.Header{Key: m.scratch.keep(append(m.scratch, name...)), Value: m.scratch.member(value)})
		}
	})
	if err != nil {
		return fmt.Errorf("its headers are malformed: %q is %w", m.rel.Columns[m.headers].Name, err)
	}
	return nil
}

func (m *rowMapping) Describe() string {
	name := func(column int) string { return m.rel.Columns[column].Name }
	topic := m.topics.literals[0]
	for i, column := range m.topics.columns {
		topic += "{" + name(column) + "}" + m.topics.literals[i+1]
	}
	keys := []string{}
	for _, column := range m.keys {
		keys = append(keys, name(column))
	}
	if len(keys) == 0 {
		keys = append(keys, "none, so partition 0")
	}
	parts := []string{"topic: " + topic, "key: " + strings.Join(keys, " or "), "value: " + name(m.payload), "id: " + name(m.id)}
	optional := []columnHeader{{headerOccurredAt, m.time}, {[]byte("headers"), m.headers}, {[]byte("timestamp"), m.timestamp}, {[]byte("partition"), m.partition}}
	for _, h := range slices.Concat(m.copied, optional) {
		if h.column != absent {
			parts = append(parts, string(h.name)+": "+name(h.column))
		}
	}
	if m.cloud != nil {
		parts = append(parts, "ce_source: "+string(m.cloud.source))
	}
	return strings.Join(parts, ", ")
}
