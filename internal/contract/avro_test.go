package contract

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
)

func avroSource(schema string) schemaSource { return schemaSource{Schema: sr.Schema{Schema: schema}} }

const (
	card    = `{"type": "record", "name": "Card", "namespace": "shop", "fields": [{"name": "n", "type": "int"}]}`
	blank   = `{"type": "record", "name": "Blank", "fields": [{"name": "x", "type": "int", "default": 1}]}`
	decimal = `{"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}`
	tree    = `{"type": "record", "name": "A", "fields": [{"name": "v", "type": ["null", "A",
		{"type": "record", "name": "B", "fields": [{"name": "v", "type": ["null", "A", "B"]}]}]}]}`
)

// The bytes are worked out from Avro's specification. The end-to-end tests have Java read every type.
func TestJSONToAvro(t *testing.T) {
	for _, c := range []struct{ schema, payload, want string }{
		{`["null", "string"]`, `null`, "\x00"},
		{`["null", "string"]`, `"a"`, "\x02\x02a"},
		{`["null", "string"]`, `{"string": "a"}`, "\x02\x02a"},
		{`["null", "string"]`, `5`, "the top level does not fit Avro type null or string"},
		{`["float", "long"]`, `16777217`, "\x02\x82\x80\x80\x10"},
		{`["long", "float"]`, `0.5`, "\x02\x00\x00\x00\x3f"},
		{`["string", {"type": "map", "values": "string"}]`, `{"string": "a"}`, "\x02\x02\x0cstring\x02a\x00"},
		{`{"type": "map", "values": "int"}`, `{"b": 2, "a": 1, "c": 3}`, "\x06\x02a\x02\x02b\x04\x02c\x06\x00"},
		{`[` + blank + `,` + card + `]`, `{"n": 1}`, "\x02\x02"},
		{`[` + blank + `,` + card + `]`, `{"shop.Card": {"n": 1}}`, "\x02\x02"},
		{`[` + blank + `,` + card + `]`, `{}`, "\x00\x02"},
		{decimal, `"-1.28"`, "\x02\x80"},
		{`{"type": "int", "logicalType": "time-millis"}`, `1`, "\x02"},

		// Each of these could be made to fit, by losing something.
		{`[` + card + `,` + blank + `]`, `{"n": "secret"}`, "/n does not fit Avro type int"},
		{`["null", "int",` + blank + `]`, `{"int": "secret"}`, "the top level does not fit Avro type int"},
		{card, `{"n": 1, "m": "secret"}`, "/m is no field of shop.Card"},
		{decimal, `"secret"`, "the top level does not fit Avro type decimal"},
		{decimal, `1.001`, "the top level does not fit Avro type decimal"},
		{decimal, `100`, "the top level does not fit Avro type decimal"},
		{`"int"`, `2147483648`, "the top level does not fit Avro type int"},
		{`"long"`, `1.5`, "the top level does not fit Avro type long"},
		{`"float"`, `1e39`, "the top level does not fit Avro type float"},
		{`"string"`, `null`, "the top level does not fit Avro type string"},
		{`"null"`, `{}`, "the top level does not fit Avro type null"},
		{`{"type": "string", "logicalType": "uuid"}`, `"secret"`, "the top level does not fit Avro type uuid"},
		{`{"type": "long", "logicalType": "timestamp-millis"}`, `"secret"`, "the top level does not fit Avro type timestamp-millis"},
		{`{"type": "enum", "name": "E", "symbols": ["A"], "default": "A"}`, `"secret"`, "the top level does not fit Avro type E"},

		{`{"type": "array", "items": ` + card + `}`, `[{"n": 1}, {}]`, "/1/n is missing and has no default"},
		// Trying both records at each level would never end.
		{tree, strings.Repeat(`{"v":`, 90) + "1" + strings.Repeat("}", 90), strings.Repeat("/v", 90) + " does not fit Avro type null or A or B"},
	} {
		schema, err := compileAvro(avroSource(c.schema))
		must(t, err)
		value, err := schema.encodeJSON(nil, []byte(c.payload))
		got := string(value)
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s as %s is %q, want %q", c.payload, c.schema, got, c.want)
		}
	}
}

func TestAvroBytesMustBeExactlyOneValue(t *testing.T) {
	check, err := avroChecker(avroSource(card))
	must(t, err)
	for payload, want := range map[string]string{"\x02": "<nil>", "": "its Avro bytes cannot be read", "\x00\x00\x00\x00\x01\x02": "5 bytes follow"} {
		expect(t, fmt.Sprint(check([]byte(payload))), want)
	}
}

func FuzzWhatIsEncodedCanBeDecoded(f *testing.F) {
	source := avroSource(`{"type": "array", "items": ["null", "float", "long", ` + decimal + `, "string", ` + card + `,` + blank + `,` + tree +
		`, {"type": "map", "values": ["boolean", "shop.Card"]}]}`)
	schema, err := compileAvro(source)
	must(f, err)
	check, err := avroChecker(source)
	must(f, err)
	f.Add([]byte(`[null, 1, 1.5, "1.25", "a", {"n": 1}, {}, {"v": {"B": {"v": null}}}, {"k": true, "l": {"n": 2}}]`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if value, err := schema.encodeJSON(nil, payload); err == nil {
			must(t, check(value))
		}
	})
}
