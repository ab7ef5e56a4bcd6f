package record

import (
	"cmp"
	"errors"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/internal/config"
)

// The headers of the CloudEvents Kafka binding's binary mode.
var (
	headerCESpecVersion = []byte("ce_specversion")
	headerCEID          = []byte("ce_id")
	headerCESource      = []byte("ce_source")
	headerCEType        = []byte("ce_type")
	headerCETime        = []byte("ce_time")
	headerCESubject     = []byte("ce_subject")
	headerContentType   = []byte("content-type")
	// Applications also write it as HTTP does. Only some SDKs would find that.
	headerHTTPContentType = []byte("Content-Type")

	specVersion = []byte("1.0")
)

// traceExtension pairs each Trace Context header with its CloudEvents attribute.
var traceExtension = [][2][]byte{
	{[]byte("traceparent"), []byte("ce_traceparent")},
	{[]byte("tracestate"), []byte("ce_tracestate")},
}

type cloudEvents struct {
	source, contentType []byte
}

func (f *finder) cloudEvents(mapping config.Mapping, l layout) *cloudEvents {
	conf := mapping.CloudEvents
	if conf.Source == "" || l.payload == absent {
		return nil
	}
	// Every row of such a table would be a dead letter. A message may bring a type of its own.
	if l.eventType == absent && l.headers == absent && mapping.Headers["type"]+mapping.Headers["ce_type"] == "" && f.rel.Columns[l.payload].Type != untyped {
		f.fail("CloudEvents need a type, and there is no type column")
		f.missing = append(f.missing, "    type: COLUMN")
	}
	usual := "application/json"
	if f.rel.Columns[l.payload].Type == pgtype.ByteaOID {
		usual = "application/octet-stream"
	}
	return &cloudEvents{source: []byte(conf.Source), contentType: []byte(cmp.Or(conf.ContentType, usual))}
}

// addHeaders derives the attributes from a finished record. The row's own headers
// may give any attribute but those by which consumers tell events apart.
func (c *cloudEvents) addHeaders(event *Event) error {
	if len(event.ID) == 0 || !utf8.Valid(event.ID) {
		return errors.New("a CloudEvent needs an id, and this one is empty or not UTF-8")
	}
	event.SetHeader(headerCESpecVersion, specVersion)
	event.SetHeader(headerCEID, event.ID)
	event.SetHeader(headerCETime, event.Header(headerOccurredAt))
	event.supply(headerCESource, c.source)
	event.supply(headerCEType, event.Type())
	if len(event.Header(headerCEType)) == 0 {
		return errors.New("a CloudEvent needs a type, and this event has none; see mapping.columns.type")
	}
	if utf8.Valid(event.Key) {
		event.supply(headerCESubject, event.Key)
	}
	if len(event.Value) > 0 {
		event.supply(headerContentType, event.Header(headerHTTPContentType))
		event.supply(headerContentType, c.contentType)
	}
	for _, names := range traceExtension {
		event.supply(names[1], event.Header(names[0]))
	}
	return nil
}

// supply sets a header that the event lacks. CloudEvents allows no empty attribute.
func (e *Event) supply(name, value []byte) {
	if len(value) > 0 && len(e.Header(name)) == 0 {
		e.SetHeader(name, value)
	}
}

// Reencoded corrects a CloudEvent's content type, once its value is in another format.
func (e *Event) Reencoded(contentType []byte) {
	if e.Header(headerCESpecVersion) != nil {
		e.SetHeader(headerContentType, contentType)
	}
}
