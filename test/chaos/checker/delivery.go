package checker

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Outcome is the classification of a committed event that Kafka does not hold.
type Outcome int

const (
	// Unreported means that no gap is reported. The event may be in flight, so this
	// is a violation only if it lasts until the caller's timeout.
	Unreported Outcome = iota
	// Recoverable means that the row is in the table and a gap is reported.
	Recoverable
	// Expired means that a consumer read the event, its topic was deleted, and cleanup
	// removed the row before a gap was reported. No remedy can resend it.
	Expired
	// Lost means that the row was removed although the event still had to be sent.
	Lost
)

// MissingEvent is the state of a committed event that Kafka does not hold.
type MissingEvent struct {
	InTable bool
	// ReadBeforeDeletion is set if a consumer read the event from a topic that was then deleted.
	ReadBeforeDeletion bool
	// WasRecoverable is set if an earlier evaluation classified the event as Recoverable.
	WasRecoverable bool
}

// Classify returns the outcome of the event. A deleted topic requires a reported gap
// even if all of its rows are gone, so no event is Expired without gapReported.
func (e MissingEvent) Classify(gapReported bool) Outcome {
	switch {
	case !e.InTable && (!e.ReadBeforeDeletion || e.WasRecoverable):
		return Lost
	case !gapReported:
		return Unreported
	case e.InTable:
		return Recoverable
	}
	return Expired
}

// DeliveryAudit compares committed events with Kafka and the outbox table while a run
// continues. Unlike Checker, it allows for resent events and deleted topics.
type DeliveryAudit struct {
	committed []Event
	// records includes the records of deleted topics.
	records []Record
	// topicByID has the events that Kafka holds now.
	topicByID    map[int64]string
	missing      map[int64]MissingEvent
	expiredCount int
}

// NewDeliveryAudit returns an audit without events.
func NewDeliveryAudit() *DeliveryAudit {
	return &DeliveryAudit{topicByID: map[int64]string{}, missing: map[int64]MissingEvent{}}
}

// AddEvent adds a committed event. Its record may have been added, and its topic deleted, already.
func (a *DeliveryAudit) AddEvent(event Event) {
	a.committed = append(a.committed, event)
	_, inKafka := a.topicByID[event.ID]
	if _, readBeforeDeletion := a.missing[event.ID]; !inKafka && !readBeforeDeletion {
		a.missing[event.ID] = MissingEvent{}
	}
}

// AddRecord adds a record that a consumer read.
func (a *DeliveryAudit) AddRecord(record Record) {
	a.records = append(a.records, record)
	if id, err := strconv.ParseInt(record.ID, 10, 64); err == nil {
		a.topicByID[id] = record.Topic
		delete(a.missing, id)
	}
}

// DeleteTopic marks the events that were read from topic as missing again.
func (a *DeliveryAudit) DeleteTopic(topic string) {
	for id, eventTopic := range a.topicByID {
		if eventTopic == topic {
			delete(a.topicByID, id)
			a.missing[id] = MissingEvent{ReadBeforeDeletion: true}
		}
	}
}

// Evaluation lists the events that are not in Kafka, by outcome.
type Evaluation struct {
	Unreported, Recoverable, Lost Finding
}

// Evaluate classifies each missing event. To exclude races with the relay, the caller
// must read in this order: committed events, gapReported, tableIDs, records.
func (a *DeliveryAudit) Evaluate(tableIDs []int64, gapReported bool) Evaluation {
	inTable := make(map[int64]bool, len(tableIDs))
	for _, id := range tableIDs {
		inTable[id] = true
	}
	var evaluation Evaluation
	for _, id := range slices.Sorted(maps.Keys(a.missing)) {
		event := a.missing[id]
		event.InTable = inTable[id]
		describeEvent := func() string { return fmt.Sprintf("event %d %+v", id, event) }
		switch event.Classify(gapReported) {
		case Unreported:
			evaluation.Unreported.add(describeEvent)
		case Lost:
			evaluation.Lost.add(describeEvent)
		case Recoverable:
			evaluation.Recoverable.add(describeEvent)
			event.WasRecoverable = true
			a.missing[id] = event
		case Expired:
			a.expiredCount++
			delete(a.missing, id)
		}
	}
	return evaluation
}

// ExpiredCount is the number of events that were classified as Expired.
func (a *DeliveryAudit) ExpiredCount() int { return a.expiredCount }

// Tally compares every record ever read with the committed events. It does not check
// order, because a resend is in table order.
func (a *DeliveryAudit) Tally() Tally {
	c := New(a.committed)
	for _, record := range a.records {
		c.Observe(record)
	}
	tally := c.Tally()
	tally.OutOfOrder = Finding{}
	return tally
}
