package record

import (
	"context"

	"github.com/walpost/walpost/decoder"
)

// Mapper builds the events of any relation, binding each layout once. It serves
// one goroutine.
type Mapper struct {
	// Pick returns the relation's builder, or nil if it is no outbox of ours.
	Pick func(*decoder.Relation) Builder
	// Bound, if set, is told of each new layout.
	Bound func(*decoder.Relation, Mapping)

	mappings map[*decoder.Relation]Mapping
}

// mostLayouts bounds the cache under a publication of all tables, which come and go.
const mostLayouts = 4096

// Mapping returns the relation's mapping. Errors are Builder.Bind's.
func (m *Mapper) Mapping(ctx context.Context, rel *decoder.Relation) (Mapping, error) {
	if mapping, ok := m.mappings[rel]; ok {
		return mapping, nil
	}
	var mapping Mapping = skipAll{}
	if builder := m.Pick(rel); builder != nil {
		var err error
		if mapping, err = builder.Bind(ctx, rel); err != nil {
			return nil, err
		}
		if m.Bound != nil {
			m.Bound(rel, mapping)
		}
	}
	if m.mappings == nil || len(m.mappings) == mostLayouts {
		m.mappings = map[*decoder.Relation]Mapping{}
	}
	m.mappings[rel] = mapping
	return mapping, nil
}

type skipAll struct{}

func (skipAll) Build(_ *decoder.Envelope, event *Event) error {
	event.Reset()
	event.Skip = true
	return nil
}

func (skipAll) Describe() string { return "ignored" }
