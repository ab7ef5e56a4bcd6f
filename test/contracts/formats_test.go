package contracts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/walpost/walpost/test/rig"
	"github.com/walpost/walpost/test/shop"
)

const everyType = `{"type": "record", "name": "All", "namespace": "shop", "fields": [
	{"name": "text", "type": "string"}, {"name": "flag", "type": "boolean", "default": true},
	{"name": "big", "type": "long", "default": -1}, {"name": "ratio", "type": "double", "default": 0.5},
	{"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "default": "NEW"},
	{"name": "ids", "type": {"type": "array", "items": {"type": "string", "logicalType": "uuid"}}, "default": []},
	{"name": "days", "type": {"type": "map", "values": {"type": "int", "logicalType": "date"}}, "default": {}},
	{"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}], "default": null},
	{"name": "price", "type": ["null", {"type": "fixed", "name": "Price", "size": 8, "logicalType": "decimal", "precision": 18, "scale": 4}], "default": null},
	{"name": "paid", "default": null, "type": ["null",
		{"type": "record", "name": "Card", "fields": [{"name": "last4", "type": "string"}]},
		{"type": "record", "name": "Cash", "fields": [{"name": "till", "type": "int"}, {"name": "state", "type": "State", "default": "PAID"}]}]},
	{"name": "raw", "type": "bytes", "default": "ab"},
	{"name": "next", "type": ["null", "All"], "default": null}]}`

func TestJavaReadsEveryAvroType(t *testing.T) {
	s := shop.Open(t, kafka)
	register(t, s.Aggregate, sr.Schema{Schema: everyType})
	s.Config = withRegistry(registry.URL(), "{type: All, subject: "+s.Aggregate+"}")
	s.Relay()
	insert(s, "a1", "All", `{"text": ""}`)
	insert(s, "a2", "All", `{"text": "Zoë \"😀\"", "flag": false, "big": 9223372036854775807, "ratio": 1e-3, "state": "PAID",
		"ids": ["6f1c2a9e-3b7d-4c55-9a10-2e8f4d6b7c01"], "days": {"due": "1969-12-31"}, "at": "2026-03-01T10:00:00.000001+01:00",
		"price": "-12345678901234.5678", "paid": {"till": 7}, "raw": "xyz", "next": {"text": ""}}`)
	insert(s, "a3", "All", `{"text": "", "paid": {"last4": "1234", "cvc": "secret"}}`)
	const defaults = `{"text": "", "flag": true, "big": -1, "ratio": 0.5, "state": "NEW", "ids": [], "days": {}, "at": null, ` +
		`"price": null, "paid": null, "raw": "ab", "next": null}`
	equal(t, "what Java reads", strings.Join(registry.ReadAvro(t, s.Delivered()), "\n"), defaults+"\n"+
		`{"text": "Zoë \"😀\"", "flag": false, "big": 9223372036854775807, "ratio": 0.001, "state": "PAID", `+
		`"ids": ["6f1c2a9e-3b7d-4c55-9a10-2e8f4d6b7c01"], "days": {"due": "1969-12-31"}, "at": "2026-03-01T09:00:00.000001Z", `+
		`"price": -12345678901234.5678, "paid": {"till": 7, "state": "PAID"}, "raw": "xyz", "next": `+defaults+`}`)
	shop.Mentions(t, letters(s), "a3 dead", "/paid/cvc is no field of shop.Card")
}

func TestPayloadsThatTheApplicationSerialisedGetTheWireFormat(t *testing.T) {
	s := shop.Open(t, kafka)
	s.Exec(`ALTER TABLE outbox ALTER payload DROP DEFAULT, ALTER payload TYPE bytea USING NULL`)
	register(t, s.Aggregate+"-money", sr.Schema{Schema: `{"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]}`})
	avroID := register(t, s.Aggregate+"-avro", sr.Schema{
		Schema:     `{"type": "record", "name": "Paid", "fields": [{"name": "by", "type": "string"}, {"name": "sum", "type": "Money"}]}`,
		References: []sr.SchemaReference{{Name: "Money", Subject: s.Aggregate + "-money", Version: 1}},
	})
	jsonID := register(t, s.Aggregate+"-json", sr.Schema{Type: sr.TypeJSON, Schema: `{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["n"]}`})
	protoID := register(t, s.Aggregate+"-proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message A { int32 n = 1; } message B { message C { int32 n = 1; } }`})
	entry := func(name, suffix, rest string) string {
		return fmt.Sprintf("{type: %s, subject: %s-%s, %s}", name, s.Aggregate, suffix, rest)
	}
	s.Config = withRegistry(registry.URL(), entry("Avro", "avro", "payload: avro, version: 1"), entry("ToAvro", "avro", ""), entry("JSON", "json", ""),
		entry("First", "proto", "payload: protobuf"), entry("Nested", "proto", "payload: protobuf, message_index: [1, 0]"))
	s.Relay()

	var want []string
	for i, c := range []struct {
		eventType      string
		id             byte
		payload, value string
	}{
		{"Avro", avroID, "\x02x\x0e", "\x02x\x0e"},
		{"ToAvro", avroID, `{"by": "x", "sum": {"cents": 7}}`, "\x02x\x0e"},
		{"JSON", jsonID, `{"n":1}`, `{"n":1}`},
		{"First", protoID, "\x08\x07", "\x00\x08\x07"},
		{"Nested", protoID, "\x08\x07", "\x04\x02\x00\x08\x07"},
	} {
		insert(s, fmt.Sprint("a", i), c.eventType, []byte(c.payload))
		insert(s, fmt.Sprint(i, "-cut"), c.eventType, []byte(c.payload[:len(c.payload)-1]))
		want = append(want, string([]byte{0, 0, 0, 0, c.id})+c.value)
	}
	records := s.Delivered()
	shop.InOrder(t, records, []string{"a0", "a1", "a2", "a3", "a4"})
	for i, record := range records {
		equal(t, "the value of "+rig.Header(record, "type"), string(record.Value), want[i])
		shop.Mentions(t, letters(s), fmt.Sprint(i, "-cut dead: its payload breaks version 1"))
	}
}
