package connect

import (
	"errors"
	"fmt"
	"slices"
)

// Format is a converter's class.
type Format uint8

const (
	// SimpleHeader is SimpleHeaderConverter, Connect's default for headers.
	SimpleHeader Format = iota
	// ToString is StringConverter.
	ToString
	// JSON is JsonConverter.
	JSON
	// Binary passes bytes through and leaves other types to a delegate, as
	// ByteArrayConverter and BinaryDataConverter do.
	Binary
	// DelegateOnly is Debezium's own ByteArrayConverter, which does not recognise
	// the buffer that holds a bytea, and so passes only null through.
	DelegateOnly
)

// Converter serialises keys, values or headers. It holds no state.
type Converter struct {
	Format Format
	// Schemas, NumericDecimals and KeepNulls are JsonConverter's schemas.enable,
	// decimal.format=NUMERIC and replace.null.with.default=false.
	Schemas         bool
	NumericDecimals bool
	KeepNulls       bool
	// Delegate takes what Binary and DelegateOnly do not. It may be nil.
	Delegate *Converter
}

var errBufferAsText = errors.New("StringConverter would send a description of the bytes in place of the bytes")

// Check reports why no value of s can be converted, if none can.
func (c *Converter) Check(s *Schema) error {
	switch {
	case c.Format == ToString && holdsBytes(s):
		return errBufferAsText
	case c.Format == Binary && s.Type == Bytes, c.Format != Binary && c.Format != DelegateOnly:
		return nil
	case c.Delegate == nil:
		return errNoDelegate(s.Type)
	}
	return c.Delegate.Check(s)
}

func errNoDelegate(t Type) error {
	return fmt.Errorf("the converter has no delegate, and does not take this %s value", t)
}

func holdsBytes(s *Schema) bool {
	return s.Type == Bytes || slices.ContainsFunc(s.Fields, holdsBytes)
}

// Convert returns the bytes of d, or nil for null. They borrow from d or from
// *buf, which it appends to; earlier results stay valid.
func (c *Converter) Convert(buf *[]byte, d Datum) ([]byte, error) {
	start := len(*buf)
	var err error
	switch {
	case c.Format == Binary || c.Format == DelegateOnly:
		return c.convertBinary(buf, d)
	case d.Value == nil && (c.Format != JSON || d.Schema == nil):
		return nil, nil
	case c.Format == JSON:
		*buf, err = c.appendJSON(*buf, d)
	case c.Format == ToString:
		*buf = appendToString(*buf, d.Value)
	default:
		*buf = appendSimple(*buf, d.Value, false)
	}
	switch {
	case err != nil:
		return nil, err
	case len(*buf) == start:
		return []byte{}, nil
	}
	return slices.Clip((*buf)[start:]), nil
}

func (c *Converter) convertBinary(buf *[]byte, d Datum) ([]byte, error) {
	switch {
	case d.Value == nil && (d.Schema == nil || d.Schema.Type == Bytes || d.Schema.Type == Decimal):
		return nil, nil
	case d.Value != nil && d.Value.Type == Bytes && c.Format == Binary:
		return d.Value.Text, nil
	case c.Delegate != nil:
		return c.Delegate.Convert(buf, d)
	case d.Value == nil:
		return nil, errNoDelegate(d.Schema.Type)
	}
	return nil, errNoDelegate(d.Value.Type)
}
