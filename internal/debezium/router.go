package debezium

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

const (
	// maxCached bounds each cache; a full one starts again.
	maxCached = 10_000
	// maxKeptBuffer keeps one huge row from being held for good.
	maxKeptBuffer = 4 << 20
)

// router is the EventRouter and the converters after it. A mapping sets its
// inputs from a row, then calls build.
type router struct {
	opts    *Options
	context []sink.Header

	inputs                  []*input
	id, key, payload, route *input
	timestamp               *input // nil unless configured
	headers, partitions     []*input
	envelope                *envelope // nil without an envelope placement

	topics map[string]string
	arena  connect.Arena
	buf    []byte
}

// newRouter takes what precedes and follows the route value in the envelope's name.
func newRouter(opts *Options, context []sink.Header, namePrefix, nameSuffix string) *router {
	r := &router{opts: opts, context: context, topics: map[string]string{}}
	add := func(in input) *input {
		r.inputs = append(r.inputs, &in)
		return &in
	}
	o := &opts.Router
	r.id = add(input{column: o.ID, option: "table.field.event.id", converter: &opts.Header, alias: []byte("id")})
	r.key = add(input{column: o.Key, option: "table.field.event.key", converter: &opts.Key})
	r.payload = add(input{column: o.Payload, option: "table.field.event.payload", converter: &opts.Value, alias: []byte(o.Payload)})
	r.route = add(input{column: o.Route, option: "route.by.field", want: connect.String})
	if o.Timestamp != "" {
		r.timestamp = add(input{column: o.Timestamp, option: timestampOption, want: connect.Int64})
	}
	r.headers = []*input{r.id}
	var fields []*input
	for _, p := range o.Placements {
		in := add(input{column: p.Column, option: "table.fields.additional.placement", mayLack: o.SkipMissing, alias: []byte(p.Alias)})
		switch p.Place {
		case InHeader:
			in.converter, r.headers = &opts.Header, append(r.headers, in)
		case InEnvelope:
			in.converter, in.enveloped, fields = &opts.Value, true, append(fields, in)
		case AsPartition:
			in.want, r.partitions = connect.Int32, append(r.partitions, in)
		}
	}
	if fields != nil {
		r.payload.enveloped = true
		r.envelope = &envelope{fields: fields, prefix: namePrefix, suffix: nameSuffix, names: map[uint64][]byte{}}
		r.envelope.named = opts.Value.Schemas || opts.Value.Delegate != nil && opts.Value.Delegate.Schemas
		if o.SchemaVersion != "" {
			r.envelope.version = add(input{column: o.SchemaVersion, option: "table.field.event.schema.version", want: connect.Int32})
		}
	}
	return r
}

// Describe implements record.Mapping.
func (r *router) Describe() string {
	o := &r.opts.Router
	parts := []string{"id=" + o.ID, "payload=" + o.Payload, "topic=" + o.Route, "key=" + o.Key}
	if o.Timestamp != "" {
		parts = append(parts, "timestamp="+o.Timestamp)
	}
	for _, p := range o.Placements {
		parts = append(parts, fmt.Sprintf("%s[%s]=%s", p.Place, p.Alias, p.Column))
	}
	return strings.Join(parts, " ") + " (as Debezium)"
}

func (r *router) reset(event *record.Event) {
	event.Reset()
	r.arena.Reset()
	if r.buf = r.buf[:0]; cap(r.buf) > maxKeptBuffer {
		r.buf = nil
	}
}

// build fills event from the inputs. After an earlier failure it sets only what
// names the event, and returns that failure.
func (r *router) build(event *record.Event, earlier error) error {
	if r.id.Value != nil {
		event.ID, _ = idConverter.Convert(&r.buf, r.id.Datum) // this converter takes every value
	}
	var topicErr, keyErr error
	event.Topic, topicErr = r.topic()
	if event.Key, keyErr = r.opts.Key.Convert(&r.buf, r.key.Datum); keyErr != nil {
		keyErr = fmt.Errorf("key: %w", keyErr)
	}
	if err := cmp.Or(earlier, topicErr, keyErr, r.place(event)); err != nil {
		return err
	}
	event.Headers = append(event.Headers, r.context...)
	for _, in := range r.headers {
		if in.Schema == nil {
			continue
		}
		value, err := r.opts.Header.Convert(&r.buf, in.Datum)
		if err != nil {
			return fmt.Errorf("header %q: %w", in.alias, err)
		}
		event.Headers = append(event.Headers, sink.Header{Key: in.alias, Value: value})
	}
	value, err := r.value()
	if err == nil {
		event.Value, err = r.opts.Value.Convert(&r.buf, value)
	}
	if err != nil {
		return fmt.Errorf("value: %w", err)
	}
	return nil
}

var idConverter = connect.Converter{Format: connect.SimpleHeader}

func (r *router) topic() (string, error) {
	if r.route.Value == nil {
		return "", fmt.Errorf("column %q is NULL, so the event has no topic", r.route.column)
	}
	route := r.route.Value.Text
	if topic, ok := r.topics[string(route)]; ok {
		return topic, nil
	}
	topic := r.opts.Router.Topic.apply(route)
	if err := sink.CheckTopic(topic); err != nil {
		return "", err
	}
	if len(r.topics) == maxCached {
		clear(r.topics)
	}
	// A pattern may cut a short topic from a route of any length.
	if len(route) <= 256 {
		r.topics[string(route)] = topic
	}
	return topic, nil
}

// place sets the partition and the timestamp. Of several partition columns the last counts.
func (r *router) place(event *record.Event) error {
	var chosen *connect.Value
	for _, in := range r.partitions {
		if in.Schema != nil {
			chosen = in.Value
		}
	}
	if chosen != nil {
		n, err := strconv.ParseInt(string(chosen.Text), 10, 32)
		if err != nil || n < 0 {
			return fmt.Errorf("partition %s does not exist", chosen.Text)
		}
		event.Partition = int32(n)
	}
	if in := r.timestamp; in != nil && in.Value != nil {
		n, err := strconv.ParseInt(string(in.Value.Text), 10, 64)
		if n /= unitsPerMilli[string(in.Schema.Name)]; err != nil || n < 0 {
			return errors.New("the timestamp is before 1970, which Kafka refuses")
		}
		event.Timestamp = time.UnixMilli(n)
	}
	return nil
}

func (r *router) value() (connect.Datum, error) {
	payload := r.payload.Datum
	isText := payload.Value != nil && payload.Value.Type == connect.String
	if r.opts.Router.Tombstones && (payload.Value == nil || isText && connect.Blank(payload.Value.Text)) {
		return connect.Datum{}, nil
	}
	if expansion := r.opts.Router.Expansion; expansion != nil && isText {
		var err error
		if payload, err = expansion.Expand(&r.arena, r.payload.alias, payload); err != nil {
			return payload, err
		}
	}
	if r.envelope == nil {
		return payload, nil
	}
	return r.envelope.wrap(payload, r.route.Value.Text), nil
}

// RequiredColumns returns the names of the columns without which no row can be routed.
func (r Router) RequiredColumns() (names []string) {
	for _, in := range newRouter(&Options{Router: r}, nil, "", "").inputs {
		if !in.mayLack {
			names = append(names, in.column)
		}
	}
	return names
}
