// Package contract validates payloads against their schemas and writes a registry's wire format.
package contract

import (
	"context"
	"errors"
	"fmt"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

// Set is the configured contracts. A nil Set has none. It is safe for concurrent use.
type Set struct {
	registry     *registry
	entries      []*entry
	byType       map[string][]*entry
	passUnlisted bool
	shared       bool
}

// Load reads the local schemas. It does not reach the registry.
func Load(conf config.Contracts) (*Set, error) {
	if len(conf.Schemas) == 0 {
		return nil, nil
	}
	s := &Set{registry: newRegistry(conf.Registry), byType: map[string][]*entry{}, passUnlisted: conf.Unlisted == config.UnlistedPass}
	lastFile := map[string]*entry{}
	var mistakes []error
	for _, schema := range conf.Schemas {
		e, err := loadEntry(schema, s.registry)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("the schema of %q: %w", schema.Type, err))
			continue
		}
		if e.version == ofFile {
			e.previous, lastFile[e.Subject] = lastFile[e.Subject], e
		}
		s.entries = append(s.entries, e)
		s.byType[schema.Type] = append(s.byType[schema.Type], e)
	}
	if len(mistakes) > 0 {
		return nil, fault.New(fault.Usage, "%w", errors.Join(mistakes...)).
			Fix("correct the file or its entry in contracts.schemas; a relative path starts at the working directory, " +
				"and a name that ends in neither .avsc nor .proto is read as JSON Schema")
	}
	return s, nil
}

// NeverRegister is for a command that changes nothing. It must precede any Build.
func (s *Set) NeverRegister() {
	if s != nil {
		s.registry.readOnly = true
	}
}

// Wrap returns a builder that applies the contracts to inner's records.
func (s *Set) Wrap(inner record.Builder) record.Builder {
	if s == nil {
		return inner
	}
	return builder{s, inner}
}

type builder struct {
	set   *Set
	inner record.Builder
}

func (b builder) Bind(ctx context.Context, rel *decoder.Relation) (record.Mapping, error) {
	// A connector's converters decide what its value and headers look like, so
	// neither the payload nor the event type can be found in its records.
	base := b.inner
	if transcoder, ok := base.(record.Transcoder); ok {
		base = transcoder.Builder
	}
	if _, own := base.(record.Standard); !own {
		return nil, fault.New(fault.Usage, "contracts cannot be applied to the records of a Debezium config").
			Fix("remove contracts, or replace the connector by walpost's own mapping")
	}
	inner, err := b.inner.Bind(ctx, rel)
	if err != nil {
		return nil, err
	}
	if supply, known := record.SupplyOf(inner); known {
		if err := b.set.fit(rel, supply); err != nil {
			return nil, err
		}
	}
	return &mapping{set: b.set, inner: inner}, nil
}

type mapping struct {
	set   *Set
	inner record.Mapping
	// value holds the last record's wire format.
	value []byte
}

func (m *mapping) Describe() string {
	return fmt.Sprintf("%s, contracts: %d event types", m.inner.Describe(), len(m.set.byType))
}

func (m *mapping) Build(env *decoder.Envelope, event *record.Event) error {
	// A tombstone has no payload to check, and framing it would undo the deletion.
	if err := m.inner.Build(env, event); err != nil || event.Skip || event.Value == nil {
		return err
	}
	entries := m.set.byType[string(event.Type())]
	switch {
	case entries != nil:
	case m.set.passUnlisted:
		return nil
	case len(event.Type()) == 0:
		return errors.New("it has no type, by which to choose a schema; see mapping.columns.type, or set contracts.unlisted: pass")
	default:
		return fmt.Errorf("its type %.80q has no schema; add it to contracts.schemas, or set contracts.unlisted: pass", event.Type())
	}
	if declared := event.SchemaVersion(); declared != nil {
		c, err := contractOf(entries, declared)
		if err != nil {
			return err
		}
		return m.apply(c, event)
	}
	return m.applyDefault(entries[len(entries)-1], event)
}

// applyDefault is for a row that declares no version.
func (m *mapping) applyDefault(e *entry, event *record.Event) error {
	if e.needsVersion() {
		return errors.New("only the schema that wrote Avro bytes can read them, and nothing says which did; " +
			"give the row a schema_version, or its entry in contracts.schemas a version or a file")
	}
	c, err := e.resolve(e.version)
	if err != nil {
		return err
	}
	if err = m.apply(c, event); err == nil || e.version != latest {
		return err
	}
	// The event may follow a version that is newer than the cache. Only the registry
	// can tell, so while it is down the event waits and is not a dead letter.
	newer, postponed := e.fetch(latest)
	if postponed != nil {
		return postponed
	}
	if newer == c {
		return err
	}
	return m.apply(newer, event)
}

// apply leaves the event as it was unless its payload keeps the contract.
func (m *mapping) apply(c *contract, event *record.Event) error {
	if cap(m.value) > 1<<20 {
		m.value = nil
	}
	if c.prefix == nil {
		if err := c.check(event.Value); err != nil {
			return c.broken(err)
		}
	} else {
		value, err := c.appendValue(append(m.value[:0], c.prefix...), event.Value)
		if err != nil {
			return c.broken(err)
		}
		m.value, event.Value = value, value
		event.Reencoded(c.contentType)
	}
	event.SetSchemaVersion(c.label)
	return nil
}
