package debezium

import (
	"fmt"
	"unicode/utf8"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/record"
)

// messageMapping feeds the router from the members of a logical message. Each
// message brings its own types, so what Bind checks for a table is checked here.
type messageMapping struct{ *router }

// Build implements record.Mapping.
func (m *messageMapping) Build(env *decoder.Envelope, event *record.Event) error {
	m.reset(event)
	prefix, content, opts := env.Values[0], env.Values[1], m.opts.Messages
	if opts == nil || !opts.Prefixes.Admits(prefix) {
		event.Skip = true
		return nil
	}
	if !utf8.Valid(content) {
		content = []byte(string([]rune(string(content))))
	}
	row, err := connect.Expansion{KeepNulls: opts.KeepNulls, MergeRecursively: opts.MergeRecursively}.Decode(&m.arena, nil, content)
	if err != nil {
		return fmt.Errorf("decode the message: %w", err)
	}
	var first error
	for _, in := range m.inputs {
		in.Datum, _ = row.Field(in.column)
		if err := in.check(); err != nil {
			if in.Datum = (connect.Datum{}); first == nil {
				first = err
			}
		}
	}
	return m.build(event, first)
}

// Describe implements record.Mapping.
func (m *messageMapping) Describe() string {
	if m.opts.Messages == nil {
		return "skipped, since no transform decodes them"
	}
	return m.router.Describe()
}
