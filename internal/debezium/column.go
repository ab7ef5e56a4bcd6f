package debezium

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/connect"
)

// column is the schema that Debezium gives a column, and the way from Postgres's
// text to a value of it. read is not called for NULL, but may return null.
type column struct {
	schema connect.Schema
	read   func(a *connect.Arena, text []byte) (*connect.Value, error)
}

var (
	errMalformed = errors.New("the value is not in the form that its type has")
	version1     = []byte("1")
)

func newColumn(c decoder.Column, f facts, modes TypeModes) (*column, error) {
	col, ok := columnOfType(c, f, modes)
	if !ok && f.Replaced {
		// No change to the table can alter the rows that are in the WAL, so a former type is sent as text.
		col = textColumn()
	} else if !ok {
		return nil, fmt.Errorf("column %q has the type %s, whose Debezium form walpost does not produce", c.Name, f.TypeName)
	}
	col.schema.Optional = !f.NotNull
	if text := f.defaultText(c.Type); text != nil && col.schema.Type != connect.Struct {
		// Debezium leaves out a default that it cannot parse. The arena is never reset.
		col.schema.Default, _ = col.read(new(connect.Arena), text)
	}
	return &col, nil
}

func columnOfType(c decoder.Column, f facts, modes TypeModes) (column, bool) {
	switch c.Type {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID,
		pgtype.InetOID, pgtype.CIDROID, pgtype.MacaddrOID, pgtype.Macaddr8OID:
		return textColumn(), true
	case pgtype.UUIDOID:
		return textColumn().named("io.debezium.data.Uuid"), true
	case pgtype.JSONOID, pgtype.JSONBOID:
		return textColumn().named("io.debezium.data.Json"), true
	case pgtype.XMLOID:
		return textColumn().named("io.debezium.data.Xml"), true
	case pgtype.BoolOID:
		return column{connect.Schema{Type: connect.Boolean}, readBoolean}, true
	case pgtype.Int2OID:
		return integerColumn(connect.Int16), true
	case pgtype.Int4OID:
		return integerColumn(connect.Int32), true
	case pgtype.Int8OID, pgtype.OIDOID:
		return integerColumn(connect.Int64), true
	case pgtype.Float4OID:
		return floatColumn(connect.Float32, 32), true
	case pgtype.Float8OID:
		return floatColumn(connect.Float64, 64), true
	case pgtype.ByteaOID:
		return binaryColumn(modes.Binary), true
	case pgtype.NumericOID:
		return numericColumn(c.Modifier, modes.Decimal)
	case pgtype.DateOID:
		return dateColumn(modes.Time), true
	case pgtype.TimestampOID:
		return timestampColumn(c.Modifier, modes.Time), true
	case pgtype.TimestamptzOID:
		return zonedColumn(c.Modifier), true
	}
	if f.Labels == nil {
		return textColumn(), f.TypeName == "citext"
	}
	col := textColumn().named("io.debezium.data.Enum")
	col.schema.Parameters = []connect.Parameter{{Key: "allowed", Value: strings.Join(f.Labels, ",")}}
	return col, true
}

func (c column) named(name string) column {
	c.schema.Name, c.schema.Version = []byte(name), version1
	return c
}

func textColumn() column {
	return column{connect.Schema{Type: connect.String}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		return a.Scalar(connect.String, text), nil
	}}
}

var (
	trueValue  = &connect.Value{Type: connect.Boolean, Text: []byte("true")}
	falseValue = &connect.Value{Type: connect.Boolean, Text: []byte("false")}
)

func readBoolean(_ *connect.Arena, text []byte) (*connect.Value, error) {
	if string(text) == "t" || string(text) == "true" {
		return trueValue, nil
	}
	return falseValue, nil
}

func integerColumn(t connect.Type) column {
	return column{connect.Schema{Type: t}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		if _, err := strconv.ParseInt(string(text), 10, 64); err != nil {
			return nil, errMalformed
		}
		return a.Scalar(t, text), nil
	}}
}

func floatColumn(t connect.Type, bits int) column {
	return column{connect.Schema{Type: t}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		f, err := strconv.ParseFloat(string(text), bits)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return nil, errMalformed
		}
		return a.Float(t, f), nil
	}}
}

func binaryColumn(mode string) column {
	t, encode := connect.String, hex.AppendEncode
	switch mode {
	case "base64":
		encode = base64.StdEncoding.AppendEncode
	case "base64-url-safe":
		encode = base64.URLEncoding.AppendEncode
	case "hex":
	default:
		t, encode = connect.Bytes, nil
	}
	return column{connect.Schema{Type: t}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
		raw, err := hex.AppendDecode(a.Buffer(len(digits)/2), digits)
		if !isHex || err != nil {
			return nil, errMalformed
		}
		if encode != nil {
			raw = encode(a.Buffer(2*len(raw)+2), raw)
		}
		return a.Scalar(t, raw), nil
	}}
}
