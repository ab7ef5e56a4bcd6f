package connect

import (
	"bytes"
	"errors"
)

// Expansion holds the router's options for turning JSON text into a struct.
type Expansion struct {
	// KeepNulls types a null member as optional bytes instead of dropping it.
	KeepNulls bool
	// KeepEmptyArrays types [] as an array of strings instead of dropping it.
	KeepEmptyArrays bool
	// MergeRecursively unites the schemas of an array's elements at every depth, as Debezium does from 3.8.
	MergeRecursively bool
}

var (
	errNoSchema = errors.New("the JSON has an array of mixed or unknown type, or a member without a name")
	errMisfit   = errors.New("the JSON has an integer beyond 64 bits, or array elements that disagree about a type")
)

// Expand turns a string into a struct called name. Where Debezium gives up, the
// string stays as it is. The only error is ErrTooLarge.
func (e Expansion) Expand(a *Arena, name []byte, text Datum) (Datum, error) {
	expanded, err := e.Decode(a, name, text.Value.Text)
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return text, nil
	}
	return expanded, err
}

// Decode turns a JSON object into a struct. name may be nil.
func (e Expansion) Decode(a *Arena, name, text []byte) (Datum, error) {
	root, err := a.parse(text)
	if err != nil {
		return Datum{}, err
	}
	in := inference{Expansion: e, Arena: a}
	schema := in.object(root, nil, name)
	if in.mergedFieldCount > maxValues {
		return Datum{}, ErrTooLarge
	}
	if in.failed {
		return Datum{}, errNoSchema
	}
	return Datum{schema, root}, a.conform(root, schema)
}

var optional = [...]*Schema{
	Boolean: {Type: Boolean, Optional: true},
	Int32:   {Type: Int32, Optional: true},
	Int64:   {Type: Int64, Optional: true},
	Float64: {Type: Float64, Optional: true},
	String:  {Type: String, Optional: true},
	Bytes:   {Type: Bytes, Optional: true},
}

// emptyArray is the schema of [] under KeepEmptyArrays.
var emptyArray = &Schema{Type: Array, Optional: true, Fields: []*Schema{optional[String]}}

type inference struct {
	Expansion
	*Arena
	failed bool
	// mergedFieldCount bounds the work of mergeStructs.
	mergedFieldCount int
}

// infer returns nil for a value that Debezium drops.
func (in *inference) infer(v *Value, parent *Schema, name []byte) *Schema {
	switch {
	case v == nil && in.KeepNulls:
		return optional[Bytes]
	case v == nil:
		return nil
	case v.Type == Struct:
		return in.object(v, parent, name)
	case v.Type == bigInteger:
		return optional[Float64]
	case v.Type != Array:
		return optional[v.Type]
	case len(v.Items) == 0 && !in.KeepEmptyArrays:
		return nil
	case len(v.Items) == 0:
		return emptyArray
	}
	var item *Schema
	if in.MergeRecursively {
		item = in.inferMergedElement(v.Items, parent, name)
	} else {
		item = in.element(v.Items, parent, name)
	}
	if item == nil {
		in.failed = true
		return nil
	}
	return in.newArraySchema(item)
}

func (in *inference) newArraySchema(item *Schema) *Schema {
	s := &in.schemas.take(1)[0]
	*s = Schema{Type: Array, Optional: true, Fields: in.fields.take(1)}
	s.Fields[0] = item
	return s
}

func (in *inference) object(v *Value, parent *Schema, name []byte) *Schema {
	s := &in.schemas.take(1)[0]
	*s = Schema{Type: Struct, Optional: true, Name: name, Parent: parent}
	prefix := s
	if parent == nil && Blank(name) {
		prefix = nil
	}
	names, fields := in.names.take(len(v.Items))[:0], in.fields.take(len(v.Items))[:0]
	for i, item := range v.Items {
		if field := in.infer(item, prefix, v.Names[i]); field != nil {
			in.failed = in.failed || len(v.Names[i]) == 0
			names, fields = append(names, v.Names[i]), append(fields, field)
		}
	}
	s.Names, s.Fields = names, fields
	return s
}

// element returns the schema of an array's elements, or nil if they have none in common.
func (in *inference) element(items []*Value, parent *Schema, name []byte) *Schema {
	var sample *Value
	for _, item := range items {
		if sample == nil {
			sample = item
		} else if item != nil && item.Type.String() != sample.Type.String() {
			return nil
		}
	}
	if sample == nil || sample.Type != Struct {
		// Only the first of nested arrays counts, and the path starts afresh in it.
		return in.infer(sample, nil, nil)
	}
	shapes := in.fields.take(len(items))[:0]
	for _, item := range items {
		if item == nil {
			continue
		}
		if shape := in.object(item, parent, name); len(shapes) == 0 || !sameShape(shapes[0], shape) {
			shapes = append(shapes, shape)
		}
	}
	if len(shapes) > 1 {
		in.unite(shapes)
	}
	return shapes[0]
}

// unite widens shapes[0] by the others, one level deep. Debezium visits them in
// an order that changes with the JVM; this is the order of the text.
func (in *inference) unite(shapes []*Schema) {
	total := 0
	for _, shape := range shapes {
		total += len(shape.Fields)
	}
	union, fields := index{arena: in.Arena, names: in.names.take(total)[:0]}, in.fields.take(total)[:0]
	for _, shape := range shapes {
		for i, name := range shape.Names {
			if at := union.find(name); at < 0 {
				union.names, fields = append(union.names, name), append(fields, shape.Fields[i])
			} else if fields[at].Type == Bytes {
				fields[at] = shape.Fields[i]
			}
		}
	}
	union.close()
	shapes[0].Names, shapes[0].Fields, shapes[0].Optional = union.names, fields, false
}

// conform checks v against s, and lays each object out as the fields of its schema.
func (a *Arena) conform(v *Value, s *Schema) error {
	switch {
	case v == nil && s.Optional:
		return nil
	case v == nil || v.Type != s.Type:
		return errMisfit
	case v.Type == Struct:
		if err := a.align(v, s.Names); err != nil {
			return err
		}
	}
	for i, item := range v.Items {
		if v.Type == Array {
			i = 0
		}
		if err := a.conform(item, s.Fields[i]); err != nil {
			return err
		}
	}
	return nil
}

func (a *Arena) align(v *Value, names [][]byte) error {
	same := 0
	for same < min(len(names), len(v.Names)) && bytes.Equal(names[same], v.Names[same]) {
		same++
	}
	if same == len(names) {
		v.Names, v.Items = names, v.Items[:same]
		return nil
	}
	if a.spent += max(len(names)-len(v.Names), 0); a.spent > maxValues {
		return ErrTooLarge
	}
	members, items := index{arena: a, names: v.Names}, a.items.take(len(names))
	for i := copy(items, v.Items[:same]); i < len(names); i++ {
		if items[i] = nil; len(v.Names) > same {
			if at := members.find(names[i]); at >= 0 {
				items[i] = v.Items[at]
			}
		}
	}
	members.close()
	v.Names, v.Items = names, items
	return nil
}
