package sink

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/retry"
)

// Everything in this file is guarded by Producer.mu.

// longestBackoff is how late a partition may notice that its fault has passed.
const longestBackoff = time.Second

type topic struct {
	name       string
	partitions []*partition
	// unrouted holds records until the topic is known to have their partition.
	unrouted queue
	// beforeUnrouted is where a transaction must stop while there are such records.
	beforeUnrouted cut
	// rule is how to create the topic, or nil to leave that to the broker.
	rule *config.TopicRule
	// lookupFailure is set while lookups of the topic fail.
	lookupFailure trouble
	// lookupAt is when the topic's metadata is due, while it is troubled.
	lookupAt time.Time
	backoff  *backoff.ExponentialBackOff
}

func newTopic(name string) *topic {
	t := &topic{name: name, backoff: retry.Backoff(longestBackoff)}
	t.unrouted.topic = t
	return t
}

// queues returns every place where the topic's records wait.
func (t *topic) queues() []*queue {
	all := []*queue{&t.unrouted}
	for _, part := range t.partitions {
		all = append(all, &part.queue)
	}
	return all
}

type queue struct {
	topic   *topic
	entries []entry
	// refusal, when set, is Kafka's verdict on entries[0]. Nothing passes that record.
	refusal *refusal
	trouble trouble
}

// identity is an idempotent producer's id; the zero value is none.
type identity struct {
	valid bool
	id    int64
	epoch int16
}

type partition struct {
	queue
	pages pages
	index int32
	// leader is nil from a failure until the next metadata lookup, which paces retries.
	leader *sender
	// busy is set from scheduling until the response has been handled.
	busy bool
	// batch is frozen at its first send. Kafka acknowledges and drops whatever
	// arrives under a sequence range that it has seen, so a range that may have been
	// written never carries other records.
	batch    *batch
	identity identity
	sequence int32
	// limit caps the records of a batch after Kafka refused one; 0 is no cap.
	limit int
	// sliced is set when entries may be the tail of a larger array.
	sliced bool
	// ackedAt and ackedGeneration are the time and the Positions.Generation of the last tracked acknowledgement.
	ackedAt         time.Time
	ackedGeneration int64
}

type batch struct {
	entries []entry
	bytes   int
	sends   int
	// minOffset is the partition's acknowledged end offset before the first send.
	minOffset int64
	// whole is set when entries has its array to itself.
	whole bool
}

func (part *partition) empty() bool { return part.batch == nil && len(part.entries) == 0 }

// hasUpTo reports whether an unacknowledged record is numbered order or less.
func (part *partition) hasUpTo(order uint64) bool {
	return part.batch != nil || len(part.entries) > 0 && part.entries[0].order <= order
}

// summary returns what outlives the batch's records, and what they cost the budget.
// Records of the producer's own have no acker.
func (b *batch) summary(topic string) (s storedBatch, cost int) {
	s = storedBatch{topic: topic, events: len(b.entries), bytes: b.bytes}
	tickets, from := make([]uint32, len(b.entries)), 0
	for i := range b.entries {
		e := &b.entries[i]
		cost, tickets[i] = cost+e.cost(), e.ticket
		if i+1 < len(b.entries) && b.entries[i+1].acker == e.acker {
			continue
		}
		if e.acker != nil {
			s.receipts = append(s.receipts, receipts{e.acker, tickets[from : i+1]})
		}
		from = i + 1
	}
	return s, cost
}

// freeze cuts the next batch from the queue, of records numbered up to order. It exceeds
// maxBytes only with a single record.
func (part *partition) freeze(order uint64, maxBytes int) {
	n, bytes := 0, 0
	for n < len(part.entries) && part.entries[n].order <= order && (part.limit == 0 || n < part.limit) {
		size := part.entries[n].wireSize()
		if n > 0 && bytes+size > maxBytes {
			break
		}
		n, bytes = n+1, bytes+size
	}
	if n == len(part.entries) {
		part.batch = &batch{entries: part.entries, bytes: bytes, whole: !part.sliced}
		part.entries, part.sliced = nil, false
		return
	}
	part.batch = &batch{entries: part.entries[:n:n], bytes: bytes}
	part.entries, part.sliced = part.entries[n:], true
}

// thaw puts the batch back at the head of the queue, so that it can be cut anew.
// uncertain says that Kafka may hold it, which burns its sequence range.
func (p *Producer) thaw(part *partition, uncertain bool) {
	if part.batch == nil {
		return
	}
	part.entries = slices.Concat(part.batch.entries, part.entries)
	part.batch, part.sliced = nil, true
	if uncertain {
		p.retire(part)
	}
}

// retire makes the partition start at sequence 0 under an id that it has never used.
func (p *Producer) retire(part *partition) {
	if p.txn != nil {
		p.abandon(errors.New("a batch needs a new sequence"))
		return
	}
	if part.identity == p.identity {
		p.identity = identity{}
	}
	part.identity, part.sequence = identity{}, 0
}

// stored moves past a batch that Kafka has acknowledged.
func (p *Producer) stored(part *partition) {
	part.sequence += int32(len(part.batch.entries))
	clear(part.batch.entries)
	if part.batch.whole {
		p.spares.keepQueue(part.batch.entries)
	}
	part.batch, part.trouble = nil, trouble{}
	p.releasePages(part)
	if part.sequence > math.MaxInt32-maxRequestBytes {
		p.retire(part)
	}
	if part.limit > 0 {
		// Slowly, because the topic's limit may simply be below our batch size.
		part.limit = min(part.limit+part.limit/4+1, maxRequestBytes)
	}
	if _, troubled := p.troubled[part.topic]; !troubled {
		part.topic.backoff.Reset()
	}
}

// releasePages gives back the pages before the partition's first record.
func (p *Producer) releasePages(part *partition) {
	first := uint64(everything)
	if part.batch != nil {
		first = part.batch.entries[0].order
	} else if len(part.entries) > 0 {
		first = part.entries[0].order
	}
	part.pages.release(&p.spares, first)
}

// postpone takes the partition out of service until its leader has been looked up again.
func (p *Producer) postpone(part *partition, err error) {
	part.leader = nil
	part.trouble.set(err)
	p.retryLater(part.topic)
}

func (p *Producer) retryLater(t *topic) {
	if _, troubled := p.troubled[t]; troubled {
		return
	}
	if t.lookupFailure.err == nil || time.Since(t.lookupFailure.since) < longestBackoff {
		p.lookUp(t, t.backoff.NextBackOff())
		return
	}
	if p.unavailable[t] = struct{}{}; len(p.unavailable) == 1 {
		p.lookups.Ring()
	}
}

// lookUp asks for the topic's metadata after a delay, unless it is already due.
func (p *Producer) lookUp(t *topic, after time.Duration) {
	if _, troubled := p.troubled[t]; troubled {
		return
	}
	delete(p.unavailable, t)
	t.lookupAt = time.Now().Add(after)
	p.troubled[t] = struct{}{}
	p.lookups.Ring()
}

// refresh asks for a known topic's metadata now.
func (p *Producer) refresh(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.topics[name]; t != nil {
		p.lookUp(t, 0)
	}
}

// takeAll empties the topic's queues and returns their records in the order they came.
func (p *Producer) takeAll(t *topic) []entry {
	for _, part := range t.partitions {
		p.thaw(part, true)
		part.pages.abandon()
	}
	var all []entry
	for _, q := range t.queues() {
		all = append(all, q.entries...)
		q.entries, q.trouble = nil, trouble{}
		p.pardon(q)
	}
	slices.SortFunc(all, byOrder)
	return all
}

func byOrder(a, b entry) int { return int(int64(a.order - b.order)) }
