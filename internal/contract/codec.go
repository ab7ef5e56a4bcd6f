package contract

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/walpost/walpost/internal/config"
)

// codec applies one schema to payloads. It has check, encode or both. Their errors name
// places and rules but no value, so they never wrap a library's own message.
type codec struct {
	// check is for a payload that is sent as it is.
	check func(payload []byte) error
	// encode appends a payload in another format.
	encode      func(dst, payload []byte) ([]byte, error)
	contentType []byte
	// text is the schema's, without what it refers to.
	text string
}

func (c codec) appendValue(dst, payload []byte) ([]byte, error) {
	if c.encode != nil {
		return c.encode(dst, payload)
	}
	if err := c.check(payload); err != nil {
		return nil, err
	}
	return append(dst, payload...), nil
}

// schemaSource is a schema with all that it may refer to.
type schemaSource struct {
	sr.Schema
	references []reference
	// path is set for a file without a subject, which alone may refer to other files.
	path string
}

type reference struct{ name, text string }

func compile(source schemaSource, payload config.Word) (codec, error) {
	text := source.Schema.Schema
	switch payload = cmp.Or(payload, config.PayloadJSON); {
	case source.Type == sr.TypeJSON && payload == config.PayloadJSON:
		schema, err := compileJSONSchema(source)
		// With the wire format's header before it, the value is JSON to no parser.
		return codec{text: text, check: schema.check, contentType: []byte("application/octet-stream")}, err
	case source.Type == sr.TypeAvro && payload == config.PayloadJSON:
		schema, err := compileAvro(source)
		return adaptAvroCodec(source, codec{encode: schema.encodeJSON}), err
	case source.Type == sr.TypeAvro && payload == config.PayloadAvro:
		check, err := avroChecker(source)
		return adaptAvroCodec(source, codec{check: check}), err
	case source.Type == sr.TypeProtobuf && payload == config.PayloadProtobuf:
		return codec{check: checkProtobuf, contentType: []byte("application/protobuf")}, nil
	}
	takes := map[sr.SchemaType]string{sr.TypeJSON: "json", sr.TypeAvro: "json or avro", sr.TypeProtobuf: "protobuf"}
	return codec{}, fmt.Errorf("a schema of type %s takes payload: %s, not %s", source.Type, takes[source.Type], payload)
}

// adaptAvroCodec completes a codec that yields Avro's binary encoding. For a top-level bytes
// schema, Confluent's wire format omits the length that this encoding puts before the bytes.
func adaptAvroCodec(source schemaSource, plain codec) codec {
	adapted := plain
	adapted.text, adapted.contentType = source.Schema.Schema, []byte("application/avro")
	if schema, err := parseAvro(source); err != nil || schema.Root().Type != "bytes" {
		return adapted
	}
	adapted.encode = func(dst, payload []byte) ([]byte, error) {
		value, err := plain.appendValue(dst, payload)
		if err != nil {
			return nil, err
		}
		_, lengthSize := binary.Varint(value[len(dst):])
		return slices.Delete(value, len(dst), len(dst)+lengthSize), nil
	}
	return adapted
}

// checkProtobuf checks that the payload is a series of whole fields. Protobuf's
// readers skip the fields that they do not know, so a schema would add little.
func checkProtobuf(payload []byte) error {
	for rest := payload; len(rest) > 0; {
		_, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			return fmt.Errorf("it is not Protobuf from byte %d on", len(payload)-len(rest))
		}
		rest = rest[n:]
	}
	return nil
}
