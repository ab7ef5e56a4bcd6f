package debezium

import (
	"hash/maphash"

	"github.com/walpost/walpost/internal/debezium/connect"
)

// envelope is the struct that holds the payload and the columns placed beside it.
type envelope struct {
	fields  []*input
	version *input // nil unless configured

	// named is set when the converter prints the schema's name.
	named          bool
	prefix, suffix string
	// Debezium caches the schema by version, or else by the payload's schema, so
	// the route value of the first such row stays in the name of all later ones.
	names map[uint64][]byte
	shape []byte

	schema connect.Schema
	value  connect.Value
}

var (
	payloadField = []byte("payload")
	shapeSeed    = maphash.MakeSeed()
)

// wrap returns a struct that lasts until the next call.
func (e *envelope) wrap(payload connect.Datum, route []byte) connect.Datum {
	names, schemas, items := e.schema.Names[:0], e.schema.Fields[:0], e.value.Items[:0]
	names, schemas, items = append(names, payloadField), append(schemas, payload.Schema), append(items, payload.Value)
	for _, in := range e.fields {
		if in.Schema != nil {
			names, schemas, items = append(names, in.alias), append(schemas, in.Schema), append(items, in.Value)
		}
	}
	e.schema = connect.Schema{Type: connect.Struct, Names: names, Fields: schemas}
	e.value = connect.Value{Type: connect.Struct, Names: names, Items: items}
	if e.version != nil && e.version.Value != nil {
		e.schema.Version = e.version.Value.Text
	}
	if e.named {
		e.schema.Name = e.name(payload.Schema, route)
	}
	return connect.Datum{Schema: &e.schema, Value: &e.value}
}

func (e *envelope) name(payload *connect.Schema, route []byte) []byte {
	key := e.schema.Version
	if e.version == nil {
		if key = connect.AppendShape(e.shape[:0], payload); cap(key) <= maxKeptBuffer {
			e.shape = key
		}
	}
	hash := maphash.Bytes(shapeSeed, key)
	name, ok := e.names[hash]
	if !ok {
		if len(e.names) == maxCached {
			clear(e.names)
		}
		name = []byte(e.prefix + string(route) + e.suffix)
		e.names[hash] = name
	}
	return name
}
