package connect

import (
	"encoding/base64"
	"errors"
)

var (
	errTooDeep  = errors.New("the JSON is nested more deeply than JsonConverter writes")
	errRequired = errors.New("a column that is NOT NULL has no value that Debezium can represent")
)

// jsonWriter is JsonConverter. A failure sets err and makes the remaining calls cheap.
type jsonWriter struct {
	Converter
	out []byte
	err error
}

func (c *Converter) appendJSON(dst []byte, d Datum) ([]byte, error) {
	w := jsonWriter{Converter: *c, out: dst}
	if !c.Schemas {
		w.value(d.Schema, d.Value, 1)
		return w.out, w.err
	}
	w.raw(`{"schema":`)
	w.schema(d.Schema, 2)
	w.raw(`},"payload":`)
	w.value(d.Schema, d.Value, 2)
	w.raw("}")
	return w.out, w.err
}

// AppendShape appends bytes that are equal exactly when the schemas are.
func AppendShape(dst []byte, s *Schema) []byte {
	w := jsonWriter{out: dst}
	w.schema(s, 1)
	return w.out
}

func (w *jsonWriter) raw(text string) { w.out = append(w.out, text...) }

// enter reports whether a container may be opened at this depth.
func (w *jsonWriter) enter(depth int) bool {
	switch {
	case w.err != nil:
	case depth > maxDepth:
		w.err = errTooDeep
	case len(w.out) > maxOutput:
		w.err = ErrTooLarge
	}
	return w.err == nil
}

// schema leaves the object open, so that a struct can add the field's name.
func (w *jsonWriter) schema(s *Schema, depth int) {
	if !w.enter(depth) {
		return
	}
	w.raw(`{"type":"`)
	w.raw(s.Type.String())
	switch s.Type {
	case Struct:
		w.enter(depth + 1)
		w.raw(`","fields":[`)
		for i, field := range s.Fields {
			if i > 0 {
				w.raw(",")
			}
			w.schema(field, depth+2)
			w.raw(`,"field":"`)
			w.out = append(appendEscaped(w.out, s.Names[i]), `"}`...)
		}
		w.raw("]")
	case Array:
		w.raw(`","items":`)
		w.schema(s.Fields[0], depth+1)
		w.raw("}")
	default:
		w.raw(`"`)
	}
	if s.Optional {
		w.raw(`,"optional":true`)
	} else {
		w.raw(`,"optional":false`)
	}
	if s.Name != nil && w.err == nil {
		w.raw(`,"name":"`)
		w.path(s)
		w.raw(`"`)
	}
	w.details(s, depth)
}

func (w *jsonWriter) path(s *Schema) {
	if s.Parent != nil {
		w.path(s.Parent)
		w.raw(".")
	}
	w.out = appendEscaped(w.out, s.Name)
}

func (w *jsonWriter) details(s *Schema, depth int) {
	if s.Version != nil {
		w.out = append(append(w.out, `,"version":`...), s.Version...)
	}
	if s.Doc != "" {
		w.out = appendQuoted(append(w.out, `,"doc":`...), []byte(s.Doc))
	}
	for i, p := range s.Parameters {
		if i == 0 {
			w.raw(`,"parameters":{`)
		} else {
			w.raw(",")
		}
		w.out = appendQuoted(append(appendQuoted(w.out, []byte(p.Key)), ':'), []byte(p.Value))
	}
	if len(s.Parameters) > 0 {
		w.raw("}")
	}
	if s.Default != nil {
		w.raw(`,"default":`)
		w.value(s, s.Default, depth+1)
	}
}

func (w *jsonWriter) value(s *Schema, v *Value, depth int) {
	if v == nil && !w.KeepNulls {
		v = s.Default
	}
	switch {
	case v == nil && !s.Optional:
		w.err = errRequired
	case v == nil:
		w.raw("null")
	case v.verbatim:
		w.out = append(append(append(w.out, '"'), v.Text...), '"')
	case v.Type == Struct:
		w.object(s, v, depth)
	case v.Type == Array:
		w.array(s, v, depth)
	default:
		w.scalar(v)
	}
}

func (w *jsonWriter) object(s *Schema, v *Value, depth int) {
	if !w.enter(depth) {
		return
	}
	w.raw("{")
	for i, item := range v.Items {
		if i > 0 {
			w.raw(",")
		}
		w.out = append(appendEscaped(append(w.out, '"'), v.Names[i]), `":`...)
		w.value(s.Fields[i], item, depth+1)
	}
	w.raw("}")
}

func (w *jsonWriter) array(s *Schema, v *Value, depth int) {
	if !w.enter(depth) {
		return
	}
	w.raw("[")
	for i, item := range v.Items {
		if i > 0 {
			w.raw(",")
		}
		w.value(s.Fields[0], item, depth+1)
	}
	w.raw("]")
}

func (w *jsonWriter) scalar(v *Value) {
	switch {
	// Infinity and NaN are the only numbers that end in a letter.
	case v.Type == String, (v.Type == Float32 || v.Type == Float64) && v.Text[len(v.Text)-1] > '9':
		w.out = appendQuoted(w.out, v.Text)
	case v.Type == Bytes:
		w.base64(v.Text)
	case v.Type == Decimal && w.NumericDecimals:
		w.out = appendDecimal(w.out, v.Text)
	case v.Type == Decimal:
		var room [16]byte
		w.base64(AppendUnscaled(room[:0], v.Text))
	default:
		w.out = append(w.out, v.Text...)
	}
}

func (w *jsonWriter) base64(raw []byte) {
	w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), raw), '"')
}
