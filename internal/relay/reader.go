package relay

import (
	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/replication"
)

// reader decodes a stream, hands on its events and tells the tracker how far it is.
type reader struct {
	decoder.Decoder
	stream  *replication.Stream
	tracker *checkpoint.Tracker
	onEvent func(*decoder.Envelope) error
	// onUpdate and onKeepalive may be nil.
	onUpdate    func(*decoder.Relation)
	onKeepalive func(reached replication.LSN) error
}

// next handles one message.
func (r *reader) next() error {
	message, err := r.stream.Next()
	if err != nil {
		return err
	}
	if message.Data == nil {
		// Inside a transaction a keepalive says nothing about the rows still to come.
		if !r.InTransaction() {
			r.tracker.Reach(message.Reached)
			if r.onKeepalive != nil {
				return r.onKeepalive(message.Reached)
			}
		}
		return nil
	}
	kind, err := r.Decode(message.Data)
	if err != nil {
		return fault.New(fault.Outage, "%w", err).Fix("nothing past it is confirmed; if it repeats, report it with the Postgres version")
	}
	switch kind {
	case decoder.Event:
		r.stream.Pace(r.CommitTime())
		return r.onEvent(r.Envelope())
	case decoder.Update:
		if r.onUpdate != nil {
			r.onUpdate(r.Envelope().Relation)
		}
	case decoder.Commit:
		r.stream.Pace(r.CommitTime())
		r.tracker.Commit(r.EndLSN())
	}
	return nil
}
