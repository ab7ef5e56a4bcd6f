package debezium

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
	"uuid"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/debezium/connect"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

// RunIDHeader is new at each start of Debezium, and for each Builder.
const RunIDHeader = "__debezium.context.runId"

// Builder is the record.Builder that imitates Debezium. It leaves to the caller
// which tables are captured, and when a heartbeat is due.
type Builder struct {
	opts    Options
	catalog Querier
	context []sink.Header
}

// NewBuilder returns a Usage fault if the header converter cannot write the context headers.
func NewBuilder(opts Options, catalog Querier) (*Builder, error) {
	b := &Builder{opts: opts, catalog: catalog}
	if !opts.ContextHeaders {
		return b, nil
	}
	headers := [][2]string{
		{"__debezium.context.connectorLogicalName", opts.TopicPrefix},
		{"__debezium.context.taskId", "0"},
		{"__debezium.context.connectorName", "postgresql"},
	}
	if opts.RunIDHeader {
		headers = append(headers, [2]string{RunIDHeader, uuid.NewV7().String()})
	}
	for _, h := range headers {
		value, err := opts.Header.Convert(new([]byte), required(connect.String, h[1]))
		if err != nil {
			return nil, fault.New(fault.Usage, "header.converter cannot write the context headers: %w", err).
				Fix("remove header.converter, or set extended.headers.enabled=false")
		}
		b.context = append(b.context, sink.Header{Key: []byte(h[0]), Value: value})
	}
	return b, nil
}

func required(t connect.Type, text string) connect.Datum {
	return connect.Datum{Schema: &connect.Schema{Type: t}, Value: &connect.Value{Type: t, Text: []byte(text)}}
}

var illegalInTopic = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// Bind implements record.Builder.
func (b *Builder) Bind(ctx context.Context, rel *decoder.Relation) (record.Mapping, error) {
	if rel.IsMessages() {
		return &messageMapping{router: newRouter(&b.opts, nil, "", "")}, nil
	}
	topic := illegalInTopic.ReplaceAllString(b.opts.TopicPrefix+"."+rel.String(), "_")
	if !b.opts.Router.Confined.Admits([]byte(topic)) {
		return nil, fault.New(fault.Usage, "the router's predicate leaves out %s, so Debezium sends its rows as change events", rel).
			Fix("walpost sends outbox events only: take the table out of table.include.list")
	}
	known, err := readFacts(ctx, b.catalog, rel)
	if err != nil {
		return nil, err
	}
	return b.bindTable(rel, known, topic)
}

// Heartbeat returns the record that Debezium sends every heartbeat.interval.ms.
// An error is a Usage fault, and the same at every call.
func (b *Builder) Heartbeat(now time.Time) (sink.Record, error) {
	var buf []byte
	key, keyErr := b.opts.Key.Convert(&buf,
		heartbeatStruct("ServerNameKey", "serverName", required(connect.String, b.opts.TopicPrefix)))
	value, valueErr := b.opts.Value.Convert(&buf,
		heartbeatStruct("Heartbeat", "ts_ms", required(connect.Int64, strconv.FormatInt(now.UnixMilli(), 10))))
	if err := errors.Join(keyErr, valueErr, sink.CheckTopic(b.opts.HeartbeatTopic)); err != nil {
		return sink.Record{}, fault.New(fault.Usage, "no heartbeat can be sent: %w", err).
			Fix("give the converter a delegate.converter.type, or set heartbeat.interval.ms=0")
	}
	return sink.Record{Topic: b.opts.HeartbeatTopic, Key: key, Value: value}, nil
}

func heartbeatStruct(name, field string, d connect.Datum) connect.Datum {
	names := [][]byte{[]byte(field)}
	return connect.Datum{
		Schema: &connect.Schema{
			Type: connect.Struct, Name: fmt.Append(nil, "io.debezium.connector.common.", name), Version: version1,
			Names: names, Fields: []*connect.Schema{d.Schema},
		},
		Value: &connect.Value{Type: connect.Struct, Names: names, Items: []*connect.Value{d.Value}},
	}
}
