// Package debezium builds the records that Debezium's outbox event router and
// Kafka Connect's converters would. Package connector reads its Options from a
// connector's config.
package debezium

import (
	"github.com/walpost/walpost/internal/debezium/connect"
)

// Options is everything in a connector's config that shapes a record.
type Options struct {
	// TopicPrefix is topic.prefix.
	TopicPrefix    string
	HeartbeatTopic string
	// ContextHeaders and RunIDHeader are the headers that Debezium added in 3.2 and 3.4.
	ContextHeaders, RunIDHeader bool
	Key, Value, Header          connect.Converter
	Types                       TypeModes
	Router                      Router
	// Messages is nil unless logical messages are decoded into rows.
	Messages *Messages
}

// TypeModes holds the lower-case values of binary.handling.mode,
// decimal.handling.mode and time.precision.mode.
type TypeModes struct{ Binary, Decimal, Time string }

// Router holds the EventRouter's options.
type Router struct {
	// These name columns. Timestamp and SchemaVersion may be empty.
	ID, Key, Payload, Route, Timestamp, SchemaVersion string

	Placements []Placement
	// SkipMissing leaves out a placement whose column does not exist.
	SkipMissing bool
	Topic       Rename
	// Tombstones sends an empty payload as null.
	Tombstones bool
	// Expansion is nil unless JSON payloads are expanded.
	Expansion *connect.Expansion
	// Confined is the router's predicate, over the name of a table's own topic.
	Confined Filter
}

// Place is where a Placement puts its column.
type Place string

// The places of table.fields.additional.placement.
const (
	InHeader    Place = "header"
	InEnvelope  Place = "envelope"
	AsPartition Place = "partition"
)

// Placement is one entry of table.fields.additional.placement.
type Placement struct {
	Column string
	Place  Place
	Alias  string
}

// Messages holds the options of DecodeLogicalDecodingMessageContent.
type Messages struct {
	KeepNulls bool
	// MergeRecursively is that of connect.Expansion.
	MergeRecursively bool
	Prefixes         Filter
}
