package record

import (
	"bytes"
	"slices"

	"github.com/walpost/walpost/decoder"
)

// Supply is what the rows of one layout are able to give their records.
type Supply struct {
	Type, SchemaVersion bool
	Payload             decoder.Column
}

// SupplyOf knows it only for a table under the Standard builder.
func SupplyOf(mapping Mapping) (supply Supply, known bool) {
	m, known := mapping.(*rowMapping)
	if !known {
		return supply, false
	}
	has := func(name []byte) bool {
		return m.headers != absent || slices.ContainsFunc(m.copied, func(h columnHeader) bool { return bytes.Equal(h.name, name) })
	}
	return Supply{Type: has(headerType), SchemaVersion: has(headerSchemaVersion), Payload: m.rel.Columns[m.payload]}, true
}
