package deadletter

import (
	"github.com/walpost/walpost/checkpoint"
	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

// track makes the broker's acknowledgement of a record add its row to the delivery log.
// Storing a letter acknowledges the origin directly, and so adds nothing. The caller holds mu.
func (d *Desk) track(env *decoder.Envelope, event *record.Event, receipt sink.Receipt) sink.Receipt {
	if d.opts.Deliveries == nil {
		return receipt
	}
	if row, ok := d.opts.Identify(env, event.ID); ok {
		receipt.Acker, receipt.Ticket = d.opts.Deliveries, d.opts.Deliveries.Track(row, receipt.Acker, receipt.Ticket)
	}
	return receipt
}

// lookupOrigin returns the receipt that was given to track.
func (d *Desk) lookupOrigin(receipt sink.Receipt) sink.Receipt {
	if receipt.Acker == d.opts.Deliveries {
		receipt.Acker, receipt.Ticket = d.opts.Deliveries.Lookup(receipt.Ticket)
	}
	return receipt
}

// untrack is lookupOrigin for a record that was withdrawn.
func (d *Desk) untrack(receipt sink.Receipt) sink.Receipt {
	origin := d.lookupOrigin(receipt)
	if origin.Acker != receipt.Acker {
		d.opts.Deliveries.Untrack(receipt.Ticket)
	}
	return origin
}

// IdentifyCommitted returns the row of an event that an earlier Kafka transaction covers,
// and false if it is no row or became a letter instead.
func (d *Desk) IdentifyCommitted(env *decoder.Envelope) (checkpoint.Row, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isKnown(env) {
		return checkpoint.Row{}, false
	}
	return d.opts.Identify(env, nil)
}
