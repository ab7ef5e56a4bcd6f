package sink

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/walpost/walpost/internal/bell"
	"github.com/walpost/walpost/internal/config"
)

// ErrTransaction ends Run when a transaction cannot go on, or its outcome is unknown.
// Only a new producer can find out, from the checkpoint, what was committed.
var ErrTransaction = errors.New("the Kafka transaction was cut short")

// Mark is where a record stands in its origin's order. The zero Mark is no place.
type Mark struct {
	LSN     uint64
	Ordinal uint32
	// RowCount is the record's decoder.Envelope.RowCount.
	RowCount uint32
	// Micros is the record's commit time.
	Micros int64
	// LatestMicros is set by the producer to the maximum Micros of all records up to this one.
	LatestMicros int64
}

// Transactions makes a producer commit its records in Kafka transactions. Each takes
// the next unbroken run of records, in the order of Enqueue, and a checkpoint of the
// last one's Mark. Records are acknowledged only once committed.
type Transactions struct {
	// ID is the transactional id, and the checkpoint's key in Topic.
	ID, Topic string
	// Checkpoint encodes a mark.
	Checkpoint func(Mark) []byte
	// BeforeCommit returns once every record withdrawn so far is safe elsewhere.
	BeforeCommit func(context.Context) error
}

// cut is a point between two enqueued records.
type cut struct {
	order uint64
	mark  Mark
	// bytes is the total size of the records up to order.
	bytes int64
}

// transactor is the producer's transactional state, guarded by Producer.mu.
type transactor struct {
	Transactions
	wake bell.Bell
	// resumed is closed once last holds the checkpoint found at the start.
	resumed chan struct{}
	last    []byte

	// end is the cut after the last enqueued record.
	end   cut
	sizer transactionSizer
	// deadline is when the coordinator may abort the open transaction.
	deadline time.Time
	// throttleTime is the sum of the delays that brokers have imposed since the last commit.
	throttleTime time.Duration

	stored  []storedBatch
	trouble trouble
	failure error
}

// addRecord moves end past an enqueued record.
func (t *transactor) addRecord(order uint64, mark Mark, size int) {
	t.sizer.addRecord(t.end, size)
	t.end.order, t.end.bytes = order, t.end.bytes+int64(size)
	if mark != (Mark{}) {
		mark.LatestMicros = max(mark.Micros, t.end.mark.LatestMicros)
		t.end.mark = mark
	}
	t.wake.Ring()
}

// storedBatch is what remains of a batch between Kafka's ack and the commit.
type storedBatch struct {
	topic         string
	events, bytes int
	receipts      []receipts
}

// enableTransactions is called before the producer is shared.
func (p *Producer) enableTransactions(t Transactions) {
	p.txn = &transactor{Transactions: t, wake: bell.New(), resumed: make(chan struct{}), sizer: transactionSizer{limit: minTransactionBytes}}
	p.sendable = 0
	p.topics[t.Topic] = newTopic(t.Topic)
	p.topics[t.Topic].rule = &checkpointRule
}

func (p *Producer) isCheckpointTopic(name string) bool { return p.txn != nil && name == p.txn.Topic }

// Resume waits until every earlier producer with this id is fenced, and returns the
// last checkpoint that they committed, or nil.
func (p *Producer) Resume(ctx context.Context) ([]byte, error) {
	select {
	case <-p.txn.resumed:
		return p.txn.last, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// ReplaceCheckpoint commits value as the checkpoint, and waits for the commit.
// Call it after Resume, and before a record with a Mark is enqueued.
func (p *Producer) ReplaceCheckpoint(ctx context.Context, value []byte) error {
	committed := make(closingAcker)
	p.Enqueue(&Record{Topic: p.txn.Topic, Key: []byte(p.txn.ID), Value: value}, Receipt{Acker: committed})
	select {
	case <-committed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// closingAcker is closed when its only record is acknowledged.
type closingAcker chan struct{}

func (c closingAcker) Ack([]uint32) { close(c) }

// progressed wakes the committer, if there is one.
func (p *Producer) progressed() {
	if p.txn != nil {
		p.txn.wake.Ring()
	}
}

// abandon ends the producer, if it is transactional: it cannot take a new id as others do.
func (p *Producer) abandon(why error) {
	if p.txn != nil && p.txn.failure == nil {
		p.txn.failure = transactionFault(why)
		p.txn.wake.Ring()
	}
}

// commitAll runs one transaction after another. Records that arrive during one
// make up the next, so nothing lingers.
func (p *Producer) commitAll(ctx context.Context) error {
	c := coordinator{p: p}
	defer func() { c.conn.close() }()
	if err := c.resume(ctx); err != nil {
		return err
	}
	var committed cut
	for {
		var next cut
		if err := p.await(ctx, func() bool {
			next = p.txn.sizer.limitCut(committed, p.nextCut())
			// A throttle time passes between transactions, where it does not count toward their timeout.
			return next.order > committed.order && !p.isThrottled()
		}); err != nil {
			return err
		}
		// Keeps the budget from looking empty between the last ack and the commit.
		p.budget.Charge(0)
		members, err := c.addPartitions(ctx, next)
		if err != nil {
			return err
		}
		p.open(next, members, next.mark != committed.mark)
		if err := p.await(ctx, func() bool { return allSent(members, next) }); err != nil {
			return err
		}
		if err := p.txn.BeforeCommit(ctx); err != nil {
			return err
		}
		if err := c.commit(ctx); err != nil {
			return err
		}
		p.acknowledgeCommitted(committed, next)
		committed = next
	}
}

// await returns once ready, which runs under the lock, is true.
func (p *Producer) await(ctx context.Context, ready func() bool) error {
	for {
		p.mu.Lock()
		done, failure := ready(), p.txn.failure
		p.mu.Unlock()
		if done || failure != nil {
			return failure
		}
		select {
		case <-p.txn.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// nextCut is after the last record, or before the first whose partition is unknown.
func (p *Producer) nextCut() cut {
	next := p.txn.end
	for _, t := range p.topics {
		if len(t.unrouted.entries) > 0 && t.beforeUnrouted.order < next.order {
			next = t.beforeUnrouted
		}
	}
	return next
}

// members returns the checkpoint's partition, then those with records up to the cut.
func (p *Producer) members(upTo cut) []*partition {
	p.mu.Lock()
	defer p.mu.Unlock()
	members := []*partition{p.topics[p.txn.Topic].partitions[0]}
	for _, t := range p.topics {
		for _, part := range t.partitions {
			if part.hasUpTo(upTo.order) && part != members[0] {
				members = append(members, part)
			}
		}
	}
	return members
}

func allSent(members []*partition, upTo cut) bool {
	for _, part := range members {
		if part.hasUpTo(upTo.order) {
			return false
		}
	}
	return true
}

// open lets the senders have the records up to the cut, and the checkpoint with them.
func (p *Producer) open(upTo cut, members []*partition, moved bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if moved {
		e := newEntry(nil, &Record{Key: []byte(p.txn.ID), Value: p.txn.Checkpoint(upTo.mark)}, &Receipt{}, upTo.order)
		p.budget.Charge(e.cost())
		members[0].entries = append([]entry{e}, members[0].entries...)
	}
	p.sendable, p.txn.deadline = upTo.order, time.Now().Add(transactionTimeout(p.opts.Kafka))
	for _, part := range members {
		p.schedule(part)
	}
}

func (p *Producer) acknowledgeCommitted(start, end cut) {
	p.mu.Lock()
	stored := p.txn.stored
	p.txn.sizer.adjustLimit(start, end, p.txn.throttleTime > transactionTimeout(p.opts.Kafka)/tolerableThrottleDivisor)
	p.txn.stored, p.txn.throttleTime = nil, 0
	p.mu.Unlock()
	for _, b := range stored {
		p.acknowledge(b)
	}
	p.budget.Refund(1, 0)
}

// everything is Producer.sendable without transactions.
const everything = math.MaxUint64

// transactionTimeout is how long a dead relay's open transaction holds
// read_committed consumers back. It must outlast a request to a dead broker.
func transactionTimeout(kafka config.Kafka) time.Duration {
	return min(max(30*time.Second, 2*kafka.Timeout), 15*time.Minute)
}
