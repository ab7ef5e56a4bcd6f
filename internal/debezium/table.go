package debezium

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

// tableMapping feeds the router from the columns of one layout.
type tableMapping struct {
	*router
	sources []source
}

// source is where one of the router's inputs comes from.
type source struct {
	*column
	input *input
	index int
}

func (b *Builder) bindTable(rel *decoder.Relation, known []facts, topic string) (record.Mapping, error) {
	m := &tableMapping{router: newRouter(&b.opts, b.context, topic+".", ".Value")}
	var mistakes []error
	for _, in := range m.inputs {
		i := slices.IndexFunc(rel.Columns, func(c decoder.Column) bool { return c.Name == in.column })
		if i >= 0 {
			col, err := newColumn(rel.Columns[i], known[i], b.opts.Types)
			if err != nil {
				mistakes = append(mistakes, err)
				continue
			}
			in.Schema = &col.schema
			m.sources = append(m.sources, source{col, in, i})
		}
		mistakes = append(mistakes, in.check(), in.checkConverter())
	}
	if err := errors.Join(mistakes...); err != nil {
		names := make([]string, len(rel.Columns))
		for i, c := range rel.Columns {
			names[i] = c.Name + " " + known[i].TypeName
		}
		return nil, fault.New(fault.Usage, "no row of %s can be sent under this Debezium config:\n%w", rel, err).
			Fix("change the option or the table; names are case-sensitive, and the columns are: %s", strings.Join(names, ", "))
	}
	return m, nil
}

// Build implements record.Mapping.
func (m *tableMapping) Build(env *decoder.Envelope, event *record.Event) error {
	m.reset(event)
	var first error
	for _, s := range m.sources {
		var value *connect.Value
		if text := env.Values[s.index]; text != nil {
			var err error
			if value, err = s.read(&m.arena, text); err != nil && first == nil {
				first = fmt.Errorf("column %q: %w", s.input.column, err)
			}
		}
		// Struct.get puts the default in place of NULL; the getters for one type do not.
		if s.input.Value = value; value == nil && s.input.want == 0 {
			s.input.Value = s.schema.Default
		}
	}
	return m.build(event, first)
}
