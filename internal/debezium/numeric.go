package debezium

import (
	"bytes"
	"strconv"

	"github.com/walpost/walpost/internal/debezium/connect"
)

// nonNumbers are the numerics that are not decimals, as decimal.handling.mode=string spells them.
var nonNumbers = map[string][]byte{
	"NaN": []byte("NAN"), "Infinity": []byte("POSITIVE_INFINITY"), "-Infinity": []byte("NEGATIVE_INFINITY"),
}

// numericColumn reports false for a negative scale.
func numericColumn(modifier int32, mode string) (column, bool) {
	// Postgres packs both into the modifier, the scale as 11 signed bits, and adds 4.
	precision, scale := int(modifier-4)>>16, int((modifier-4)<<21>>21)
	if modifier < 0 {
		scale = 0
	}
	switch {
	case scale < 0:
		return column{}, false
	case mode == "double":
		return floatColumn(connect.Float64, 64), true
	case mode == "string":
		return decimalColumn(connect.String, scale), true
	case modifier < 0:
		return variableScaleColumn(), true
	}
	col := decimalColumn(connect.Decimal, scale).named("org.apache.kafka.connect.data.Decimal")
	col.schema.Parameters = []connect.Parameter{
		{Key: "scale", Value: strconv.Itoa(scale)},
		{Key: "connect.decimal.precision", Value: strconv.Itoa(precision)},
	}
	return col, true
}

// scaleOf counts the digits after the point, and reports whether text is a plain decimal.
func scaleOf(text []byte) (int, bool) {
	whole, fraction, _ := bytes.Cut(bytes.TrimPrefix(text, []byte("-")), []byte("."))
	const digits = "0123456789"
	return len(fraction), len(whole) > 0 && len(bytes.Trim(whole, digits))+len(bytes.Trim(fraction, digits)) == 0
}

func decimalColumn(t connect.Type, scale int) column {
	return column{connect.Schema{Type: t}, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		has, ok := scaleOf(text)
		switch word := nonNumbers[string(text)]; {
		case word != nil && t == connect.String:
			return a.Scalar(t, word), nil
		case word != nil:
			return nil, nil
		case !ok:
			return nil, errMalformed
		case has < scale: // only a default is not yet padded
			if text = bytes.Clone(text); has == 0 {
				text = append(text, '.')
			}
			text = append(text, bytes.Repeat([]byte("0"), scale-has)...)
		}
		return a.Scalar(t, text), nil
	}}
}

func variableScaleColumn() column {
	schema := connect.Schema{
		Type:   connect.Struct,
		Doc:    "Variable scaled decimal",
		Names:  [][]byte{[]byte("scale"), []byte("value")},
		Fields: []*connect.Schema{{Type: connect.Int32}, {Type: connect.Bytes}},
	}
	return column{schema, func(a *connect.Arena, text []byte) (*connect.Value, error) {
		scale, ok := scaleOf(text)
		switch {
		case nonNumbers[string(text)] != nil:
			return nil, nil
		case !ok:
			return nil, errMalformed
		}
		for ; scale > 0 && text[len(text)-1] == '0'; scale-- {
			text = text[:len(text)-1]
		}
		v := a.Struct(schema.Names)
		v.Items[0] = a.Integer(connect.Int32, int64(scale))
		v.Items[1] = a.Scalar(connect.Bytes, connect.AppendUnscaled(a.Buffer(len(text)), text))
		return v, nil
	}}.named("io.debezium.data.VariableScaleDecimal")
}
