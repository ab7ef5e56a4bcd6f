package contract

import (
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/internal/config"
)

const (
	orderJSON = `{"order_id": "6f1c2a9e-3b7d-4c55-9a10-2e8f4d6b7c01", "customer": "customer-1234567", "total": 129.70, ` +
		`"placed_at": "2026-03-01T10:00:00.25Z", "coupon": null, "lines": [{"sku": "SKU-000000000123", "quantity": 2}, ` +
		`{"sku": "SKU-000000000456", "quantity": 1}, {"sku": "SKU-000000000789", "quantity": 4}]}`
	orderSchema = `{"type": "object", "required": ["order_id", "customer", "total", "placed_at", "lines"], "additionalProperties": false, "properties": {
		"order_id": {"type": "string", "format": "uuid"}, "customer": {"type": "string"}, "total": {"type": "number", "minimum": 0},
		"placed_at": {"type": "string", "format": "date-time"}, "coupon": {"type": ["null", "string"]},
		"lines": {"type": "array", "items": {"type": "object", "required": ["sku", "quantity"],
			"properties": {"sku": {"type": "string"}, "quantity": {"type": "integer", "minimum": 1}}}}}}`
	orderAvro = `{"type": "record", "name": "Order", "fields": [
		{"name": "order_id", "type": {"type": "string", "logicalType": "uuid"}}, {"name": "customer", "type": "string"},
		{"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
		{"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-millis"}}, {"name": "coupon", "type": ["null", "string"]},
		{"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line",
			"fields": [{"name": "sku", "type": "string"}, {"name": "quantity", "type": "int"}]}}}]}`
)

// BenchmarkBuild times the whole way from a row to its record.
func BenchmarkBuild(b *testing.B) {
	fake, conf := fakeRegistry(b,
		config.Schema{Type: "JSONSchema", File: write(b, b.TempDir(), "order.json", orderSchema)},
		config.Schema{Type: "JSONToAvro", Subject: "order"},
		config.Schema{Type: "AvroBytes", Subject: "order", Version: 1, Payload: config.PayloadAvro})
	add(b, fake, "order", sr.Schema{Schema: orderAvro})
	with := open(b, conf)
	expect(b, with.build("JSONToAvro", "", orderJSON), "v1 ")
	for _, c := range []struct {
		name, payload string
		*outbox
	}{
		{"NoContracts", orderJSON, open(b, config.Contracts{})},
		{"JSONSchema", orderJSON, with},
		{"JSONToAvro", orderJSON, with},
		{"AvroBytes", string(with.event.Value[5:]), with},
	} {
		b.Run(c.name, func(b *testing.B) {
			expect(b, c.build(c.name, "", c.payload), "v")
			b.ReportAllocs()
			b.SetBytes(int64(len(c.payload)))
			for b.Loop() {
				if err := c.mapping.Build(&c.env, &c.event); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
