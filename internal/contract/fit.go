package contract

import (
	"cmp"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

// Share says that there are several sources, so an entry need not suit each of them.
// It must precede any Bind.
func (s *Set) Share() {
	if s != nil {
		s.shared = true
	}
}

// fit returns a Usage fault if the config, not the rows, would make a table's events dead letters.
func (s *Set) fit(rel *decoder.Relation, supply record.Supply) error {
	if !supply.Type {
		if s.passUnlisted {
			return nil
		}
		return fault.New(fault.Usage, "table %s has no type column, by which contracts choose a schema", rel).
			Fix("name one in mapping.columns.type, or set contracts.unlisted: pass")
	}
	var first error
	usable := s.passUnlisted
	for _, e := range s.entries {
		if ofType := s.byType[e.Type]; e == ofType[len(ofType)-1] {
			err := e.fit(rel, supply)
			first, usable = cmp.Or(first, err), usable || err == nil
		}
	}
	if s.shared && usable {
		return nil
	}
	return first
}

// fit judges the entry as its type's default.
func (e *entry) fit(rel *decoder.Relation, supply record.Supply) error {
	binary := e.Payload == config.PayloadAvro || e.Payload == config.PayloadProtobuf
	switch column := supply.Payload; {
	case binary && (column.Type == pgtype.JSONOID || column.Type == pgtype.JSONBOID):
		return fault.New(fault.Usage, "the contract of %q has payload: %s, but column %q of %s holds JSON", e.Type, e.Payload, column.Name, rel).
			Fix("name a bytea column in mapping.columns.payload, or remove payload from the entry; an Avro schema then encodes the JSON")
	case e.needsVersion() && !supply.SchemaVersion:
		return fault.New(fault.Usage, "the contract of %q has payload: avro, and table %s has no column to say which schema wrote the bytes", e.Type, rel).
			Fix("name one in mapping.columns.schema_version, or give the entry a version or a file")
	}
	return nil
}

// needsVersion reports whether a row must declare one: Avro bytes are read only by their writer's schema.
func (e *entry) needsVersion() bool { return e.version == latest && e.Payload == config.PayloadAvro }
