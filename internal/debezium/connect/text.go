package connect

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"time"
)

// appendToString is StringConverter: Java's toString, in a JVM that runs in UTC.
func appendToString(dst []byte, v *Value) []byte {
	if v == nil {
		return append(dst, "null"...)
	}
	switch v.Type {
	case Struct:
		dst = append(dst, "Struct{"...)
		start := len(dst)
		for i, item := range v.Items {
			if item == nil {
				continue
			}
			if len(dst) > start {
				dst = append(dst, ',')
			}
			dst = appendToString(append(appendUTF8(dst, v.Names[i]), '='), item)
		}
		return append(dst, '}')
	case Array:
		dst = append(dst, '[')
		for i, item := range v.Items {
			if i > 0 {
				dst = append(dst, ", "...)
			}
			dst = appendToString(dst, item)
		}
		return append(dst, ']')
	case Decimal:
		return appendDecimal(dst, v.Text)
	case Date, Timestamp:
		return instant(v).AppendFormat(dst, "Mon Jan 02 15:04:05 MST 2006")
	default:
		return appendUTF8(dst, v.Text)
	}
}

// appendSimple is SimpleHeaderConverter. Only strings inside a container are quoted.
func appendSimple(dst []byte, v *Value, inside bool) []byte {
	if v == nil {
		return append(dst, "null"...)
	}
	switch v.Type {
	case Struct, Array:
		brackets := "[]"
		if v.Type == Struct {
			brackets = "{}"
		}
		dst = append(dst, brackets[0])
		for i, item := range v.Items {
			if i > 0 {
				dst = append(dst, ',')
			}
			if v.Type == Struct {
				dst = append(appendLiteral(dst, v.Names[i]), ':')
			}
			dst = appendSimple(dst, item, true)
		}
		return append(dst, brackets[1])
	case Bytes:
		if inside {
			return append(base64.StdEncoding.AppendEncode(append(dst, '"'), v.Text), '"')
		}
		return base64.StdEncoding.AppendEncode(dst, v.Text)
	case Date, Timestamp:
		t := instant(v)
		return t.AppendFormat(dst, simpleLayout(t.UnixMilli()))
	default:
		if v.Type == String && inside {
			return appendLiteral(dst, v.Text)
		}
		return appendToString(dst, v)
	}
}

const millisPerDay = 24 * 60 * 60 * 1000

// simpleLayout guesses from the value alone, as Connect does, which parts to print.
func simpleLayout(millis int64) string {
	switch {
	case millis < millisPerDay:
		return "15:04:05.000Z"
	case millis%millisPerDay == 0:
		return time.DateOnly
	}
	return "2006-01-02T15:04:05.000Z"
}

func instant(v *Value) time.Time {
	n, _ := strconv.ParseInt(string(v.Text), 10, 64)
	if v.Type == Date {
		n *= millisPerDay
	}
	return time.UnixMilli(n).UTC()
}

// appendLiteral quotes text, escaping nothing but quotes and backslashes.
func appendLiteral(dst, text []byte) []byte {
	dst = append(dst, '"')
	for {
		i := bytes.IndexAny(text, `"\`)
		if i < 0 {
			return append(appendUTF8(dst, text), '"')
		}
		dst, text = append(appendUTF8(dst, text[:i]), '\\', text[i]), text[i+1:]
	}
}

// appendUTF8 encodes as Java does, with "?" for a lone surrogate.
func appendUTF8(dst, text []byte) []byte {
	for {
		i := bytes.IndexByte(text, 0xED)
		switch {
		case i < 0:
			return append(dst, text...)
		case startsWithSurrogate(text[i:]):
			dst, text = append(append(dst, text[:i]...), '?'), text[i+3:]
		default:
			dst, text = append(dst, text[:i+1]...), text[i+1:]
		}
	}
}
