// Package record turns envelopes into Kafka records.
package record

import (
	"context"
	"errors"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/sink"
)

// Builder is one way of shaping records. It is safe for concurrent use.
type Builder interface {
	// Bind fits the builder to one layout of a table, or to decoder.Messages. A
	// fault of kind Usage means that no row of this layout can be built, which is
	// never a reason to dead-letter; any other error is retried.
	Bind(ctx context.Context, rel *decoder.Relation) (Mapping, error)
}

// Mapping builds the records of one layout. It keeps scratch space, so each
// goroutine binds its own.
type Mapping interface {
	// Build overwrites event, whose slices then borrow from env and from the
	// mapping until the next call. An error means that this one row can never be
	// delivered; it must not quote the payload. Even then Build sets as much of
	// the id, topic and key as it can, because later events of that key must wait.
	// It leaves the topic empty unless it is legal. The one exception is Postponed.
	Build(env *decoder.Envelope, event *Event) error
	// Describe says, in one line, which column feeds which part.
	Describe() string
}

// Postponed is a Build error that is not the row's fault, such as a schema registry
// that is down. The same row must be built again later, and never dead-lettered.
type Postponed struct{ Err error }

func (p Postponed) Error() string { return p.Err.Error() }
func (p Postponed) Unwrap() error { return p.Err }

// IsPostponed reports whether a Build error is one.
func IsPostponed(err error) bool {
	_, postponed := errors.AsType[Postponed](err)
	return postponed
}

// Event is a record with what the relay must know about it.
type Event struct {
	sink.Record
	// ID names the event in logs and dead letters.
	ID []byte
	// Skip marks an envelope that is not an event, such as a message under another prefix.
	Skip bool
	// NeverKeyed is set when no row of the layout has a key. A topic that refuses
	// one such record for it would refuse them all.
	NeverKeyed bool
}

// Reset empties the event and keeps the room for its headers.
func (e *Event) Reset() {
	*e = Event{Partition: sink.ByKey, Headers: e.Headers[:0]}
}
