package record

import (
	"slices"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/sink"
)

// Header returns the last value of a header, as Kafka's clients do, or nil.
func (e *Event) Header(name []byte) []byte {
	for _, h := range slices.Backward(e.Headers) {
		if string(h.Key) == string(name) {
			return h.Value
		}
	}
	return nil
}

// SetHeader leaves the event with exactly one header of that name. It borrows both slices.
func (e *Event) SetHeader(name, value []byte) {
	e.Headers = slices.DeleteFunc(e.Headers, func(h sink.Header) bool { return string(h.Key) == string(name) })
	e.Headers = append(e.Headers, sink.Header{Key: name, Value: value})
}

// Type returns the event's type, from a column or else from the headers column.
func (e *Event) Type() []byte { return e.Header(headerType) }

// SchemaVersion returns the version that the row declares, or nil.
func (e *Event) SchemaVersion() []byte { return e.Header(headerSchemaVersion) }

// SetSchemaVersion names the version of the schema that the value follows.
func (e *Event) SetSchemaVersion(version []byte) { e.SetHeader(headerSchemaVersion, version) }

// traceHeaders finds the columns of W3C Trace Context. Their values pass unchecked:
// a tracer ignores a malformed one, which is no reason to hold an event back.
func (f *finder) traceHeaders(c config.Columns) []columnHeader {
	return []columnHeader{
		{[]byte("traceparent"), f.first(traceparentPart(c))},
		{[]byte("tracestate"), f.first(tracestatePart(c))},
	}
}

func traceparentPart(c config.Columns) part {
	return part{key: "traceparent", configured: c.Traceparent, usual: []string{"traceparent"}}
}

func tracestatePart(c config.Columns) part {
	return part{key: "tracestate", configured: c.Tracestate, usual: []string{"tracestate"}}
}

// headerPart is an entry of mapping.headers.
func headerPart(header, column string) part {
	return part{key: "mapping.headers." + header, configured: config.List{column}}
}
