package debezium

import (
	"fmt"

	"github.com/walpost/walpost/internal/debezium/connect"
)

// input is one use of a column by the router. Its Schema is nil if the row lacks the column.
type input struct {
	connect.Datum
	column string
	// option is the key that names the column.
	option string
	// want is the one type that this use takes, or zero.
	want      connect.Type
	mayLack   bool
	converter *connect.Converter
	// enveloped is set when the converter gets the column inside a struct.
	enveloped bool
	// alias is the name of the header or of the envelope's field.
	alias []byte
}

const timestampOption = "table.field.event.timestamp"

// check reports why the router would refuse the column, whatever its value.
func (in *input) check() error {
	switch {
	case in.Schema == nil && in.mayLack:
		return nil
	case in.Schema == nil:
		return fmt.Errorf("%s names %q, which does not exist", in.option, in.column)
	case in.option == timestampOption && unitsPerMilli[string(in.Schema.Name)] == 0:
		return fmt.Errorf("%s names %q, but Debezium takes only a timestamp without time zone, "+
			"and none under time.precision.mode connect or isostring", in.option, in.column)
	case in.want != 0 && in.Schema.Type != in.want:
		return fmt.Errorf("%s names %q, which is of type %s and must be of type %s", in.option, in.column, in.Schema.Type, in.want)
	}
	return nil
}

// checkConverter reports why the converter would refuse every value of the column.
func (in *input) checkConverter() error {
	if in.Schema == nil || in.converter == nil {
		return nil
	}
	schema := in.Schema
	if in.enveloped {
		schema = &connect.Schema{Type: connect.Struct, Fields: []*connect.Schema{schema}}
	}
	if err := in.converter.Check(schema); err != nil {
		return fmt.Errorf("%s names %q: %w", in.option, in.column, err)
	}
	return nil
}
