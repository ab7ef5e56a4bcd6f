// Package compare pairs the records that walpost would send with those that a live
// Debezium has sent, and finds the first difference. It does no I/O.
package compare

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/walpost/walpost/internal/record"
	"github.com/walpost/walpost/sink"
)

// Sample is a run of consecutive events. All of them are added before any record is seen.
type Sample struct {
	pairs []*pair
	// unpaired holds, by id, the events still without a record of Debezium's, oldest first.
	unpaired map[string][]*pair
	topics   map[string]bool
	// awaited counts the unpaired events that walpost would send.
	awaited, bytes int
}

type pair struct {
	id   string
	ours sink.Record
	// refusal is why walpost would make the event a dead letter, or nil.
	refusal error
	// seen is set once Debezium's record is found, and difference if that is not ours.
	seen       bool
	difference *Difference
}

// NewSample returns an empty sample.
func NewSample() *Sample { return &Sample{unpaired: map[string][]*pair{}, topics: map[string]bool{}} }

// Add copies an event, with the error of its Build.
func (s *Sample) Add(event *record.Event, unbuilt error) {
	p := &pair{id: string(event.ID), ours: event.Record, refusal: unbuilt}
	p.ours.Key, p.ours.Value, p.ours.Headers = bytes.Clone(event.Key), bytes.Clone(event.Value), nil
	s.bytes += len(event.Key) + len(event.Value)
	for _, h := range event.Headers {
		p.ours.Headers = append(p.ours.Headers, sink.Header{Key: bytes.Clone(h.Key), Value: bytes.Clone(h.Value)})
		s.bytes += len(h.Key) + len(h.Value)
	}
	if id, found := idOf(&p.ours); found {
		p.id = id
	}
	if unbuilt == nil {
		s.awaited++
	}
	s.pairs, s.unpaired[p.id], s.topics[event.Topic] = append(s.pairs, p), append(s.unpaired[p.id], p), true
}

// Len is the number of events.
func (s *Sample) Len() int { return len(s.pairs) }

// Bytes is the size of their records.
func (s *Sample) Bytes() int { return s.bytes }

// Has reports whether an event goes to the topic.
func (s *Sample) Has(topic string) bool { return s.topics[topic] }

// Waiting reports whether a record that walpost would send has yet to be seen.
func (s *Sample) Waiting() bool { return s.awaited > 0 }

// See pairs a record of Debezium's with the event of its id. Where ids repeat, it
// prefers an event that it equals, since partitions are read in no order.
func (s *Sample) See(theirs *sink.Record, topic sink.TopicInfo) {
	id, found := idOf(theirs)
	candidates := s.unpaired[id]
	if !found || len(candidates) == 0 {
		return
	}
	i := max(0, slices.IndexFunc(candidates, func(p *pair) bool { return p.differ(theirs, topic) == nil }))
	p := candidates[i]
	if p.seen, p.difference = true, p.differ(theirs, topic); p.difference != nil {
		p.difference.Topic, p.difference.Partition = theirs.Topic, theirs.Partition
	}
	if p.refusal == nil {
		s.awaited--
	}
	s.unpaired[id] = slices.Delete(candidates, i, i+1)
}

func (p *pair) differ(theirs *sink.Record, topic sink.TopicInfo) *Difference {
	if p.refusal != nil {
		return &Difference{Part: "presence", Debezium: "a record", Walpost: "a dead letter: " + p.refusal.Error()}
	}
	return differ(&p.ours, theirs, topic)
}

// idOf undoes a JsonConverter on the id header, so that a wrong header.converter shows
// as a difference instead of a missing record.
func idOf(r *sink.Record) (id string, found bool) {
	i := slices.IndexFunc(r.Headers, func(h sink.Header) bool { return string(h.Key) == "id" })
	if i < 0 {
		return "", false
	}
	text := r.Headers[i].Value
	var withSchema struct{ Payload json.RawMessage }
	if json.Unmarshal(text, &withSchema) == nil && withSchema.Payload != nil {
		text = withSchema.Payload
	}
	if json.Unmarshal(text, &id) != nil {
		id = string(text)
	}
	return id, true
}

// Result is the verdict on a sample.
type Result struct {
	// Refused counts the events that walpost would dead-letter. Debezium's records of them are
	// not waited for, and may be in a topic that walpost cannot name.
	Equal, Different, Missing, Refused int
	// First is the earliest event that is not equal, or nil.
	First *Difference
}

// Result judges what has been seen so far.
func (s *Sample) Result() (r Result) {
	for _, p := range s.pairs {
		d := p.difference
		switch {
		case d != nil:
			r.Different++
		case p.seen:
			r.Equal++
		case p.refusal != nil:
			r.Refused++
			d = p.differ(nil, sink.TopicInfo{})
			d.Debezium = "no record seen"
		default:
			r.Missing++
			d = &Difference{Part: "presence", Debezium: "no record with this id", Walpost: "a record in " + p.ours.Topic}
		}
		if d != nil && r.First == nil {
			d.ID, r.First = p.id, d
		}
	}
	return r
}
