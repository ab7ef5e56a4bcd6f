package sink

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// Cause is why one record can never be delivered as it is.
type Cause uint8

// The causes of a refusal.
const (
	TooLarge Cause = iota + 1
	// Invalid is the broker's INVALID_RECORD, such as a missing key on a compacted topic.
	Invalid
	BadTimestamp
	BadDestination
)

// refusalRetry is how often a refused record that nobody withdraws is offered
// again, so that a changed topic setting needs no restart.
const refusalRetry = 3 * time.Second

type refusal struct {
	cause  Cause
	reason error
	at     time.Time
}

// classifyRefusal returns the cause for which the broker may have refused one of the entries,
// or 0 for an error that is not the fault of a record. It is exact only for a single entry:
// a batch with several invalid records gets INVALID_TIMESTAMP if any of them has that error.
func classifyRefusal(block *sarama.ProduceResponseBlock, entries []entry) Cause {
	switch {
	case topicLimitSetting(block.Err) != "":
		return TooLarge
	case errors.Is(block.Err, sarama.ErrInvalidTopic):
		return BadDestination
	case errors.Is(block.Err, sarama.ErrInvalidTimestamp):
		// If every record has the time of sending, the clocks disagree.
		if slices.ContainsFunc(entries, func(e entry) bool { return e.stamped }) {
			return BadTimestamp
		}
	case errors.Is(block.Err, sarama.ErrInvalidRecord), len(block.RecordErrors) > 0:
		return Invalid
	}
	return 0
}

// describeRefusal returns the reason for which the broker refused a batch of one record.
func describeRefusal(record *entry, result batchResult) error {
	block := result.block
	switch setting := topicLimitSetting(block.Err); {
	case setting != "":
		return &sizeError{bytes: record.wireSize() + batchOverhead, setting: setting, limit: result.exceededLimit}
	case len(block.RecordErrors) > 0 && block.RecordErrors[0].BatchIndexErrorMessage != nil:
		return errors.New(*block.RecordErrors[0].BatchIndexErrorMessage)
	}
	return block.Err
}

func (p *Producer) refuse(q *queue, cause Cause, reason error) {
	q.refusal = &refusal{cause: cause, reason: reason, at: time.Now()}
	q.trouble.set(refusalFault(q.topic.name, q.entries[0].id(), q.refusal))
	p.refused[q] = struct{}{}
	p.refusals.Ring()
}

func (p *Producer) pardon(q *queue) {
	q.refusal = nil
	delete(p.refused, q)
}

// resume restarts whichever queues of the topic can move.
func (p *Producer) resume(t *topic) {
	for _, part := range t.partitions {
		p.schedule(part)
	}
	if len(t.unrouted.entries) > 0 && t.unrouted.refusal == nil {
		p.lookUp(t, 0)
	}
}

// Withdrawn is a record taken back unsent. It stays charged to the budget until
// its new owner refunds Cost.
type Withdrawn struct {
	Receipt
	Topic      string
	Key, Value []byte
	Cost       int
	// Cause and Reason are set if Kafka refused this very record.
	Cause  Cause
	Reason error
}

// withdrawn copies the record, whose page will be reused.
func withdrawn(t *topic, e entry) Withdrawn {
	e.blob = bytes.Clone(e.blob)
	return borrowed(t, e)
}

func borrowed(t *topic, e entry) Withdrawn {
	key, value, memo, _ := e.open()
	return Withdrawn{Acker: e.acker, Ticket: e.ticket, Memo: memo, Topic: t.name, Key: key, Value: value, Cost: e.cost()}
}

func (r *refusal) explain(w Withdrawn) Withdrawn {
	w.Cause, w.Reason = r.cause, r.reason
	return w
}

// Refusals signals that WithdrawRefused may have something to return.
func (p *Producer) Refusals() <-chan struct{} { return p.refusals }

// WithdrawRefused takes back each refused record that accept approves, followed by
// the later records of its topic and key, and lets the rest of its partition flow.
// accept must not call the producer or keep the bytes. The caller must keep further records of those
// keys from being enqueued, starting before this call.
func (p *Producer) WithdrawRefused(accept func(Withdrawn) bool) []Withdrawn {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.progressed()
	var out []Withdrawn
	for q := range p.refused {
		head := q.entries[0]
		if head.acker == nil || !accept(q.refusal.explain(borrowed(q.topic, head))) {
			continue
		}
		w := q.refusal.explain(withdrawn(q.topic, head))
		out = append(out, w)
		q.entries[0] = entry{}
		q.entries, q.trouble = q.entries[1:], trouble{}
		p.pardon(q)
		if w.Key != nil {
			for _, e := range p.takeFollowers(q.topic, &head) {
				out = append(out, withdrawn(q.topic, e))
			}
		}
		for _, part := range q.topic.partitions {
			p.releasePages(part) // no batch may ever be stored to do it
		}
		p.resume(q.topic)
	}
	return out
}

// takeFollowers looks in every queue, since a key can span partitions when a
// column picks them or partitions were added.
func (p *Producer) takeFollowers(t *topic, head *entry) (taken []entry) {
	key := head.key()
	follows := func(e entry) bool {
		other := e.key()
		return e.order > head.order && other != nil && bytes.Equal(other, key)
	}
	for _, q := range t.queues() {
		if q.refusal != nil && follows(q.entries[0]) {
			q.trouble = trouble{}
			p.pardon(q)
		}
		q.entries = slices.DeleteFunc(q.entries, func(e entry) bool {
			if !follows(e) {
				return false
			}
			taken = append(taken, e)
			return true
		})
	}
	slices.SortFunc(taken, byOrder)
	return taken
}

// WithdrawTopic takes back every unacknowledged record of a topic, in order.
// Those that were in flight may reach Kafka all the same.
func (p *Producer) WithdrawTopic(name string) []Withdrawn {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[name]
	if t == nil || p.txn != nil && name == p.txn.Topic {
		return nil
	}
	defer p.progressed()
	var out []Withdrawn
	for _, e := range p.takeAll(t) {
		out = append(out, withdrawn(t, e))
	}
	return out
}
