// Package connect reproduces Kafka Connect's data model, its converters and
// Debezium's JSON expansion, byte for byte. It does no I/O, and once an Arena
// has seen a value of some size it allocates nothing for the next.
package connect

import "bytes"

// Type is the type of a schema or of a value.
type Type uint8

// Decimal and Date are Connect's logical types, which each converter prints in its own way.
const (
	Boolean Type = iota + 1
	Int16
	Int32
	Int64
	Float32
	Float64
	String
	Bytes
	Array
	Struct
	Decimal
	// Date counts days since 1970.
	Date
	// Timestamp counts milliseconds since 1970.
	Timestamp
	// bigInteger is a JSON integer beyond int64, which no schema accepts.
	bigInteger
)

var typeNames = [...]string{
	Boolean: "boolean", Int16: "int16", Int32: "int32", Int64: "int64", Float32: "float", Float64: "double",
	String: "string", Bytes: "bytes", Array: "array", Struct: "struct",
	Decimal: "bytes", Date: "int32", Timestamp: "int64", bigInteger: "double",
}

// String returns the name that JsonConverter gives the type.
func (t Type) String() string { return typeNames[t] }

// Schema describes a value.
type Schema struct {
	Type     Type
	Optional bool
	// Name is absent when nil. With Parent it is the last part of a dotted path,
	// which is joined only when printed so that inference stays linear.
	Name   []byte
	Parent *Schema
	// Version is a decimal number, or nil.
	Version    []byte
	Doc        string
	Parameters []Parameter
	Default    *Value
	// Names and Fields are a struct's fields. An array's item schema is Fields[0].
	Names  [][]byte
	Fields []*Schema
}

// Parameter is one parameter of a Schema.
type Parameter struct{ Key, Value string }

// Value is a datum; a nil *Value is null.
type Value struct {
	Type Type
	// verbatim promises that Text needs no escaping in JSON.
	verbatim bool
	// Text is a string in UTF-8 (a lone surrogate in its three-byte form), raw
	// bytes, a decimal in plain notation, or another scalar as Java prints it.
	Text []byte
	// Items are an array's elements, or a struct's fields under Names.
	Names [][]byte
	Items []*Value
}

// Datum is a value with its schema. Only a tombstone has no schema.
type Datum struct {
	Schema *Schema
	Value  *Value
}

// Field returns the named field of a struct, and whether it has one.
func (d Datum) Field(name string) (Datum, bool) {
	for i, field := range d.Schema.Names {
		if string(field) == name {
			return Datum{d.Schema.Fields[i], d.Value.Items[i]}, true
		}
	}
	return Datum{}, false
}

// Blank reports whether Java's trim would leave nothing of text.
func Blank(text []byte) bool {
	for _, c := range text {
		if c > ' ' {
			return false
		}
	}
	return true
}

// sameShape compares two schemas inferred at the same path.
func sameShape(a, b *Schema) bool {
	if a == b {
		return true
	}
	if a.Type != b.Type || a.Optional != b.Optional || len(a.Fields) != len(b.Fields) {
		return false
	}
	for i := range a.Fields {
		if a.Type == Struct && !bytes.Equal(a.Names[i], b.Names[i]) || !sameShape(a.Fields[i], b.Fields[i]) {
			return false
		}
	}
	return true
}
