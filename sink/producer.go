// Package sink produces records to Kafka so that none overtakes another on its
// partition, whatever fails.
//
// sarama's own producers write later batches after an earlier one has failed, so
// this package drives sarama's Broker API. Each partition has a FIFO queue and at
// most one batch in flight, and a batch is resent until Kafka stores it. Order
// therefore never rests on the broker's sequence check, which only removes duplicates.
package sink

import (
	"context"
	"log/slog"
	"math"
	"sync"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/config"
)

// Options configures a Producer.
type Options struct {
	Kafka config.Kafka
	// MaxBytes and MaxEvents size the Budget; MaxEvents may be 0 for no bound.
	MaxBytes, MaxEvents int
	// Permit, if set, is asked before each request. An error ends Run, so that a
	// leader that has lost its slot sends nothing more.
	Permit func() error
	// Published, if set, is told of each stored batch. It must not block.
	Published func(topic string, events, bytes int)
	// Behind, if set, reports whether the records now coming are long overdue. A few
	// milliseconds then matter to nobody, and fuller requests cost both ends less.
	Behind func() bool
	// CanPark is set if `dead-letters park` withdraws a topic from this producer, so that remedies offer it.
	CanPark bool
	// Transactions is nil for plain idempotent producing.
	Transactions *Transactions
	Log          *slog.Logger
}

// Producer queues records and sends them while Run runs. What it still holds when
// Run returns is dropped unacknowledged. All methods are safe for concurrent use.
type Producer struct {
	opts   Options
	codec  sarama.CompressionCodec
	budget Budget
	// lookups wakes the metadata loop; refusals wakes whoever withdraws.
	lookups, refusals bell.Bell

	mu      sync.Mutex
	topics  map[string]*topic
	senders map[int32]*sender
	// troubled holds the topics that wait for a metadata lookup.
	troubled map[*topic]struct{}
	// unavailable holds the topics whose lookups have failed for longestBackoff. They are
	// looked up together, so that thousands of them cost one request.
	unavailable map[*topic]struct{}
	// refused holds the queues whose first record Kafka has refused.
	refused map[*queue]struct{}
	// identity is the newest producer id, which partitions take as they need one.
	identity identity
	// Records are numbered as they are enqueued; those up to sendable may be sent.
	enqueued, sendable uint64
	// txn is nil without Transactions.
	txn *transactor
	// tracker is nil until TrackPositions is called.
	tracker     *PositionTracker
	cluster     trouble
	reached     bool
	learned     []string
	spares      spares
	partitioner partitioner
}

// New returns a producer that has not connected yet. opts.Kafka must be valid.
func New(opts Options) *Producer {
	if opts.MaxEvents == 0 {
		opts.MaxEvents = math.MaxInt
	}
	p := &Producer{
		opts:        opts,
		budget:      Budget{maxBytes: opts.MaxBytes, maxEvents: opts.MaxEvents},
		lookups:     bell.New(),
		refusals:    bell.New(),
		topics:      map[string]*topic{},
		senders:     map[int32]*sender{},
		troubled:    map[*topic]struct{}{},
		unavailable: map[*topic]struct{}{},
		refused:     map[*queue]struct{}{},
		sendable:    everything,
	}
	_ = p.codec.UnmarshalText([]byte(opts.Kafka.Compression)) // validated with the config
	if opts.Transactions != nil {
		p.enableTransactions(*opts.Transactions)
	}
	return p
}

// Run sends until ctx ends, Permit refuses or a transaction is lost. It waits out every fault of Kafka's
// and reports them through Problems.
func (p *Producer) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var senders sync.WaitGroup
	defer senders.Wait()
	defer cancel(nil)
	if p.txn != nil {
		senders.Go(func() { cancel(p.commitAll(ctx)) })
	}
	m := metadataLoop{p: p, startSender: func(s *sender) {
		senders.Go(func() { cancel(s.run(ctx)) })
	}}
	return m.run(ctx)
}

// Budget returns the bound on buffered events. Callers wait on it before Enqueue.
func (p *Producer) Budget() *Budget { return &p.budget }

// Enqueue copies r behind the earlier records of its partition. It never blocks.
func (p *Producer) Enqueue(r *Record, receipt Receipt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enqueued++
	t := p.topics[r.Topic]
	if t == nil {
		t = newTopic(r.Topic)
		t.rule = ruleFor(p.opts.Kafka.CreateTopics, r.Topic)
		p.topics[r.Topic] = t
	}
	size := blobSize(r, &receipt)
	p.budget.Charge(size + entryOverhead)
	if part := p.partitionFor(t, r.Partition, r.Key); part != nil && len(t.unrouted.entries) == 0 {
		p.push(part, newEntry(part.pages.take(&p.spares, size, p.enqueued), r, &receipt, p.enqueued))
	} else {
		t.unrouted.entries = append(t.unrouted.entries, newEntry(make([]byte, 0, size), r, &receipt, p.enqueued))
		if len(t.unrouted.entries) == 1 {
			p.lookUp(t, 0)
			if p.txn != nil {
				t.beforeUnrouted = p.txn.end
			}
		}
	}
	if p.txn != nil {
		p.txn.addRecord(p.enqueued, receipt.Mark, size)
	}
}

// partitionFor returns nil unless the topic is known to have the record's partition.
func (p *Producer) partitionFor(t *topic, named int32, key []byte) *partition {
	if index := p.partitioner.pick(named, key, int32(len(t.partitions))); int(index) < len(t.partitions) {
		return t.partitions[index]
	}
	return nil
}

func (p *Producer) push(part *partition, e entry) {
	if cap(part.entries) == 0 {
		part.entries = p.spares.queue()
	}
	part.entries = append(part.entries, e)
	p.schedule(part)
}

// schedule hands a partition that has something to send to its leader's sender.
func (p *Producer) schedule(part *partition) {
	if part.busy || part.refusal != nil || !part.hasUpTo(p.sendable) {
		return
	}
	if part.leader == nil {
		p.retryLater(part.topic)
		return
	}
	part.busy = true
	part.leader.ready = append(part.leader.ready, part)
	part.leader.wake.Ring()
}

func (p *Producer) permit() error {
	if p.opts.Permit == nil {
		return nil
	}
	return p.opts.Permit()
}

// acknowledge tells the origins of a batch that Kafka has stored, and committed if need be.
func (p *Producer) acknowledge(b storedBatch) {
	if p.opts.Published != nil && len(b.receipts) > 0 && !p.isCheckpointTopic(b.topic) {
		p.opts.Published(b.topic, b.events, b.bytes)
	}
	for _, r := range b.receipts {
		r.acker.Ack(r.tickets)
	}
}
