package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/walpost/walpost/decoder"
)

// messageMapping reads a logical message as a row whose columns are the members of
// its JSON object. Messages with the same members share one binding.
type messageMapping struct {
	conf   Standard
	shapes map[string]*rowMapping

	shape   []byte
	names   []string
	row     decoder.Envelope
	scratch scratch
}

const mostKnownShapes = 256

func newMessageMapping(conf Standard) (*messageMapping, error) {
	m := &messageMapping{conf: conf, shapes: map[string]*rowMapping{}}
	// What fails without any member, such as an illegal template, fails for every message.
	_, err := m.bindShape()
	return m, err
}

func (m *messageMapping) Build(env *decoder.Envelope, event *Event) error {
	event.Reset()
	if prefix := env.Values[0]; m.conf.Prefix == "" || string(prefix) != m.conf.Prefix {
		event.Skip = true
		return nil
	}
	m.shape, m.names = m.shape[:0], m.names[:0]
	m.scratch.reset()
	values := m.row.Values[:0]
	err := eachMember(env.Values[1], func(name string, value gjson.Result) {
		m.shape = append(binary.AppendUvarint(m.shape, uint64(len(name))), name...)
		m.names = append(m.names, name)
		values = append(values, m.scratch.member(value))
	})
	if err != nil {
		return fmt.Errorf("the message is %w", err)
	}
	mapping := m.shapes[string(m.shape)]
	if mapping == nil {
		if mapping, err = m.bindShape(); err != nil {
			return errors.New("the message has members that differ only in case or underscores")
		}
	}
	// The members that bindShape added are all null.
	for len(values) < len(mapping.rel.Columns) {
		values = append(values, nil)
	}
	m.row = *env
	m.row.Values = values
	err = mapping.Build(&m.row, event)
	event.NeverKeyed = false // the next message may have a key
	if err == nil && mapping.payload >= len(m.names) {
		return fmt.Errorf("the message has no member %q", mapping.rel.Columns[mapping.payload].Name)
	}
	return err
}

// bindShape fits the mapping to the current message's members. What config or the
// required parts name but the message lacks is added as NULL, so that a message
// fails by itself, with its topic and key known.
func (m *messageMapping) bindShape() (*rowMapping, error) {
	rel := &decoder.Relation{Name: "message"}
	for _, name := range m.names {
		rel.Columns = append(rel.Columns, decoder.Column{Name: name, Type: untyped})
	}
	f := finder{rel: rel}
	need := func(names ...string) {
		if len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return f.column(name) != absent }) {
			rel.Columns = append(rel.Columns, decoder.Column{Name: names[len(names)-1], Type: untyped})
		}
	}
	conf := m.conf.Mapping
	for _, p := range append(new(layout).parts(conf.Columns), placedPart{part: keyPart(conf.Columns)}) {
		if p.required || p.configured != nil {
			need(p.candidates()...)
		}
	}
	need(conf.Columns.Traceparent...)
	need(conf.Columns.Tracestate...)
	for _, match := range placeholder.FindAllStringSubmatch(conf.Topic, -1) {
		need(match[1])
	}
	for _, column := range conf.Headers {
		need(column)
	}
	mapping, err := bindRow(rel, conf)
	if err != nil {
		return nil, err
	}
	if len(m.shapes) == mostKnownShapes {
		clear(m.shapes)
	}
	m.shapes[string(m.shape)] = mapping
	return mapping, nil
}

func (m *messageMapping) Describe() string {
	return fmt.Sprintf("JSON objects under prefix %q, members as columns", m.conf.Prefix)
}
